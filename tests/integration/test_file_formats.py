"""Untidy TSV, CSV and Parquet files are read without loss, also as they grow, and written as their names promise."""

import csv
import hashlib
import io
import json
import os
import threading
import time
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from streamsample.core.partitions import Tail
from streamsample.core.times import system_clock
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records, read_rows
from streamsample.formats.writing import write_table
from streamsample.services.sources import columns, decoders
from streamsample.transport.files.source import Cursor, InputFile


@pytest.fixture
def read(tmp_path):
    def records(content, name="table.csv", **options):
        (tmp_path / name).write_text(content, "utf-8", newline="")
        return list(read_records(tmp_path / name, WantedColumns(**options)))

    return records


@pytest.fixture
def column(read):
    def values(cells, **options):
        return [row["x"] for row in read("".join(f"{cell};a\n" for cell in ("x", *cells)), **options)]

    return values


def sampling(project, name, **events):
    return project.configure(events={"path": name, **events}, samples={"s": {"size": 99}})


def sampled(project, field):
    return sorted(row["event"][field] for row in project.run().rows("sample", "s"))


@pytest.mark.parametrize(
    "texts",
    [
        ["plain", '"Great" is too kind', "fine"],
        ['"Never closed', "fine", "awful"],
        ['"Opened here', "swallowed", 'a screen of 12"', "after"],
        ['"', "a ditto mark", '"'],
        ["plain"] * 300 + ['"Late', 'and closed"', '"Last'],
    ],
)
def test_quotes_in_a_plain_tsv_are_characters(read, texts):
    expected = [{"text": text, "n": n} for n, text in enumerate(texts)]
    assert read("text\tn\n" + "".join(f"{text}\t{n}\n" for n, text in enumerate(texts)), "t.tsv") == expected
    assert read("n\ttext\r\n" + "".join(f"{n}\t{text}\r\n" for n, text in enumerate(texts)), "t.tsv") == expected


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("names", [["text", "a", "b"], ["a", "text", "b"], ["a", "b", "text"]])
def test_a_quoted_tsv_keeps_its_tabs_quotes_and_line_ends(read, quoting, names):
    rows = [{"text": text, "a": 1, "b": 2} for text in ("two\nlines", "a\ttab", '"Great" it is', "a\tb\n\nc")]
    writer = csv.DictWriter(content := io.StringIO(), names, delimiter="\t", quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert read(content.getvalue(), "t.tsv") == rows


def test_a_tsv_that_ends_within_a_quoted_cell_is_refused(read):
    with pytest.raises(InputError, match="line 3 has a quote out of place"):
        read('n\ttext\n1\tfine\n2\t"one line\nand anoth', "t.tsv")


@pytest.mark.parametrize(
    "cells",
    [
        ["4a1f0", "12e34", "120e33", "12345"],
        ["12e34", "120e33"],
        ["250.00", "401.10", "038.9"],
        ["10115", "94107", "94107-1234"],
        ["02139", "10115", "94107"],
        [*map(str, range(10_000, 11_000)), "02139"],
        [*map(str, range(500)), *(f"C{n}" for n in range(20))],
        ["great", "1.10", "TRUE", "so so", "bad"],
        ["18446744073709551615", "7"],
    ],
)
def test_a_column_of_codes_or_words_is_all_text(column, cells):
    assert column(cells) == cells


def test_a_column_of_ids_is_all_text_or_all_numbers(column):
    assert column(["02139", "10115", "8.0"], verbatim=["x"]) == ["02139", "10115", "8"]
    assert column(["10115", "8.0"], verbatim=["x"]) == [10115, 8]


def test_a_slip_or_a_placeholder_leaves_numbers_as_they_are(column):
    assert column([*range(500), "1o", "05"]) == [*range(500), "1o", "05"]
    assert column(["unknown", "unknown", "1.5"]) == ["unknown", "unknown", 1.5]


def test_late_rows_count_towards_a_columns_type(column):
    assert column([""] * 300 + ["1.5", "NA"])[-2:] == [1.5, None]
    assert column(["1,250"] * 300 + ["1,5"])[-2:] == [1.25, 1.5]
    assert column(["1"] * 300 + ["EU", "US", "NA"] * 300)[-1] == "NA"


def test_small_numbers_are_numbers(column):
    assert column([".5", "-.25", "1.5e-120", "1e3"]) == [0.5, -0.25, 1.5e-120, 1000]


def test_a_categorical_feature_keeps_its_spelling(project):
    (project.folder / "e.csv").write_text("version,n\n1.10,1\n1.1,2\n")
    sampling(project, "e.csv", features=["version"], categorical=["version"])
    assert sampled(project, "version") == ["1.1", "1.10"]


def test_a_columns_name_loses_the_guard_against_formulas(tmp_path):
    write_table(tmp_path / "t.csv", [{"@type": "a", "n": 1}])
    assert list(read_records(tmp_path / "t.csv", WantedColumns(["@type"]))) == [{"@type": "a", "n": 1}]


def test_a_last_row_that_lacks_cells_waits_for_the_rest(project):
    path = project.folder / "e.csv"
    path.write_text("amount,note\n100,a\n25")
    assert sampled(sampling(project, "e.csv"), "amount") == [100]
    path.write_text("amount,note\n100,a\n2500,b\n")
    assert sampled(project, "amount") == [100, 2500]


def test_the_last_row_of_a_growing_file_waits_for_its_line_end_or_for_quiet(project):
    path = project.folder / "e.csv"
    path.write_text("n,amount\n1,100\n")
    sampling(project, "e.csv").run()
    path.write_text("n,amount\n1,100\n2,25")
    assert sampled(project, "amount") == [100]
    path.write_text("n,amount\n1,100\n2,2500\n3,7")
    assert sampled(project, "amount") == [100, 2500]
    os.utime(path, (time.time() - 61,) * 2)
    assert sampled(project, "amount") == [7, 100, 2500]


def open_cursor(project, name, tails):
    """A cursor on a file, with its stored tails in a list."""

    def update_tails(extend):
        tails[:] = extend(list(tails))
        return list(tails)

    with sampling(project, name).session() as session:
        config = session.config
    decoder = decoders(config)["events"]
    return Cursor(
        InputFile("events", project.folder / name, decoder, columns(config, config.events), update_tails), system_clock
    )


def test_a_new_file_that_is_being_written_keeps_its_last_row_back(project, monkeypatch):
    path = project.folder / "e.csv"
    path.write_text("n,amount\n1,100\n2,25")
    monkeypatch.setattr(time, "sleep", lambda _: path.write_text("n,amount\n1,100\n2,2500\n"))
    assert len(open_cursor(project, "e.csv", [])) == 1


def stored_tail(originals):
    digests = list(map(xxh3_64_digest, originals))
    return Tail(len(digests), xxh3_64_hexdigest(b"".join(digests)), xxh3_64_hexdigest(b"".join(digests[:-1])), 0)


def test_a_tsv_whose_stray_quotes_were_read_as_quoting_may_still_grow(project):
    path = project.folder / "e.tsv"
    path.write_text('n\ttext\n1\t"a\n2\tb"\n3\t"c"\n4\t"d\n5\te"\n6\tf\n')
    tails = [stored_tail([b'["1","a\\n2\\tb"]', b'["3","c"]'])]
    assert len(open_cursor(project, "e.tsv", tails)) == 5
    path.write_text(path.read_text() + '7\t"g" h\n')
    del tails[:-1]  # the store merges tails that have been read
    assert len(open_cursor(project, "e.tsv", tails)) == 6
    path.write_text(path.read_text().replace("f", "changed"))
    with pytest.raises(InputError, match="no longer the same"):
        open_cursor(project, "e.tsv", tails)


def parquet_records(tmp_path, values, verbatim=(), **options):
    parquet.write_table(pa.table({"x": values}), tmp_path / "t.parquet", **options)
    return [row["x"] for row in read_records(tmp_path / "t.parquet", WantedColumns(verbatim=verbatim))]


FAR_TIMES = pa.array([datetime.fromisoformat("9999-12-31"), datetime.fromisoformat("2024-03-05")], pa.timestamp("us"))


def test_int96_times_reach_the_year_9999(tmp_path):
    found = parquet_records(tmp_path, FAR_TIMES, use_deprecated_int96_timestamps=True)
    assert found == ["9999-12-31T00:00:00", "2024-03-05T00:00:00"]


def test_decimal_ids_keep_every_digit(project):
    ids = ["1234567890123456789", "1234567890123456789.25", "1234567890123456790", "9" * 28]
    table = pa.table({"id": pa.array(map(Decimal, ids), pa.decimal128(38, 9))})
    parquet.write_table(table, project.folder / "e.parquet")
    assert sorted(row["id"] for row in sampling(project, "e.parquet", id="id").run().rows("sample", "s")) == ids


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
    assert parquet_records(tmp_path, values) == expected


def test_the_original_form_of_parquet_rows_is_what_stored_digests_expect(tmp_path):
    table = pa.table({"until": FAR_TIMES, "id": pa.array([Decimal(7), Decimal("0.5")], pa.decimal128(9, 2))})
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert [original for _, original in read_rows(tmp_path / "t.parquet", WantedColumns())] == [
        b'{"until":"1816-03-29T05:56:08.066278","id":7.00}',
        b'{"until":"2024-03-05T00:00:00","id":0.50}',
    ]


def test_pq_is_written_as_parquet(tmp_path):
    write_table(tmp_path / "t.pq", [{"n": 1}])
    assert parquet.read_table(tmp_path / "t.pq").to_pylist() == [{"n": 1}]


@pytest.mark.parametrize("name", ["t.txt", "t.feather", "t.csv.zip", "t.pq.gz"])
def test_an_ending_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="should end in"):
        write_table(tmp_path / name, [{"n": 1}])
    assert not list(tmp_path.iterdir())


def test_a_second_writer_to_one_path_is_refused_and_the_first_is_whole(tmp_path):
    path = tmp_path / "t.jsonl"
    is_halfway = threading.Event()
    may_finish = threading.Event()

    def rows():
        yield from ({"n": n} for n in range(5000))
        is_halfway.set()
        may_finish.wait(20)

    first = threading.Thread(target=write_table, args=[path, rows()])
    first.start()
    is_halfway.wait(20)
    try:
        with pytest.raises(InputError, match="another command is writing it"):
            write_table(path, [{"other": 1}])
    finally:
        may_finish.set()
        first.join()
    assert list(read_records(path, WantedColumns())) == [{"n": n} for n in range(5000)]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv.gz", "t.parquet"])
def test_the_manifest_is_written_before_another_writer_can_start(tmp_path, name):
    path = tmp_path / name
    (tmp_path / f".{name}.partial").write_text("left by a writer that was killed")

    def manifest():
        with pytest.raises(InputError, match="another command is writing it"):
            write_table(path, [{"other": 1}])
        return {"rows": 1}

    write_table(path, [{"n": 1}], manifest)
    assert list(read_records(path, WantedColumns())) == [{"n": 1}]
    written = json.loads((tmp_path / f"{name}.manifest.json").read_text())
    assert written == {"rows": 1, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
