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

TRAFFIC_S = 40
WARM_UP_S = 5  # labels from this first part of the traffic are not timed
LEAD_S = 12  # for the worker to start, and the traffic to be made
# Runs the worker, and prints when it read each label. The arguments are the label topic, and then the command's.
INSTRUMENTED_WORKER = """
import json, sys, time
from streamsample.cli.main import main
from streamsample.transport.kafka.source import KafkaSource
poll = KafkaSource.poll
seen = []
def watched(source):
    chunks = poll(source)
    seen.extend((time.time(), chunk.values) for chunk in chunks if chunk.stream == sys.argv[1])
    return chunks
KafkaSource.poll = watched
main(sys.argv[2:])
print(json.dumps({json.loads(label)["id"]: when for when, labels in seen for label in labels}))
"""


def replay(bootstrap, timetable):
    """Produces each (milliseconds, key, value, topic) when the wall clock reaches its time."""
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


def play(topics, server, event_topic, label_topic, rate, worker_pid):
    """Sends the traffic in real time.

    Returns when each label past the warm-up was due, the share of a core that the worker and Redis used, and the bytes
    that Redis spent on an event.
    """
    start = round(time.time()) + LEAD_S
    events, labels = job.traffic(rate * TRAFFIC_S, rate, start=start)
    last_event_ms, _, _ = events[-1]
    labels = [label for label in labels if label[0] <= last_event_ms]
    event_timetable = [(*event, event_topic) for event in events]
    label_timetable = [(*label, label_topic) for label in labels]
    timetable = list(heapq.merge(event_timetable, label_timetable))
    bytes_before = server.info("memory")["used_memory"]
    gc.freeze()  # or garbage collection would pause the producer
    time.sleep(start - time.time())

    pids = worker_pid, server.info("server")["process_id"]
    cpu_before = sum(map(cpu_seconds, pids))
    replay(topics.bootstrap, timetable)
    cpu_used = sum(map(cpu_seconds, pids)) - cpu_before
    time.sleep(2)
    bytes_stored = server.info("memory")["used_memory"] - bytes_before
    due_at = {label_id.decode(): ms / 1000 for ms, label_id, _ in labels if ms / 1000 > start + WARM_UP_S}
    return due_at, cpu_used / TRAFFIC_S, bytes_stored / len(events)


def median_and_p99(seconds):
    median, p99 = np.quantile(seconds, [0.5, 0.99]) * 1000
    return f"{median:.0f}, {p99:.0f}"


def measure(project, topics, server, client, rate):
    """Prints the table's row for one client."""
    event_topic = topics.create(4)
    label_topic = topics.create(4)
    output = topics.create(1, {"message.timestamp.type": "LogAppendTime"})
    job.configure(project, topics.bootstrap, client, event_topic, label_topic).configure(output={"topic": output})
    command = [sys.executable, "-c", INSTRUMENTED_WORKER, label_topic, "run", "--config", project.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        try:
            due_at, core_share, bytes_per_event = play(topics, server, event_topic, label_topic, rate, worker.pid)
        finally:
            worker.terminate()
        read_at = json.loads(worker.stdout.read().splitlines()[-1])
    written_at = {message.key.decode(): message.timestamp / 1000 for message in topics.messages(output)}
    from_read = median_and_p99([written_at[label_id] - read_at[label_id] for label_id in due_at])
    from_sent = median_and_p99([written_at[label_id] - due_at[label_id] for label_id in due_at])
    print(f"| {client} | {rate:,} | {core_share:.0%} | {from_read} | {from_sent} | {bytes_per_event:.0f} |", flush=True)
    project.wipe_redis()


def main(kafka_python_rate=14_000, confluent_rate=18_000):
    rates = {"kafka-python": int(kafka_python_rate), "confluent": int(confluent_rate)}
    print("| Client | Events a second | Of one core | From read, ms | From sent, ms | Bytes an event |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as node:
        for client, rate in rates.items():
            measure(Project(Path(scratch) / client, node.url), Topics(broker.bootstrap), node.client(), client, rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
