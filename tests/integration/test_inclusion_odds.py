"""The inclusion probabilities that rows state are the real ones, measured over many seeds through the real Lua.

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

RUNS = 400
MAX_STANDARD_ERRORS = 4.5
rng = random.Random(0)
EVENTS = [
    {"id": n, "ts": T0 + 3 * n, "kind": "rare" if n % 4 == 0 else "usual", "amount": rng.choice([1, 1.5, 2, 4, 30])}
    for n in range(40)
]
HOLD = 0.7


def constant(event):
    return 1.0


def amount(event):
    return event["amount"]


def recency(event):
    return 2 ** ((event["ts"] - T0) / 60)


# For each kind of sample: its settings, a function for an event's weight, and one for the reservoir that it is in.
KINDS = {
    "reservoir": ({"size": 12}, constant, constant),
    "weighted": ({"size": 24, "weight": "amount"}, amount, constant),
    "table": ({"size": 12, "weight": {"kind": {"rare": 3}}}, lambda e: 3 if e["kind"] == "rare" else 1, constant),
    "decayed": ({"size": 16, "half_life": "1m"}, recency, constant),
    "stratified": ({"size": 8, "by": "kind"}, constant, lambda e: e["kind"]),
    "windowed": ({"size": 8, "every": "1m"}, constant, lambda e: e["ts"] // 60),
    "combined": (
        {"size": 8, "by": "kind", "every": "1m", "half_life": "1m", "weight": {"kind": {"rare": 3}}},
        recency,
        lambda e: (e["kind"], e["ts"] // 60),
    ),
    "capped": ({"size": 12, "by": "id", "max_strata": 5}, None, None),
    "rate": ({"rate": {"rare": 0.8, "usual": 0.25}, "by": "kind"}, None, None),
    "labelled": ({"size": 10, "of": "t", "by": "label"}, None, None),
}


def probabilities(rows):
    return {int(row.id): row.probability for row in rows}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, redis_url):
    """For each kind of sample, a list with one {id: stated probability} per seed."""
    samples_by_kind = defaultdict(list)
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
                samples_by_kind[name].append(probabilities(results.sample(session, name)))
            samples_by_kind["held"].append(probabilities(Latest(session, "t", ["feedback"])))
            samples_by_kind["merged"].append(probabilities(results.sample(session, "windowed", merge=True)))
    return samples_by_kind


def standard_errors_from(truth, estimates):
    """Returns how many standard errors the mean of the estimates is from the truth."""
    error = fmean(estimates) - truth
    return 0 if abs(error) < 1e-9 else abs(error) / (stdev(estimates) / math.sqrt(len(estimates)))


@pytest.mark.parametrize("kind", [*KINDS, "held", "merged"])
def test_weighted_totals_are_unbiased(runs, kind):
    totals = [sum(EVENTS[n]["amount"] / p for n, p in sample.items()) for sample in runs[kind]]
    assert standard_errors_from(sum(map(amount, EVENTS)), totals) < MAX_STANDARD_ERRORS
    counts = [sum(1 / p for p in sample.values()) for sample in runs[kind]]
    assert standard_errors_from(len(EVENTS), counts) < MAX_STANDARD_ERRORS


@pytest.mark.parametrize("kind", ["capped", "rate", "labelled", "held", "merged"])
def test_each_event_has_a_mean_weight_of_one(runs, kind):
    for n in range(len(EVENTS)):
        assert (
            standard_errors_from(1, [1 / sample[n] if n in sample else 0 for sample in runs[kind]])
            < MAX_STANDARD_ERRORS
        )


@pytest.mark.parametrize("kind", [kind for kind, (_, weight, _) in KINDS.items() if weight])
def test_each_event_is_included_as_often_as_stated(runs, kind):
    """A row states its probability given the other events' draws.

    For an event that was left out, that is its chance of drawing a lower priority than the last event that got in.
    """
    _, weight, reservoir_of = KINDS[kind]
    for event in EVENTS:
        chances = []
        for seed, sample in enumerate(runs[kind]):
            rivals = (EVENTS[n] for n in sample if reservoir_of(EVENTS[n]) == reservoir_of(event))
            last_priority = max(reference.uniform(seed, f"sample/{kind}", e["id"]) / weight(e) for e in rivals)
            chances.append(sample.get(event["id"]) or min(1, weight(event) * last_priority))
        times_included = sum(event["id"] in sample for sample in runs[kind])
        standard_error = math.sqrt(sum(p * (1 - p) for p in chances))
        assert abs(times_included - sum(chances)) <= MAX_STANDARD_ERRORS * standard_error + 1


def test_the_check_notices_unweighted_estimates(runs):
    naive = [len(EVENTS) * fmean(EVENTS[n]["amount"] for n in sample) for sample in runs["weighted"]]
    assert standard_errors_from(sum(map(amount, EVENTS)), naive) > 10 * MAX_STANDARD_ERRORS
