"""A time is read the same however it is written, and is never guessed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.core import times
from streamsample.errors import RecordError

NOON = 1_709_640_000 * 10**6  # 2024-03-05T12:00:00Z


@pytest.mark.parametrize(
    "value",
    [
        *(1_709_640_000 * scale for scale in (1, 1.0, 10**3, 10**6, 10**9, 1e9)),
        *("1709640000", "1709640000.0", "1709640000000", "1709640000000000000", " 1709640000 "),
        *("2024-03-05T12:00:00Z", "2024-03-05T12:00", "2024-03-05 12:00:00.000000000", "2024-03-05T14:00+02:00"),
        *("2024/03/05 12:00", "5 Mar 2024 12:00", "March 5, 2024 12:00 PM", "05.03.2024 12:00"),
        *("2024-03-05 12:00:00 UTC", "Tue, 05 Mar 2024 07:00:00 -0500"),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_instant(value):
    assert times.parse_time(value) == NOON


@pytest.mark.parametrize("value", ["2024-03-05", "20240305", 20240305])
def test_a_bare_date_is_midnight_utc(value):
    assert times.parse_time(value) == NOON - 12 * times.HOUR


@pytest.mark.parametrize(
    "value",
    [0, -5, 12345, 1e30, True, [], "soon", "12:30", "March", "0001-01-01", "1970-01-01", "2024-03-05 12:00 EST"],
)
def test_a_value_that_is_not_a_plausible_time_is_refused(value):
    with pytest.raises(RecordError, match="is not a"):
        times.parse_time(value)


def test_an_ambiguous_date_is_never_guessed():
    with pytest.raises(RecordError, match="time_format"):
        times.parse_time("05/03/2024 12:00")
    assert times.parse_time("05/03/2024 12:00", "%d/%m/%Y %H:%M") == NOON


@given(st.lists(st.integers(10**8, 10**11), min_size=1), st.sampled_from([1, 1.0001, 10**3, 10**6, 10**9]))
def test_the_fast_path_for_epochs_agrees_with_the_slow_one(seconds, scale):
    values = [value * scale for value in seconds]
    column = times.epoch_column(values)
    if column is not None:
        assert column.tolist() == list(map(times.parse_time, values))


@given(st.integers(-(2 * 10**15), 4 * 10**15))
def test_times_are_written_so_that_they_read_back(moment):
    assert times.from_iso(times.iso(moment)) == moment
