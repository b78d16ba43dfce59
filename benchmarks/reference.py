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

CLIENTS = {"kafka-python": "kafka_python", "confluent": "confluent"}  # with their names in the JSON
PEER = "Quix Streams"
# Each only consumes a topic. The arguments are the bootstrap address, the topic and its number of records.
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
    """Returns {id: (label, event)} for the labels that come within their event's window."""
    events_by_id = {event_id: (time, record) for time, event_id, record in events}
    joined = {}
    for label_time, event_id, label in labels:
        event_time, event = events_by_id[event_id]
        if 0 <= label_time - event_time <= job.WINDOW_S * 1000:
            joined[event_id.decode()] = (json.loads(label)["y"], json.loads(event))
    return joined


def matches(topics, topic):
    """Returns {id: (label, event)} from an output topic."""
    joined = {}
    for row in topics.rows(topic):
        row["event"].pop("score", None)  # the peer adds this to each event
        joined[row["id"]] = (row["label"], row["event"])
    return joined


class Comparison:
    """Puts the traffic on topics. Each method runs one program on it, checks its results and returns its Cost."""

    def __init__(self, count, folder, topics, node):
        self.count = count
        self.folder = folder
        self.topics = topics
        self.node = node
        events, labels = job.traffic(count)
        self.expected = batch_join(events, labels)
        self.event_topic = job.pour(topics, events)
        self.label_topic = job.pour(topics, labels)

    def peer(self, peer_python):
        output = self.topics.create(1)
        script = Path(__file__).with_name("quix_job.py")
        topic_names = self.event_topic, self.label_topic, output
        cost = job.cost([peer_python, script, self.topics.bootstrap, *topic_names, self._new_folder()])
        assert matches(self.topics, output) == self.expected, "the peer's matches differ from the batch join"
        return cost

    def streamsample(self, client, sampling_only=False):
        project = Project(self._new_folder(), self.node.url)
        label_topic = None if sampling_only else self.label_topic
        job.configure(project, self.topics.bootstrap, client, self.event_topic, label_topic)
        cost = job.cost(project.command("run", "--once"), self.node.client())
        status = project.status()
        assert status["samples"] == {sample: {"offered": self.count} for sample in job.SAMPLES}
        if not sampling_only:
            output = project.settings["name"]
            assert matches(self.topics, output) == self.expected, f"{client} differs from the batch join"
            queue = status["tasks"]["t0"]["queue"]
            assert queue["events"] == {"scored": self.count}
            assert queue["model"].startswith("learned from")
        project.wipe_redis()
        return cost

    def bare_loop(self, client):
        return job.cost([sys.executable, "-c", BARE_LOOPS[client], self.topics.bootstrap, self.event_topic, self.count])

    def _new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))


def median_ratio(numerators, denominators):
    """Returns the median ratio of CPU seconds, run by run."""
    return round(median(a.seconds / b.seconds for a, b in zip(numerators, denominators, strict=True)), 2)


def main(peer_python, count, runs, folder, topics, node):
    comparison = Comparison(count, folder, topics, node)
    costs = defaultdict(list)
    for _ in range(runs):
        costs[PEER].append(comparison.peer(peer_python))
        for client in CLIENTS:
            costs[client].append(comparison.streamsample(client))
            costs[f"{client}, sampling only"].append(comparison.streamsample(client, sampling_only=True))
            costs[f"{client}, bare loop"].append(comparison.bare_loop(client))

    for name, run_costs in costs.items():
        speed = count / median(cost.seconds for cost in run_costs)
        process_seconds = median(cost.process for cost in run_costs)
        redis_seconds = median(cost.redis for cost in run_costs)
        peak_bytes = median(cost.peak_bytes for cost in run_costs)
        print(
            f"{name:30}{speed:8,.0f} events per CPU-second:"
            f" process {process_seconds:5.1f} s, Redis {redis_seconds:4.1f} s, {peak_bytes / 1e6:4.0f} MB"
        )

    summary = {"events": count, "runs": runs}
    for client, key in CLIENTS.items():
        bare_loop = costs[f"{client}, bare loop"]
        summary[f"{key}_ratio"] = median_ratio(costs[PEER], costs[client])
        summary[f"{key}_sampling_share"] = median_ratio(bare_loop, costs[f"{client}, sampling only"])
    print(json.dumps(summary))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as redis_node:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(scratch), Topics(broker.bootstrap), redis_node)
