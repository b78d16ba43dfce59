"""Joins 100,000 real ad clicks with their conversions, through Kafka and from the unsorted files.

    python -m benchmarks.talkingdata FOLDER

FOLDER holds talkingdata_clicks.csv.gz, the sample from TalkingData's AdTracking competition on Kaggle. Every outcome
is checked against a batch join before any figure is printed.
"""

import csv
import gzip
import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import redis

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
BARE_LOOP = """
import sys, kafka
consumer = kafka.KafkaConsumer(*sys.argv[3:], bootstrap_servers=sys.argv[1], auto_offset_reset="earliest")
left = int(sys.argv[2])
while left:
    left -= sum(map(len, consumer.poll(100, 5000).values()))
"""


def load(folder):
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
    task = {"classes": [False, True], "feedback": {"window": "1h", "default": False, **feedback}}
    return project.configure(
        seed=7,
        events={"features": FEATURES, "categorical": FEATURES, **events},
        samples=SAMPLES,
        tasks={"install": task | ({"queue": {"budget": "500/day"}} if with_queue else {})},
        **sections,
    )


def cpu_seconds(command, server):
    """Of the command from its start to its end, and of Redis meanwhile."""

    def now():
        child, cpu = resource.getrusage(resource.RUSAGE_CHILDREN), server.info("cpu")
        return child.ru_utime + child.ru_stime, cpu["used_cpu_user"] + cpu["used_cpu_sys"]

    before = now()
    subprocess.run(command, check=True, capture_output=True)
    return [after - earlier for after, earlier in zip(now(), before, strict=True)]


def results(project):
    samples = {
        name: [(row["id"], row["probability"], row.get("stratum")) for row in project.rows("sample", name)]
        for name in SAMPLES
    }
    return project.outcomes("install"), samples


def main(folder, work, topics, url):
    clicks, conversions = load(folder)
    expected = reference.batch_join(
        [(str(click["id"]), str(click["id"]), seconds(click)) for click in clicks],
        [(conversion["click"], seconds(conversion), True) for conversion in conversions],
        window=HOUR,
        default=False,
    )
    print("batch join:", dict(Counter(state for state, _, _ in expected.values())))

    click_topic, conversion_topic = topics.create(4), topics.create(3)
    topics.send(click_topic, sorted(clicks, key=seconds), key="ip")
    topics.send(conversion_topic, sorted(conversions, key=seconds), key="click")
    events, feedback = {"id": "id", "time": "ts"}, {"id": "click", "time": "ts"}
    on_topics = events | {"topic": click_topic}, feedback | {"topic": conversion_topic}
    kafka, original = {"bootstrap": topics.bootstrap}, str(folder / "talkingdata_clicks.csv.gz")

    def split_files(project):
        clicks_at, conversions_at = project.append("clicks.jsonl", clicks), project.append("labels.jsonl", conversions)
        return configure(project, events | {"path": clicks_at}, feedback | {"path": conversions_at})

    jobs = {
        "topics to files": lambda p: configure(p, *on_topics, kafka=kafka),
        "topics to files, with a queue": lambda p: configure(p, *on_topics, with_queue=True, kafka=kafka),
        "topics to a topic": lambda p: configure(p, *on_topics, kafka=kafka, output={"topic": p.settings["name"]}),
        "unsorted split files": split_files,
        "the original file": lambda p: configure(
            p, {"path": original, "time": "click_time"}, {"path": original, "time": "attributed_time"}
        ),
    }
    server, first_samples, figures = redis.Redis.from_url(url), None, {}
    bare = [sys.executable, "-c", BARE_LOOP, topics.bootstrap, str(len(clicks) + len(conversions))]
    costs = {"bare consume loop": [cpu_seconds([*bare, click_topic, conversion_topic], server) for _ in range(RUNS)]}
    for job, set_up in jobs.items():
        projects = [set_up(Project(work / f"{job} {run}", url)) for run in range(RUNS)]
        costs[job] = [cpu_seconds(project.command("run", "--once"), server) for project in projects]
        for project in projects:
            outcomes, samples = results(project)
            first_samples = first_samples or samples
            assert outcomes == expected, f"{job}: the outcomes differ from the batch join"
            assert samples == first_samples, f"{job}: the samples differ from the first run's"
    print("every run gave those outcomes, and these samples:", {name: len(rows) for name, rows in samples.items()})
    for job, runs in costs.items():
        figures[job] = round(len(clicks) / median(map(sum, runs)))
        worker, store = (median(part) for part in zip(*runs, strict=True))
        print(f"{job:32} worker {worker:5.2f} s, Redis {store:5.2f} s, {figures[job]:7,} events per CPU-second")
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, kafka_server() as bootstrap, redis_server() as redis_url:
        main(Path(sys.argv[1]).absolute(), Path(scratch), Topics(bootstrap), redis_url)
