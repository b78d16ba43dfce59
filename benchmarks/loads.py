"""The reference job with one thing changed at a time, each beside the job itself in the same run.

    python -m benchmarks.loads [EVENTS] [RUNS]

It uses confluent-kafka, whose own cost hides the least, and leaves out the workers' start-up.
"""

import random
import string
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import job
from tests.support.project import Project
from tests.support.servers import LocalKafka, LocalRedis
from tests.support.topics import Topics

WORDS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=3 + n % 6)) for n in range(5000)]


def words(rng, count):
    return " ".join(WORDS[int(len(WORDS) ** rng.random()) - 1] for _ in range(count))  # as by Zipf's law


def categories(rng):
    return {"f0": rng.gauss(0, 1)} | {f"c{n}": WORDS[rng.randrange(3**n)] for n in range(1, 8)}


def text(rng, count=20):
    return {"f0": rng.gauss(0, 1), "text": words(rng, count)}


def bulky(rng):
    return job.numeric(rng, 650)


class Load(NamedTuple):
    traffic: dict = {}  # noqa: RUF012
    config: dict = {}  # noqa: RUF012
    share: float = 1  # of the events
    workers: int = 1


LOADS = {
    "The reference job": Load(),
    "Ten times the events": Load(share=10),
    "Ten times the events, and ten times as many held": Load({"window_s": 300}, {"window": "300s"}, 10),
    "Ten times the strata": Load({"countries": 70}),
    "Samples ten times the size": Load(config={"size": 10_000}),
    "Four workers": Load(workers=4),
    "Seven categorical features": Load({"features": categories}, share=0.2),
    "A text of 20 words": Load({"features": text}, share=0.2),
    "200 features": Load({"features": partial(job.numeric, count=200)}, share=0.1),
    "Events of 10 KB": Load({"features": bulky}, share=0.03),
    "A field dropped": Load(config={"drop": ["features.f9"]}, share=0.2),
    "A label for every event": Load({"labelled": 1}, share=0.2),
    "A default for every event": Load(config={"default": False}, share=0.2),
    "Labels scattered over 30 days": Load({"window_s": 30 * 86_400}, {"window": "30d"}),
    "Ten tasks": Load(config={"tasks": 10}, share=0.2),
}


def poured(topics, load, count):
    return [job.pour(topics, records) for records in job.traffic(count, **load.traffic)]


def run(project, topics, node, load, sources, count):
    job.configure(project, topics.bootstrap, "confluent", *sources, **load.config)
    cost = job.cost(project.command("run", "--once", "--workers", load.workers), node.client())
    status = project.status()
    assert status["balanced"]
    assert sum(status["tasks"]["t0"]["join"]["events"].values()) == count
    project.wipe_redis()
    return cost


def main(count, runs, folder, topics, node):
    def measure(name, load, sources, events):
        return [run(Project(folder / f"{name}{n}", node.url), topics, node, load, sources, events) for n in range(runs)]

    few = 1000  # enough to start a model
    start_up = median(cost.seconds for cost in measure("start", Load(), poured(topics, Load(), few), few))
    print(f"Start-up: {start_up:.1f} s\n\n| Load | Events | µs an event | Times the reference job | Peak memory |")
    print("|---|---|---|---|---|")
    reference = None
    for name, load in LOADS.items():
        costs = measure(name, load, poured(topics, load, events := round(count * load.share)), events)
        micros = (median(cost.seconds for cost in costs) - load.workers * start_up) / events * 1e6
        reference, peak = reference or micros, max(cost.peak_bytes for cost in costs)
        print(f"| {name} | {events:,} | {micros:.1f} | {micros / reference:.2f} | {peak / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    size, repeats = map(int, [*sys.argv[1:], *["1000000", "1"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as broker, LocalRedis() as redis_node:
        main(size, repeats, Path(scratch), Topics(broker.bootstrap), redis_node)
