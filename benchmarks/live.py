"""The reference job on live traffic: how long a label waits for its row, and what Redis spends on a held event.

python -m benchmarks.live [EVENTS_A_SECOND_FOR_KAFKA_PYTHON] [FOR_CONFLUENT]
"""

import gc
import heapq
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import confluent_kafka
import numpy as np

from benchmarks import job
from support.project import Project
from support.servers import LocalKafka, LocalRedis
from support.topics import Topics

SECONDS, WARM_UP_S, LEAD_S = 40, 5, 12
# The worker, noting when it reads each label.
WATCHED = """
import json, sys, time
from streamsample.cli.main import main
from streamsample.transport.topics.source import KafkaSource
poll, seen = KafkaSource.poll, []
def watched(source):
    chunks = poll(source)
    seen.extend((time.time(), chunk.values) for chunk in chunks if chunk.stream == sys.argv[1])
    return chunks
KafkaSource.poll = watched
main(sys.argv[2:])
print(json.dumps({json.loads(label)["id"]: when for when, labels in seen for label in labels}))
"""


def replay(bootstrap, timetable):
    producer = confluent_kafka.Producer({"bootstrap.servers": bootstrap, "linger.ms": 5, "log_level": 3})
    for due, key, value, topic in timetable:
        if due > time.time() * 1000:
            time.sleep(max(0.005, due / 1000 - time.time()))
        producer.produce(topic, value, key)
        producer.poll(0)
    assert producer.flush(60) == 0


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / 100


def play(topics, server, sources, rate, pid):
    """Returns when each label past the warm-up was due, the share of a core used, and Redis's bytes an event."""
    start = round(time.time()) + LEAD_S
    events, labels = job.traffic(rate * SECONDS, rate, start=start)
    labels = [label for label in labels if label[0] <= events[-1][0]]
    timetables = ([(*record, topic) for record in own] for own, topic in zip((events, labels), sources, strict=True))
    timetable, empty = list(heapq.merge(*timetables)), server.info("memory")["used_memory"]
    gc.freeze()  # or the producer would pause
    time.sleep(start - time.time())
    pids = pid, server.info("server")["process_id"]
    before = sum(map(cpu_seconds, pids))
    replay(topics.bootstrap, timetable)
    busy = sum(map(cpu_seconds, pids)) - before
    time.sleep(2)
    stored = server.info("memory")["used_memory"] - empty
    due = {name.decode(): at / 1000 for at, name, _ in labels if at / 1000 > start + WARM_UP_S}
    return due, busy / SECONDS, stored / len(events)


def measure(project, topics, server, client, rate):
    sources = topics.create(4), topics.create(4)
    output = topics.create(1, {"message.timestamp.type": "LogAppendTime"})
    job.configure(project, topics.bootstrap, client, *sources).configure(output={"topic": output})
    command = [sys.executable, "-c", WATCHED, sources[1], "run", "--config", project.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        try:
            due, share, each = play(topics, server, sources, rate, worker.pid)
        finally:
            worker.terminate()
        read = json.loads(worker.stdout.read().splitlines()[-1])
    written = {message.key.decode(): message.timestamp / 1000 for message in topics.messages(output)}
    waits = (np.quantile([written[name] - since[name] for name in due], [0.5, 0.99]) * 1000 for since in (read, due))
    shown = " | ".join(f"{middle:.0f}, {high:.0f}" for middle, high in waits)
    print(f"| {client} | {rate:,} | {share:.0%} | {shown} | {each:.0f} |", flush=True)
    project.wipe_redis()


if __name__ == "__main__":
    rates = dict(zip(("kafka-python", "confluent"), map(int, sys.argv[1:] or (14_000, 18_000)), strict=True))
    print(
        "| Client | Events a second | Of one core | From read, ms | From sent, ms | Bytes an event |\n"
        + "|---" * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as node:
        for name, own_rate in rates.items():
            measure(Project(Path(scratch) / name, node.url), Topics(broker.bootstrap), node.client(), name, own_rate)
