"""Stated probabilities are the real ones, through the real Lua.

The seeds are fixed. With other seeds, each bound of 4.5 standard errors would raise a false alarm about once in
150,000 checks, and the whole file, with some 600 checks, about once in 250 runs.
"""

import math
import random
from collections import defaultdict
from statistics import fmean, stdev

import pytest

from streamsample.services import results
from streamsample.services.export.latest import Latest
from support import reference
from support.project import T0, Project
from support.scripted import NO_BROKER, ScriptedWorker

RUNS, LIMIT = 400, 4.5
rng = random.Random(0)
EVENTS = [
    {"id": n, "ts": T0 + 3 * n, "kind": "rare" if n % 4 == 0 else "usual", "amount": rng.choice([1, 1.5, 2, 4, 30])}
    for n in range(40)
]
HOLD = 0.7


def one(event):
    return 1.0


def amount(event):
    return event["amount"]


def recency(event):
    return 2 ** ((event["ts"] - T0) / 60)


# Each kind's settings, its weight of an event, and the reservoir that the event competes in.
KINDS = {
    "reservoir": ({"size": 12}, one, one),
    "weighted": ({"size": 24, "weight": "amount"}, amount, one),
    "table": ({"size": 12, "weight": {"kind": {"rare": 3}}}, lambda e: 3 if e["kind"] == "rare" else 1, one),
    "decayed": ({"size": 16, "half_life": "1m"}, recency, one),
    "stratified": ({"size": 8, "by": "kind"}, one, lambda e: e["kind"]),
    "windowed": ({"size": 8, "every": "1m"}, one, lambda e: e["ts"] // 60),
    "combined": (
        {"size": 8, "by": "kind", "every": "1m", "half_life": "1m", "weight": {"kind": {"rare": 3}}},
        recency,
        lambda e: (e["kind"], e["ts"] // 60),
    ),
    "capped": ({"size": 12, "by": "id", "max_strata": 5}, None, None),
    "rate": ({"rate": {"rare": 0.8, "usual": 0.25}, "by": "kind"}, None, None),
    "labelled": ({"size": 10, "of": "t", "by": "label"}, None, None),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, redis_url):
    """Per kind and seed: {id: stated probability}."""
    found = defaultdict(list)
    logs = {("events", 0): EVENTS, ("labels", 0): [{"id": e["id"], "ts": e["ts"], "y": e["id"] % 2} for e in EVENTS]}
    feedback = {"topic": "labels", "id": "id", "time": "ts", "label": "y", "window": "1h", "hold": HOLD}
    folder = tmp_path_factory.mktemp("odds")
    for seed in range(RUNS):
        project = Project(folder, redis_url).configure(
            seed=seed,
            kafka=NO_BROKER,
            events={"topic": "events", "id": "id", "time": "ts"},
            samples={name: options for name, (options, _, _) in KINDS.items()},
            tasks={"t": {"classes": [0, 1], "feedback": feedback}},
        )
        with project.session() as session:
            worker = ScriptedWorker(session, logs)
            worker.read(("events", 0), 25)  # the second batch meets the thresholds that the first one left
            worker.read(("events", 0))
            worker.read(("labels", 0))
            worker.process_stored()
            for name in KINDS:
                found[name].append({int(row.id): row.probability for row in results.sample(session, name)})
            found["held"].append({int(row.id): row.probability for row in Latest(session, "t", ["feedback"])})
            found["merged"].append({int(r.id): r.probability for r in results.sample(session, "windowed", merge=True)})
    return found


def standard_errors_from(truth, estimates):
    error = fmean(estimates) - truth
    return 0 if abs(error) < 1e-9 else abs(error) / (stdev(estimates) / math.sqrt(len(estimates)))


@pytest.mark.parametrize("kind", [*KINDS, "held", "merged"])
def test_weighted_totals_are_unbiased(runs, kind):
    totals = [sum(EVENTS[n]["amount"] / p for n, p in sample.items()) for sample in runs[kind]]
    assert standard_errors_from(sum(map(amount, EVENTS)), totals) < LIMIT
    counts = [sum(1 / p for p in sample.values()) for sample in runs[kind]]
    assert standard_errors_from(len(EVENTS), counts) < LIMIT


@pytest.mark.parametrize("kind", ["capped", "rate", "labelled", "held", "merged"])
def test_each_event_stands_for_itself_on_average(runs, kind):
    for n in range(len(EVENTS)):
        assert standard_errors_from(1, [1 / sample[n] if n in sample else 0 for sample in runs[kind]]) < LIMIT


@pytest.mark.parametrize("kind", [kind for kind, (_, weight, _) in KINDS.items() if weight])
def test_each_event_is_included_as_often_as_stated(runs, kind):
    """A row states its chance given the others' draws. For an event left out, that is its chance to beat the
    last one in."""
    _, weight, group = KINDS[kind]
    for event in EVENTS:
        chances, n = [], event["id"]
        for seed, sample in enumerate(runs[kind]):
            rivals = (EVENTS[other] for other in sample if group(EVENTS[other]) == group(event))
            last = max(reference.uniform(seed, f"sample/{kind}", e["id"]) / weight(e) for e in rivals)
            chances.append(sample.get(n) or min(1, weight(event) * last))
        times_in = sum(n in sample for sample in runs[kind])
        assert abs(times_in - sum(chances)) <= LIMIT * math.sqrt(sum(p * (1 - p) for p in chances)) + 1


def test_the_check_notices_unweighted_estimates(runs):
    naive = [len(EVENTS) * fmean(EVENTS[n]["amount"] for n in sample) for sample in runs["weighted"]]
    assert standard_errors_from(sum(map(amount, EVENTS)), naive) > 10 * LIMIT
