"""The reference job with one thing changed at a time, each run straight after the job itself.

    python -m benchmarks.loads [--runs N] [PART OF A NAME ...]

It uses confluent-kafka, whose own cost hides the least, and leaves out the workers' start-up.
"""

import argparse
import random
import string
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import job
from support.project import Project
from support.servers import LocalKafka, LocalRedis
from support.topics import Topics

WORDS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=3 + n % 6)) for n in range(5000)]


def words(rng, count):
    return " ".join(WORDS[int(len(WORDS) ** rng.random()) - 1] for _ in range(count))  # as by Zipf's law


def categories(rng):
    return {"f0": rng.gauss(0, 1)} | {f"c{n}": WORDS[rng.randrange(3**n)] for n in range(1, 8)}


def text(rng, count=20):
    return {"f0": rng.gauss(0, 1), "text": words(rng, count)}


class Load(NamedTuple):
    """A variant of the reference job."""

    events: int = 200_000
    traffic: dict | None = None  # arguments for job.traffic
    config: dict | None = None  # arguments for job.configure
    workers: int = 1
    against: int | None = None  # the reference job's events, if they are not as many


LOADS = {
    "Ten times the events": Load(5_000_000, against=500_000),
    "Ten times as many held": Load(2_000_000, {"window_s": 300}, {"window": "300s"}),
    "Ten times the strata": Load(1_000_000, {"countries": 70}),
    "Samples ten times the size": Load(1_000_000, config={"size": 10_000}),
    "Four workers": Load(1_000_000, workers=4),
    "Seven categorical features": Load(traffic={"features": categories}),
    "A text of 20 words": Load(traffic={"features": text}),
    "200 features": Load(50_000, {"features": partial(job.numeric, count=200)}, against=200_000),
    "Events of 10 KB": Load(20_000, {"features": partial(job.numeric, count=700)}, against=200_000),
    "A field dropped": Load(config={"drop": ["features.f9"]}),
    "A label for every event": Load(traffic={"labelled": 1}),
    "A default for every event": Load(config={"default": False}),
    "Labels scattered over 30 days": Load(traffic={"window_s": 30 * 86_400}, config={"window": "30d"}),
    "Ten tasks": Load(config={"tasks": 10}),
}


class Bench:
    """Runs loads on one Kafka and one Redis. It reuses each traffic's topics, and each measure of the start-up."""

    def __init__(self, folder, topics, node):
        self._folder = folder
        self._topics = topics
        self._node = node
        self._topics_by_traffic = {}
        self._start_up_seconds = {}  # by the number of workers

    def measure(self, load):
        """Returns the CPU microseconds per event, and the peak bytes."""
        if load.workers not in self._start_up_seconds:
            tiny_load = Load(1000, workers=load.workers)  # enough to start a model
            self._start_up_seconds[load.workers] = median(self._run(tiny_load).seconds for _ in range(3))
        cost = self._run(load)
        return (cost.seconds - self._start_up_seconds[load.workers]) / load.events * 1e6, cost.peak_bytes

    def _source_topics(self, load):
        key = load.events, repr(load.traffic)
        if key not in self._topics_by_traffic:
            events, labels = job.traffic(load.events, **load.traffic or {})
            self._topics_by_traffic[key] = job.pour(self._topics, events), job.pour(self._topics, labels)
        return self._topics_by_traffic[key]

    def _run(self, load):
        project = Project(Path(tempfile.mkdtemp(dir=self._folder)), self._node.url)
        job.configure(project, self._topics.bootstrap, "confluent", *self._source_topics(load), **load.config or {})
        cost = job.cost(project.command("run", "--once", "--workers", load.workers), self._node.client())
        status = project.status()
        assert status["balanced"]
        assert sum(status["tasks"]["t0"]["join"]["events"].values()) == load.events
        project.wipe_redis()
        return cost


def main(bench, runs, name_parts):
    print("| Load | Events | µs an event | Times the reference job | Peak memory |\n|---|---|---|---|---|")
    for name, load in LOADS.items():
        if not any(part in name for part in name_parts):
            continue
        micros = []
        ratios = []
        peak_bytes = 0
        for _ in range(runs):
            reference_micros, _ = bench.measure(Load(load.against or load.events))
            load_micros, load_bytes = bench.measure(load)
            micros.append(load_micros)
            ratios.append(load_micros / reference_micros)
            peak_bytes = max(peak_bytes, load_bytes)
        figures = f"{median(micros):.0f} | {median(ratios):.2f} | {peak_bytes / 1e6:.0f} MB"
        print(f"| {name} | {load.events:,} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("names", nargs="*", default=[""])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as redis_node:
        main(Bench(Path(scratch), Topics(broker.bootstrap), redis_node), args.runs, args.names)
