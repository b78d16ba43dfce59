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
    events: int = 200_000
    traffic: dict | None = None
    config: dict | None = None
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
    def __init__(self, folder, topics, node):
        self._folder, self._topics, self._node, self._poured, self._start_ups = folder, topics, node, {}, {}

    def micros(self, load):
        """Per event; and the peak memory."""
        if load.workers not in self._start_ups:
            few = Load(1000, workers=load.workers)  # enough to start a model
            self._start_ups[load.workers] = median(self._run(few).seconds for _ in range(3))
        cost = self._run(load)
        return (cost.seconds - self._start_ups[load.workers]) / load.events * 1e6, cost.peak_bytes

    def _run(self, load):
        if (key := (load.events, repr(load.traffic))) not in self._poured:
            self._poured[key] = [job.pour(self._topics, own) for own in job.traffic(load.events, **load.traffic or {})]
        project = Project(Path(tempfile.mkdtemp(dir=self._folder)), self._node.url)
        job.configure(project, self._topics.bootstrap, "confluent", *self._poured[key], **load.config or {})
        cost = job.cost(project.command("run", "--once", "--workers", load.workers), self._node.client())
        status = project.status()
        assert status["balanced"]
        assert sum(status["tasks"]["t0"]["join"]["events"].values()) == load.events
        project.wipe_redis()
        return cost


def main(bench, runs, wanted):
    print("| Load | Events | µs an event | Times the reference job | Peak memory |\n|---|---|---|---|---|")
    for name, load in LOADS.items():
        if any(part in name for part in wanted):
            pairs = [(bench.micros(Load(load.against or load.events))[0], *bench.micros(load)) for _ in range(runs)]
            micros, ratio = median(own for _, own, _ in pairs), median(own / usual for usual, own, _ in pairs)
            peak = max(peak for _, _, peak in pairs) / 1e6
            print(f"| {name} | {load.events:,} | {micros:.0f} | {ratio:.2f} | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("names", nargs="*", default=[""])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as redis_node:
        main(Bench(Path(scratch), Topics(broker.bootstrap), redis_node), args.runs, args.names)
