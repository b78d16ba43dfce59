"""However a log is interleaved, repeated and cut into batches, the samples and outcomes are the reference's."""

import random
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import reference
from support.project import T0
from support.scripted import NO_BROKER, ScriptedWorker

WINDOW = 100
SEEDS = st.integers(0, 2**32)


def spread(rng, topic, records, disorder):
    """Spreads records, some twice, over one to three partitions, each out of order by less than `disorder`."""
    logs = {(topic, number): [] for number in range(rng.randint(1, 3))}
    repeated = records + rng.choices(records, k=rng.randint(0, len(records))) if records else []
    for record in sorted(repeated, key=lambda record: record["ts"] + rng.uniform(0, disorder)):
        rng.choice(list(logs.values())).append(record)
    return logs


def play(project, logs, rng):
    """Two rival workers read, match, confirm their lag and crash at random. Then one finishes the job."""
    with project.session() as session:
        workers = [ScriptedWorker(session, logs) for _ in range(2)]
        for _ in range(rng.randint(0, 40)):
            turn = rng.choice([0, 0, 0, 1])
            chance = rng.random()
            if chance < 0.65:
                partitions = rng.choices(list(logs), k=2)
                workers[turn].read_together({partition: rng.choice([1, 2, 5, 20, 100]) for partition in partitions})
            elif chance < 0.85:
                workers[turn].process_stored()
            elif chance < 0.95:
                workers[turn].confirm()
            else:
                workers[turn] = ScriptedWorker(session, logs)
        workers[0].finish()


@given(SEEDS, st.integers(1, 120), st.integers(1, 6), st.sampled_from([1, 3]))
@settings(max_examples=40)
def test_samples(new_project, seed, count, size, shards):
    rng = random.Random(seed)
    events = [
        {"id": n, "ts": T0 + rng.randrange(300), "kind": rng.choice("aab"), "w": rng.choice([0.5, 1, 40])}
        for n in range(count)
    ]
    events += [event | {"w": 3} for event in rng.sample(events, count // 10)]  # other records with the same ids
    kinds = {  # each sample's settings, and the same in the reference's terms
        "plain": ({}, {}),
        "weighted": ({"weight": "w"}, {"weight": lambda e: e["w"]}),
        "decayed": ({"half_life": "1m"}, {"weight": lambda e: 2 ** ((e["ts"] - T0) / 60)}),
        "stratified": ({"by": "kind"}, {"group": lambda e: e["kind"]}),
        "all": (
            {"weight": "w", "half_life": "1m", "by": "kind", "every": "1m"},
            {"weight": lambda e: e["w"] * 2 ** ((e["ts"] - T0) / 60), "group": lambda e: (e["kind"], e["ts"] // 60)},
        ),
    }
    samples = {name: {"size": size, **options} for name, (options, _) in kinds.items()} | {"rate": {"rate": 0.3}}
    source = {"topic": "events", "id": "id", "time": "ts"}
    project = new_project().configure(shards, seed=seed, kafka=NO_BROKER, events=source, samples=samples)
    logs = spread(rng, "events", events, disorder=300)

    play(project, logs, rng)

    for name, (_, reference_options) in kinds.items():
        group = reference_options.get("group", lambda event: None)
        sample = {(group(row["event"]), row["id"]): row["probability"] for row in project.rows("sample", name)}
        expected = reference.priority_sample(seed, name, events, size, **reference_options)
        assert sample == pytest.approx(expected, rel=1e-6)
    picked = {str(event["id"]) for event in events if reference.uniform(seed, "sample/rate", event["id"]) < 0.3}
    assert sorted(row["id"] for row in project.rows("sample", "rate")) == sorted(picked)
    assert project.status()["sources"]["events"]["counts"] == {"accepted": sum(map(len, logs.values()))}


@given(SEEDS)
@settings(max_examples=25)
def test_conflicts_strata_past_the_cap_and_retention(new_project, seed):
    """Here the reference is the same records in one batch, in time order."""
    rng = random.Random(seed)
    events = [{"id": rng.randrange(150), "ts": T0 + rng.randrange(300), "user": rng.randrange(30)} for _ in range(200)]
    samples = {
        "plain": {"size": 20},
        "capped": {"size": 3, "by": "user", "max_strata": 4},
        "recent": {"size": 3, "by": "user", "max_strata": 4, "every": "1m", "retention": "2m"},
        "rate": {"rate": 0.5},
    }
    source = {"topic": "events", "id": "id", "time": "ts"}
    shuffled = new_project().configure(seed=seed, kafka=NO_BROKER, events=source, samples=samples)
    play(shuffled, spread(rng, "events", events, disorder=300), rng)
    clean = new_project()
    source = {"path": clean.append("events.jsonl", events), "id": "id", "time": "ts"}
    clean.configure(seed=seed, events=source, samples=samples).run()

    for name in samples:
        assert shuffled.rows("sample", name) == clean.rows("sample", name) != []


@given(
    SEEDS,
    st.integers(1, 80),
    st.sampled_from(["first", "last", "max", "sum"]),
    st.sampled_from([None, 0.0]),
    st.booleans(),
    st.sampled_from([1, 3]),
)
@settings(max_examples=120)
def test_outcomes(new_project, seed, count, combine, default, shared_keys, shards):
    rng = random.Random(seed)
    span = rng.choice([2, 20]) * WINDOW
    events = [{"id": n, "user": rng.randrange(12), "ts": T0 + rng.randrange(span)} for n in range(count)]
    key = "user" if shared_keys else "id"
    delays = [-11, -10, 0, 1, WINDOW // 2, WINDOW, WINDOW + 1, 2 * WINDOW, 2 * WINDOW + 1]
    labels = [
        {"of": event[key], "ts": event["ts"] + rng.choice(delays), "value": rng.choice([-2, 0, 1, 7])}
        for event in rng.choices(events, k=rng.randint(0, count))
    ]
    # Later records with the same ids, which must lose even when they come first.
    rivals = [event | {"ts": event["ts"] + rng.randint(1, WINDOW // 2)} for event in rng.sample(events, count // 8)]
    feedback = {"topic": "labels", "id": "of", "time": "ts", "label": "value", "window": f"{WINDOW}s"}
    feedback["combine"] = combine
    if shared_keys:
        feedback["on"] = "user"
    if default is not None:
        feedback["default"] = default
    project = new_project().configure(
        shards,
        seed=seed,
        kafka=NO_BROKER,
        events={"topic": "events", "id": "id", "time": "ts"},
        tasks={"t": {"numeric": True, "feedback": feedback}},
        samples={
            "rows": {"of": "t", "size": 3, "by": "label"},
            "trace": {"of": "t", "rate": {"0": 0.2, "*": 1}, "by": "label"},
        },
    )
    logs = spread(rng, "events", events + rivals, WINDOW) | spread(rng, "labels", labels, WINDOW)

    play(project, logs, rng)

    expected = reference.batch_join(
        [(str(event["id"]), event[key], event["ts"]) for event in events],
        [(label["of"], label["ts"], label["value"]) for label in labels],
        WINDOW,
        default,
        combine,
        shared=shared_keys,
    )
    outcomes = project.outcomes("t")
    if shared_keys:
        outcomes, expected = reference.with_shared_keys(outcomes, expected)
    assert outcomes == expected
    exported = project.rows("export", "t")
    assert all(row["event"] == events[int(row["id"])] for row in exported)

    record_counts = project.status()["tasks"]["t"]["join"]
    for side in ("events", "labels"):
        assert sum(record_counts[side].values()) == sum(len(log) for (topic, _), log in logs.items() if topic == side)
        assert all(count > 0 for count in record_counts[side].values())
    for state in ("observed", "late", "defaulted"):
        assert record_counts["events"].get(state, 0) == sum(outcome[0] == state for outcome in expected.values())

    watermark = max((label["ts"] for label in labels), default=0)
    since = min((label["ts"] for label in labels), default=0)
    closed_until = watermark - WINDOW - WINDOW / 10
    # With a default, a sample of the task takes only the rows whose windows are covered and closed.
    closed = [
        {"id": f"feedback:{row['id']}", "label": row["label"]}
        for row in exported
        if default is None or since <= datetime.fromisoformat(row["time"]).timestamp() <= closed_until
    ]
    sample = {(row["label"], f"feedback:{row['id']}"): row["probability"] for row in project.rows("sample", "rows")}
    assert sample == pytest.approx(reference.priority_sample(seed, "rows", closed, 3, group=lambda row: row["label"]))
    traced = {
        (r["id"], r["label"]) for r in closed if r["label"] or reference.uniform(seed, "sample/trace", r["id"]) < 0.2
    }
    assert {(f"feedback:{row['id']}", row["label"]) for row in project.rows("sample", "trace")} == traced
