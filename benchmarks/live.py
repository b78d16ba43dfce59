"""The reference job on live traffic: how long a label waits for its row, and what Redis spends on a held event.

python -m benchmarks.live [EVENTS_A_SECOND_FOR_KAFKA_PYTHON] [FOR_CONFLUENT]
"""

import heapq
import json
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import confluent_kafka
import numpy as np

from benchmarks import job
from tests.support.project import Project
from tests.support.servers import LocalKafka, LocalRedis
from tests.support.topics import Topics

SECONDS, WARM_UP_S, LEAD_S = 40, 5, 12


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


def measure(project, topics, server, client, rate):
    sources, output = (
        (topics.create(4), topics.create(4)),
        topics.create(1, {"message.timestamp.type": "LogAppendTime"}),
    )
    job.configure(project, topics.bootstrap, client, *sources).configure(output={"topic": output})
    with project.spawn("run") as worker:
        start = round(time.time()) + LEAD_S
        events, labels = job.traffic(rate * SECONDS, rate, start=start)
        labels = [label for label in labels if label[0] <= events[-1][0]]
        timetables = (
            [(*record, topic) for record in own] for own, topic in zip((events, labels), sources, strict=True)
        )
        timetable, empty = list(heapq.merge(*timetables)), server.info("memory")["used_memory"]
        assert time.time() < start, "the traffic took too long to make"
        time.sleep(start - time.time())
        pids = worker.pid, server.info("server")["process_id"]
        before = sum(map(cpu_seconds, pids))
        replay(topics.bootstrap, timetable)
        busy = sum(map(cpu_seconds, pids)) - before
        time.sleep(2)
        stored = server.info("memory")["used_memory"] - empty
    rows = [(m.timestamp, datetime.fromisoformat(json.loads(m.value)["label_time"])) for m in topics.messages(output)]
    assert len(rows) == len(labels)
    waits = [written - sent.timestamp() * 1000 for written, sent in rows if sent.timestamp() > start + WARM_UP_S]
    middle, high = np.quantile(waits, [0.5, 0.99])
    share, each = busy / SECONDS, stored / len(events)
    print(f"| {client} | {rate:,} | {share:.0%} | {middle:.0f} ms | {high:.0f} ms | {each:.0f} |", flush=True)
    project.wipe_redis()


if __name__ == "__main__":
    rates = dict(zip(("kafka-python", "confluent"), map(int, sys.argv[1:] or (14_000, 18_000)), strict=True))
    print("| Client | Events a second | Of one core | Median | 99th percentile | Bytes an event |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as node:
        for name, own_rate in rates.items():
            measure(Project(Path(scratch) / name, node.url), Topics(broker.bootstrap), node.client(), name, own_rate)
