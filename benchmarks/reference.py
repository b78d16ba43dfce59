"""The reference job, side by side with Quix Streams and river, and sampling alone beside a bare consume loop.

    make bench [EVENTS=1000000] [RUNS=5]

Every run's matches are checked against a batch join before its time counts. The last line is JSON.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import job
from support.project import Project
from support.servers import LocalKafka, LocalRedis
from support.topics import Topics

CLIENTS = {"kafka-python": "kafka_python", "confluent": "confluent"}
BARE_LOOPS = {
    "kafka-python": """
import sys, kafka
consumer = kafka.KafkaConsumer(sys.argv[2], bootstrap_servers=sys.argv[1], auto_offset_reset="earliest")
left = int(sys.argv[3])
while left:
    left -= len([record.value for records in consumer.poll(100, 5000).values() for record in records])
""",
    "confluent": """
import sys, confluent_kafka
consumer = confluent_kafka.Consumer({"bootstrap.servers": sys.argv[1], "group.id": "bare"})
consumer.assign([confluent_kafka.TopicPartition(sys.argv[2], number, 0) for number in range(4)])
left = int(sys.argv[3])
while left:
    left -= len([message.value() for message in consumer.consume(5000, 0.1)])
""",
}


def batch_join(events, labels):
    held = {name: (time, record) for time, name, record in events}
    return {
        name.decode(): (json.loads(record)["y"], json.loads(held[name][1]))
        for time, name, record in labels
        if 0 <= time - held[name][0] <= job.WINDOW_S * 1000
    }


def matches(topics, topic):
    rows = topics.rows(topic)
    return {row["id"]: (row["label"], {k: v for k, v in row["event"].items() if k != "score"}) for row in rows}


def main(peer_python, count, runs, folder, topics, node):
    events, labels = job.traffic(count)
    expected, server = batch_join(events, labels), node.client()
    sources, costs = (job.pour(topics, events), job.pour(topics, labels)), defaultdict(list)
    for run in range(runs):
        output, script = topics.create(1), Path(__file__).with_name("quix_job.py")
        costs["Quix Streams"].append(
            job.cost([peer_python, script, topics.bootstrap, *sources, output, folder / f"q{run}"])
        )
        assert matches(topics, output) == expected, "the peer's matches differ from the batch join"
        for client in CLIENTS:
            for name, read in ((client, sources), (f"{client}, sampling only", sources[:1])):
                project = job.configure(Project(folder / f"{name} {run}", node.url), topics.bootstrap, client, *read)
                costs[name].append(job.cost(project.command("run", "--once"), server))
                status = project.status()
                assert status["samples"] == {sample: {"offered": count} for sample in job.SAMPLES}
                if read is sources:
                    assert matches(topics, project.settings["name"]) == expected, f"{name} differs from the batch join"
                    assert status["tasks"]["t0"]["queue"]["events"] == {"scored": count}
                    assert status["tasks"]["t0"]["queue"]["model"].startswith("learned from")
                project.wipe_redis()
            costs[f"{client}, bare loop"].append(
                job.cost([sys.executable, "-c", BARE_LOOPS[client], topics.bootstrap, sources[0], count])
            )

    for name, own in costs.items():
        process, store, peak = (median(column) for column in list(zip(*own, strict=True))[:3])
        speed = count / median(one.seconds for one in own)
        print(
            f"{name:30}{speed:8,.0f} events per CPU-second:"
            f" process {process:5.1f} s, Redis {store:4.1f} s, {peak / 1e6:4.0f} MB"
        )

    def ratio(slower, faster):
        return round(median(a.seconds / b.seconds for a, b in zip(costs[slower], costs[faster], strict=True)), 2)

    found = {"events": count, "runs": runs}
    for client, key in CLIENTS.items():
        found[f"{key}_ratio"] = ratio("Quix Streams", client)
        found[f"{key}_sampling_share"] = ratio(f"{client}, bare loop", f"{client}, sampling only")
    print(json.dumps(found))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as redis_node:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(scratch), Topics(broker.bootstrap), redis_node)
