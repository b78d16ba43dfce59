"""Parquet values are read without loss, also those that Python has no object for."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records, read_rows

FAR_TIMES = pa.array([datetime.fromisoformat("9999-12-31"), datetime.fromisoformat("2024-03-05")], pa.timestamp("us"))


def read_column(tmp_path, values, verbatim=(), **options):
    parquet.write_table(pa.table({"x": values}), tmp_path / "t.parquet", **options)
    return [row["x"] for row in read_records(tmp_path / "t.parquet", WantedColumns(verbatim=verbatim))]


def test_int96_times_reach_the_year_9999(tmp_path):
    values = read_column(tmp_path, FAR_TIMES, use_deprecated_int96_timestamps=True)
    assert values == ["9999-12-31T00:00:00", "2024-03-05T00:00:00"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([0, 10**15, None], pa.timestamp("ms")), ["1970-01-01T00:00:00", "33658-09-27T01:46:40.000", None]),
        (pa.array([2**63 - 1], pa.timestamp("ms", "UTC")), ["292278994-08-17T07:12:55.807Z"]),
        (pa.array([0, 3_000_000], pa.date32()), ["1970-01-01", "10183-09-21"]),
        (pa.array([1_500_000_001], pa.duration("ns")), ["PT1.5S"]),
        (pa.array([1, 2**62], pa.duration("s")), ["PT1S", f"PT{2**62}S"]),
        (pa.array([[1001]], pa.large_list(pa.timestamp("ns"))), [["1970-01-01T00:00:00.000001"]]),
        (pa.array([{"a": 3_000_000}], pa.struct([("a", pa.date32())])), [{"a": "10183-09-21"}]),
        (pa.array([[(True, 3_000_000)]], pa.map_(pa.bool_(), pa.date32())), [{"True": "10183-09-21"}]),
        (pa.array([b"fine", b"\xff"]).view(pa.string()), ["fine", "/w=="]),
    ],
)
def test_an_odd_parquet_value_does_not_refuse_the_file(tmp_path, values, expected):
    assert read_column(tmp_path, values) == expected


def test_the_original_form_of_parquet_rows_is_what_stored_digests_expect(tmp_path):
    table = pa.table({"until": FAR_TIMES, "id": pa.array([Decimal(7), Decimal("0.5")], pa.decimal128(9, 2))})
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert [original for _, original in read_rows(tmp_path / "t.parquet", WantedColumns())] == [
        b'{"until":"1816-03-29T05:56:08.066278","id":7.00}',
        b'{"until":"2024-03-05T00:00:00","id":0.50}',
    ]
