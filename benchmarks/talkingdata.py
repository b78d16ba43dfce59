"""Joins 100,000 real ad clicks with their conversions, through Kafka and from the unsorted files.

    python -m benchmarks.talkingdata FOLDER

FOLDER holds talkingdata_clicks.csv.gz, the sample from TalkingData's AdTracking competition on Kaggle. Every outcome
is checked against a batch join before any figure is printed.
"""

import csv
import gzip
import json
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import redis

from benchmarks import job
from support import reference
from support.project import HOUR, Project
from support.servers import kafka_server, redis_server
from support.topics import Topics

RUNS = 5
SAMPLES = {
    "uniform": {"size": 1000},
    "by_device": {"size": 50, "by": "device"},
    "weighted": {"size": 1000, "weight": "channel", "half_life": "12h"},
    "hourly": {"size": 20, "every": "1h"},
    "trace": {"rate": 0.01},
    "balanced": {"of": "install", "size": 100, "by": "label"},
}
FEATURES = ["app", "device", "os", "channel"]
# The conversions are complete from before the first click. Unless that is declared, only the job that reads them from
# the clicks' own file knows it, and the others give no default before the first conversion.
LABELS_SINCE = int(datetime(2017, 11, 6, tzinfo=UTC).timestamp())
# Only consumes. The arguments are the bootstrap address, the number of records, and the topics.
BARE_LOOP = """
import sys, kafka
consumer = kafka.KafkaConsumer(*sys.argv[3:], bootstrap_servers=sys.argv[1], auto_offset_reset="earliest")
left = int(sys.argv[2])
while left:
    left -= sum(map(len, consumer.poll(100, 5000).values()))
"""


def load(folder):
    """Returns the clicks, and the conversions as records of their own."""
    with gzip.open(folder / "talkingdata_clicks.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    clicks = [
        {"id": n, **{key: int(row[key]) for key in ("ip", *FEATURES)}, "ts": row["click_time"]}
        for n, row in enumerate(rows)
    ]
    conversions = [
        {"click": str(n), "ts": row["attributed_time"]} for n, row in enumerate(rows) if row["attributed_time"]
    ]
    return clicks, conversions


def seconds(record):
    return datetime.fromisoformat(record["ts"]).replace(tzinfo=UTC).timestamp()


def configure(project, events, feedback, with_queue=False, **sections):
    task = {"classes": [False, True], "feedback": {"window": "1h", "default": False, "since": LABELS_SINCE, **feedback}}
    if with_queue:
        task["queue"] = {"budget": "500/day"}
    return project.configure(
        seed=7,
        events={"features": FEATURES, "categorical": FEATURES, **events},
        samples=SAMPLES,
        tasks={"install": task},
        **sections,
    )


def variants(folder, topics, click_topic, conversion_topic, clicks, conversions):
    """Returns, by name, functions that each configure a project to run the same job in another way."""
    events = {"id": "id", "time": "ts"}
    feedback = {"id": "click", "time": "ts"}

    def on_topics(project, **options):
        sources = events | {"topic": click_topic}, feedback | {"topic": conversion_topic}
        return configure(project, *sources, kafka={"bootstrap": topics.bootstrap}, **options)

    def on_split_files(project):
        clicks_path = project.append("clicks.jsonl", clicks)
        conversions_path = project.append("labels.jsonl", conversions)
        return configure(project, events | {"path": clicks_path}, feedback | {"path": conversions_path})

    def on_the_original_file(project):
        path = str(folder / "talkingdata_clicks.csv.gz")
        return configure(project, {"path": path, "time": "click_time"}, {"path": path, "time": "attributed_time"})

    return {
        "topics to files": on_topics,
        "topics to files, with a queue": lambda project: on_topics(project, with_queue=True),
        "topics to a topic": lambda project: on_topics(project, output={"topic": project.settings["name"]}),
        "unsorted split files": on_split_files,
        "the original file": on_the_original_file,
    }


def sample_rows(project):
    return {
        name: [(row["id"], row["probability"], row.get("stratum")) for row in project.rows("sample", name)]
        for name in SAMPLES
    }


def print_speeds(costs, click_count):
    speeds = {}
    for name, run_costs in costs.items():
        speeds[name] = round(click_count / median(cost.seconds for cost in run_costs))
        worker = median(cost.process for cost in run_costs)
        store = median(cost.redis for cost in run_costs)
        print(f"{name:32} worker {worker:5.2f} s, Redis {store:5.2f} s, {speeds[name]:7,} events per CPU-second")
    print(json.dumps(speeds))


def main(folder, scratch, topics, redis_url):
    clicks, conversions = load(folder)
    expected = reference.batch_join(
        [(str(click["id"]), str(click["id"]), seconds(click)) for click in clicks],
        [(conversion["click"], seconds(conversion), True) for conversion in conversions],
        window=HOUR,
        default=False,
        since=LABELS_SINCE,
    )
    print("batch join:", dict(Counter(state for state, _, _ in expected.values())))

    click_topic = topics.create(4)
    conversion_topic = topics.create(3)
    topics.send(click_topic, sorted(clicks, key=seconds), key="ip")
    topics.send(conversion_topic, sorted(conversions, key=seconds), key="click")

    server = redis.Redis.from_url(redis_url)
    record_count = len(clicks) + len(conversions)
    bare_loop = [sys.executable, "-c", BARE_LOOP, topics.bootstrap, record_count, click_topic, conversion_topic]
    costs = {"bare consume loop": [job.cost(bare_loop, server) for _ in range(RUNS)]}
    first_samples = None
    for name, set_up in variants(folder, topics, click_topic, conversion_topic, clicks, conversions).items():
        projects = [set_up(Project(scratch / f"{name} {run}", redis_url)) for run in range(RUNS)]
        costs[name] = [job.cost(project.command("run", "--once"), server) for project in projects]
        for project in projects:
            samples = sample_rows(project)
            first_samples = first_samples or samples
            assert project.outcomes("install") == expected, f"{name}: the outcomes differ from the batch join"
            assert samples == first_samples, f"{name}: the samples differ from the first run's"
    sample_sizes = {name: len(rows) for name, rows in first_samples.items()}
    print("every run gave those outcomes, and these samples:", sample_sizes)
    print_speeds(costs, len(clicks))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, kafka_server() as bootstrap, redis_server() as redis_url:
        main(Path(sys.argv[1]).absolute(), Path(scratch), Topics(bootstrap), redis_url)
