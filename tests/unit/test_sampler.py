"""The `Sampler` class, which needs no server."""

import numpy as np
import pandas as pd
import pytest

from streamsample import Sampler, StreamsampleError
from streamsample.errors import RecordError
from support.project import T0

SOURCE = {"id": "id", "time": "ts"}


def test_the_hash_is_the_same_in_every_version():
    sampler = Sampler(size=3, seed=7, events={"id": "id"})
    sampler.add({"id": n} for n in range(1000))
    assert [row["id"] for row in sampler.rows()] == ["18", "585", "691"]


def test_a_call_with_a_bad_record_is_refused_whole():
    sampler = Sampler(size=5, events=SOURCE)
    with pytest.raises(StreamsampleError, match='record 1: the time field "ts" is missing'):
        sampler.add([{"id": 0, "ts": T0}, {"id": 1}])
    assert sampler.rows() == []


def test_it_takes_the_values_of_numpy_and_pandas():
    times = pd.to_datetime(["2026-05-01 09:00:00.123456789", "2026-05-01 10:00:00.0"])
    frame = pd.DataFrame({"id": [1, 2], "ts": times})
    frame = frame.assign(zoned=frame["ts"].dt.tz_localize("Asia/Tokyo"), never=pd.NaT, took=pd.Timedelta("1s"))
    numpy_record = {"id": np.int64(3), "ts": np.datetime64("2026-05-01T11:00", "ns"), "n": pd.NA}
    sampler = Sampler(size=5, events=SOURCE)
    sampler.add(frame)
    sampler.add([numpy_record])
    first, _, last = sampler.rows()
    assert (first["time"], last["time"]) == ("2026-05-01T09:00:00.123456Z", "2026-05-01T11:00:00.000000Z")
    assert first["event"]["zoned"] == "2026-05-01T09:00:00.123456+09:00"
    assert first["event"]["never"] is last["event"]["n"] is None
    with pytest.raises(RecordError, match="type object"):
        sampler.add([numpy_record | {"n": object()}])
