"""The reference job: its traffic, its config, and what a run of it costs."""

import json
import random
import subprocess
import sys
from typing import NamedTuple

import confluent_kafka

from support.project import T0

WINDOW_S, COUNTRIES = 30, 7
SAMPLES = {
    "uniform": {"size": 1000},
    "weighted": {"size": 1000, "weight": "amount"},
    "strata": {"size": 1000, "by": "country"},
}
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import os, subprocess, sys
_, code, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(code))
"""


def numeric(rng, count=10):
    return {f"f{n}": round(rng.gauss(0, 1), 4) for n in range(count)}


def traffic(count, rate=2000, labelled=0.1, window_s=WINDOW_S, countries=COUNTRIES, features=numeric, start=T0):
    """Events of about 220 bytes and their labels, each as (milliseconds, id, JSON), in time order."""
    rng, events, labels = random.Random(0), [], []
    pool = [(json.dumps(own := features(rng), separators=(",", ":")).encode(), own) for _ in range(min(count, 20_011))]
    for n in range(count):
        (spelled, own), name, time = (
            rng.choice(pool),
            b"e%011d" % (n * 2654435761 % 10**11),
            start * 1000 + int(n * 1000 / rate),
        )
        fields = name, time, rng.randrange(countries), 1 + rng.expovariate(0.02), spelled
        events.append((time, name, b'{"id":"%b","ts":%d,"country":"c%d","amount":%.2f,"features":%b}' % fields))
        if rng.random() < labelled:
            later, label = time + rng.randrange(window_s * 1000), rng.gauss(own.get("f0", 0), 1) > 0
            labels.append((later, name, b'{"id":"%b","ts":%d,"y":%b}' % (name, later, json.dumps(label).encode())))
    return events, sorted(labels)


def pour(topics, records):
    """Onto a new topic of four partitions, keyed by id and stamped with the event's time, as the peer needs."""
    topic, producer = (
        topics.create(4),
        confluent_kafka.Producer({"bootstrap.servers": topics.bootstrap, "linger.ms": 50, "log_level": 3}),
    )
    for number, (time, key, value) in enumerate(records):
        producer.produce(topic, value, key, timestamp=time)
        if number % 20_000 == 19_999:
            producer.flush()
    assert producer.flush(60) == 0
    return topic


def configure(project, bootstrap, client, events, labels=None, size=1000, tasks=1, drop=(), **feedback):
    """Without labels, it only samples."""
    feedback = {"topic": labels, "id": "id", "time": "ts", "label": "y", "window": f"{WINDOW_S}s"} | feedback
    task = {"classes": [False, True], "feedback": feedback, "queue": {"budget": "1000/hour"}}
    return project.configure(
        kafka={"bootstrap": bootstrap, "client": client},
        events={"topic": events, "id": "id", "time": "ts", "features": ["features", "country"], "drop": list(drop)},
        output={"topic": project.settings["name"]},
        samples={name: sample | {"size": size} for name, sample in SAMPLES.items()},
        tasks={f"t{number}": task for number in range(tasks if labels else 0)},
    )


class Cost(NamedTuple):
    process: float  # CPU seconds, from its start to its end, its children's included
    redis: float
    peak_bytes: int
    printed: str

    @property
    def seconds(self):
        return self.process + self.redis


def cost(command, server=None):
    def redis_seconds():
        return sum(server.info("cpu")[key] for key in ("used_cpu_user", "used_cpu_sys")) if server else 0

    before = redis_seconds()
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed, _, usage = done.stdout.rstrip().rpartition("\n")
    seconds, kilobytes = usage.split()
    return Cost(float(seconds), redis_seconds() - before, 1024 * int(kilobytes), printed)
