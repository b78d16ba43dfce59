"""The reference job, which the speed benchmarks share: its traffic, its config, and what a run of it costs."""

import json
import random
import subprocess
import sys
from typing import NamedTuple

import confluent_kafka

from support.project import T0

WINDOW_S = 30
COUNTRIES = 7
SAMPLES = {
    "uniform": {"size": 1000},
    "weighted": {"size": 1000, "weight": "amount"},
    "strata": {"size": 1000, "by": "country"},
}
FEATURE_POOL_SIZE = 20_011  # events draw their features from a pool, as making new ones for each would be slow
# Runs a command, and prints its CPU seconds and peak memory. A child's peak memory starts from its parent's, so this
# small process stands between the benchmark and the command.
LAUNCHER = """
import os, subprocess, sys
_, code, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(code))
"""


def numeric(rng, count=10):
    """Returns `count` numeric features, named f0, f1 and so on."""
    return {f"f{n}": round(rng.gauss(0, 1), 4) for n in range(count)}


def traffic(count, rate=2000, labelled=0.1, window_s=WINDOW_S, countries=COUNTRIES, features=numeric, start=T0):
    """Returns events and their labels, each as (milliseconds, id, JSON), in time order.

    There are `rate` events a second, by default of about 220 bytes. The share `labelled` of them get a label within
    the window, which depends on the feature f0.
    """
    rng = random.Random(0)
    pool = []
    for _ in range(min(count, FEATURE_POOL_SIZE)):
        values = features(rng)
        pool.append((json.dumps(values, separators=(",", ":")).encode(), values.get("f0", 0)))
    events = []
    labels = []
    for n in range(count):
        features_json, f0 = rng.choice(pool)
        event_id = b"e%011d" % (n * 2654435761 % 10**11)  # distinct, and in no order
        time = start * 1000 + int(n * 1000 / rate)
        fields = event_id, time, rng.randrange(countries), 1 + rng.expovariate(0.02), features_json
        events.append((time, event_id, b'{"id":"%b","ts":%d,"country":"c%d","amount":%.2f,"features":%b}' % fields))
        if rng.random() < labelled:
            label_time = time + rng.randrange(window_s * 1000)
            label = b"true" if rng.gauss(f0, 1) > 0 else b"false"
            labels.append((label_time, event_id, b'{"id":"%b","ts":%d,"y":%b}' % (event_id, label_time, label)))
    return events, sorted(labels)


def pour(topics, records):
    """Produces the records to a new topic of four partitions, and returns its name.

    Each is keyed by its id and stamped with its own time, as Quix Streams' join needs.
    """
    topic = topics.create(4)
    producer = confluent_kafka.Producer({"bootstrap.servers": topics.bootstrap, "linger.ms": 50, "log_level": 3})
    for number, (time, key, value) in enumerate(records):
        producer.produce(topic, value, key, timestamp=time)
        if number % 20_000 == 19_999:
            producer.flush()
    assert producer.flush(60) == 0
    return topic


def configure(project, bootstrap, client, events, labels=None, size=1000, tasks=1, drop=(), **feedback):
    """Configures the job on the topics `events` and `labels`. Without labels, it only samples."""
    feedback = {"topic": labels, "id": "id", "time": "ts", "label": "y", "window": f"{WINDOW_S}s"} | feedback
    task = {"classes": [False, True], "feedback": feedback, "queue": {"budget": "1000/hour"}}
    return project.configure(
        kafka={"bootstrap": bootstrap, "client": client},
        events={"topic": events, "id": "id", "time": "ts", "features": ["features", "country"], "drop": list(drop)},
        output={"topic": project.settings["name"]},
        samples={name: sample | {"size": size} for name, sample in SAMPLES.items()},
        tasks={f"t{number}": task for number in range(tasks)} if labels else {},
    )


class Cost(NamedTuple):
    process: float  # CPU seconds, from its start to its end, its children's included
    redis: float  # CPU seconds, meanwhile
    peak_bytes: int
    printed: str

    @property
    def seconds(self):
        return self.process + self.redis


def cost(command, server=None):
    """Runs a command, and returns its Cost. `server` is a client of the Redis that it uses, if any."""
    redis_before = _redis_cpu_seconds(server)
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed, _, usage = done.stdout.rstrip().rpartition("\n")
    seconds, kilobytes = usage.split()
    return Cost(float(seconds), _redis_cpu_seconds(server) - redis_before, 1024 * int(kilobytes), printed)


def _redis_cpu_seconds(server):
    if server is None:
        return 0
    cpu = server.info("cpu")
    return cpu["used_cpu_user"] + cpu["used_cpu_sys"]
