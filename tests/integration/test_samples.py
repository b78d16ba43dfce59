"""The kinds of sample, through the command line."""

import gzip
import json
from collections import Counter

import pytest

from streamsample import Sampler
from support import reference
from support.project import HOUR, T0

EVENTS = [{"id": n, "ts": T0 + 6 * n, "plan": "paid" if n % 10 == 0 else "free"} for n in range(6000)]  # ten hours
SOURCE = {"id": "id", "time": "ts"}


@pytest.fixture
def sampled(project):
    """A function that runs the pipeline over EVENTS, with a sample "s" that has the given options."""

    def run(**options):
        events = SOURCE | {"path": project.append("events.jsonl", EVENTS)}
        return project.configure(seed=3, events=events, samples={"s": options}).run()

    return run


def stored_rows(project):
    """Returns how many entries the sample has in Redis, which may be more than it shows."""
    with project.session() as session:
        return session.store.client.hlen(session.store.home.key("sample:s", "rows"))


def test_windows_are_kept_apart_or_merged_on_reading(sampled):
    project = sampled(size=5, every="1h")
    assert set(Counter(row["window"] for row in project.rows("sample", "s")).values()) == {5}
    span = ("--since", T0 + 2 * HOUR, "--until", "2023-11-15T05:00")
    assert len(project.rows("sample", "s", *span)) == 15
    merged = {(None, row["id"]): row["probability"] for row in project.rows("sample", "s", "--merge", *span)}
    assert merged == pytest.approx(reference.priority_sample(3, "s", EVENTS[1200:3000], 5))


def test_windows_past_the_retention_are_deleted(sampled):
    project = sampled(size=5, every="1h", retention="3h")
    assert {row["window"][11:13] for row in project.rows("sample", "s")} == {"07", "08", "09"}
    assert stored_rows(project) == 15


def test_a_stratum_that_is_unique_per_event_stays_within_the_cap(sampled):
    project = sampled(size=10, by="id", max_strata=20)
    strata = Counter(row["stratum"] for row in project.rows("sample", "s"))
    assert (len(strata), strata["(other)"]) == (21, 10)
    assert stored_rows(project) == 30


def test_a_rate_per_stratum(sampled):
    rows = sampled(rate={"paid": 0.5, "*": 0.01}, by="plan").rows("sample", "s")
    rates = {"paid": 0.5, "free": 0.01}
    assert [row["event"] for row in rows] == [
        event for event in EVENTS if reference.uniform(3, "sample/s", event["id"]) < rates[event["plan"]]
    ]
    assert all(row["probability"] == pytest.approx(rates[row["stratum"]]) for row in rows)


def test_a_short_half_life_does_not_overflow(sampled):
    rows = sampled(size=10, half_life="1s").rows("sample", "s")
    assert min(int(row["id"]) for row in rows) > 5980
    assert all(0 < row["probability"] <= 1 for row in rows)


def test_two_records_with_one_id_are_counted(project):
    project.append("events.jsonl", [{"id": 1, "ts": T0 + 1}, {"id": 1, "ts": T0}, {"id": 1, "ts": T0}])
    project.configure(events=SOURCE | {"path": "events.jsonl"}, samples={"s": {"size": 5}}).run()
    assert [row["event"]["ts"] for row in project.rows("sample", "s")] == [T0]
    assert project.status()["samples"]["s"] == {"offered": 3, "conflicts": 1}


def test_out_writes_a_file(sampled):
    project = sampled(size=5)
    out = project.folder / "s.jsonl.gz"
    project.ok("sample", "s", "--out", out)
    assert list(map(json.loads, gzip.decompress(out.read_bytes()).splitlines())) == project.rows("sample", "s")


@pytest.mark.parametrize(
    "options",
    [
        {"size": 2500},
        {"size": 7, "by": "id", "max_strata": 9, "every": "2h", "retention": "6h"},
        {"size": 20, "weight": {"plan": {"paid": 9}}, "half_life": "1h", "where": {"plan": ["paid", "free"]}},
        {"rate": 0.02, "weight": {"plan": {"paid": 9}}},
    ],
)
def test_the_sampler_class_keeps_what_the_pipeline_does(sampled, options):
    sampler = Sampler("s", seed=3, events=SOURCE, **options)
    for start in range(0, len(EVENTS), 97):
        sampler.add(EVENTS[start : start + 97])
    assert sampler.rows() == sampled(**options).rows("sample", "s") != []
