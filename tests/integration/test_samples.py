import gzip
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from streamsample import Sampler, StreamsampleError
from streamsample.errors import RecordError
from support import reference
from support.project import HOUR, T0

EVENTS = [{"id": n, "ts": T0 + 6 * n, "plan": "paid" if n % 10 == 0 else "free"} for n in range(6000)]  # ten hours
SOURCE = {"id": "id", "time": "ts"}


@pytest.fixture
def sampled(project):
    def run(**options):
        events = SOURCE | {"path": project.append("events.jsonl", EVENTS)}
        return project.configure(seed=3, events=events, samples={"s": options}).run()

    return run


def stored_rows(project):
    with project.session() as session:
        return session.store.client.hlen(session.store.home.key("sample:s", "rows"))


def test_the_hash_is_the_same_in_every_version():
    sampler = Sampler(size=3, seed=7, events={"id": "id"})
    sampler.add({"id": n} for n in range(1000))
    assert [row["id"] for row in sampler.rows()] == ["18", "585", "691"]


def test_windows_are_kept_apart_or_merged_on_reading(sampled):
    project = sampled(size=5, every="1h")
    assert set(Counter(row["window"] for row in project.rows("sample", "s")).values()) == {5}
    span = ("--since", T0 + 2 * HOUR, "--until", "2023-11-15T05:00")
    assert len(project.rows("sample", "s", *span)) == 15
    merged = {(None, row["id"]): row["probability"] for row in project.rows("sample", "s", "--merge", *span)}
    assert merged == pytest.approx(reference.priority_sample(3, "s", EVENTS[1200:3000], 5))


def test_windows_past_the_retention_are_let_go(sampled):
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
    project.ok("sample", "s", "--out", out := project.folder / "s.jsonl.gz")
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


def test_the_sampler_class_refuses_a_bad_call_whole():
    sampler = Sampler(size=5, events=SOURCE)
    with pytest.raises(StreamsampleError, match='record 1: the time field "ts" is missing'):
        sampler.add([EVENTS[0], {"id": 1}])
    assert sampler.rows() == []


def test_a_sampler_takes_the_values_of_numpy_and_pandas():
    frame = pd.DataFrame(
        {"id": [1, 2], "ts": pd.to_datetime(["2026-05-01 09:00:00.123456789", "2026-05-01 10:00:00.0"])}
    )
    frame = frame.assign(zoned=frame["ts"].dt.tz_localize("Asia/Tokyo"), never=pd.NaT, took=pd.Timedelta("1s"))
    odd = {"id": np.int64(3), "ts": np.datetime64("2026-05-01T11:00", "ns"), "n": pd.NA}
    sampler = Sampler(size=5, events={"id": "id", "time": "ts"})
    sampler.add(frame)
    sampler.add([odd])
    first, _, last = sampler.rows()
    assert (first["time"], last["time"]) == ("2026-05-01T09:00:00.123456Z", "2026-05-01T11:00:00.000000Z")
    assert first["event"]["zoned"] == "2026-05-01T09:00:00.123456+09:00"
    assert first["event"]["never"] is last["event"]["n"] is None
    with pytest.raises(RecordError, match="type object"):
        sampler.add([odd | {"n": object()}])
