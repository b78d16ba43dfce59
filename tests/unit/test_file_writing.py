"""Files are written as their names promise, whole or not at all, and by one writer at a time."""

import hashlib
import json
import threading

import pytest
from pyarrow import parquet

from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records
from streamsample.formats.writing import write_table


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


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz", "t.json", "t.CSV", "t.csv.gz", "t.parquet", "t.pq"])
def test_text_that_looks_like_a_formula_survives_every_format(tmp_path, name):
    rows = [{"text": "=1+2", "n": -1}, {"text": "'@home", "n": 2}]
    write_table(tmp_path / name, rows)
    assert list(read_records(tmp_path / name, WantedColumns())) == rows
