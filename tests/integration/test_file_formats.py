"""A pipeline reads files as people really save them."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from support.saved_files import sample_all, sampled_values

CLEAN = "id,ts,amount,note\n007,2024-03-25 10:00,1234.5,hello world\n8,2024-03-05 11:00,0.25,\n"
EXPECTED = [
    ("8", "2024-03-05T11:00:00.000000Z", 0.25, None),
    ("007", "2024-03-25T10:00:00.000000Z", 1234.5, "hello world"),
]


def with_events_file(project, name, content):
    (project.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    events = {"path": name, "id": "id", "time": "ts"}
    return project.configure(events=events, samples={"all": {"size": 9, "weight": "amount"}})


def sampled_rows(project):
    rows = project.run().rows("sample", "all")
    return [(row["id"], row["time"], row["event"]["amount"], row["event"].get("note")) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("id,ts,amount", "ID,Ts,AMOUNT"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Payments, March\n\n" + CLEAN,
        "Payments,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n8,", "\nid,ts,amount,note\n8.0,"),
        CLEAN.replace("2024-03-25", "25/03/2024").replace("2024-03-05", "05/03/2024"),
        CLEAN.replace("2024-03-25", "3/25/24").replace("2024-03-05", "3/5/24"),
        CLEAN.rstrip(),
    ],
)
def test_csv_as_it_is_really_saved(project, content):
    assert sampled_rows(with_events_file(project, "events.csv", content)) == EXPECTED


def test_json_lines_and_parquet_and_gzip_read_alike(new_project, tmp_path):
    rows = [{"id": event_id, "ts": time, "amount": amount, "note": note} for event_id, time, amount, note in EXPECTED]
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    table = pa.table(
        {
            "id": ["8", "007"],
            "ts": pa.array(
                [datetime.fromisoformat(row["ts"]).astimezone(UTC) for row in rows], pa.timestamp("ns", "CET")
            ),
            "amount": [Decimal("0.25"), Decimal("1234.50")],
            "note": pa.array([None, "hello world"]).dictionary_encode(),
        }
    )
    parquet.write_table(table, tmp_path / "table")
    files = {"a.jsonl": lines.encode(), "a.CSV": CLEAN.encode(), "a.parquet": (tmp_path / "table").read_bytes()}
    for name, content in files.items():
        assert sampled_rows(with_events_file(new_project(), name, content)) == EXPECTED
        assert sampled_rows(with_events_file(new_project(), name + ".gz", gzip.compress(content))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CLEAN.replace("ts", "when"), 'it has no column "ts"; its columns: id, when, amount, note'),
        ("a.csv", CLEAN.replace("note", "Amount"), 'the column "amount" twice'),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "id,ts,amount\n1,03/04/2024,1\n", "could have the day or the month first; set time_format"),
        ("a.csv", CLEAN.replace("hello", '"hello'), "quote"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz: Compressed file ended"),
        ("a.json", json.dumps([{"id": 1}], indent=2), "one JSON document"),
        ("a.parquet", CLEAN, "cannot be read as Parquet"),
        ("a.xlsx", CLEAN, "should end in .jsonl, .csv or .parquet"),
    ],
)
def test_an_unreadable_file_names_the_cause(project, name, content, cause):
    assert cause in with_events_file(project, name, content).fails("run")


def test_a_row_with_too_many_cells_is_a_dead_letter(project):
    assert sampled_rows(with_events_file(project, "a.csv", CLEAN + "9,2024-03-05,1,000,oops\n")) == EXPECTED
    assert "line 4 has 5 cells" in project.written("dead")[0]["reason"]


def test_a_csv_column_keeps_its_notation(project):
    (project.folder / "e.csv").write_text('price,shelves,version\n1.250,"3,7",1.10\n2.125,"4,9",1.1\n')
    project.configure(events={"path": "e.csv"}, samples={"s": {"size": 5, "by": "version"}}).run()
    assert [(row["event"]["price"], row["stratum"]) for row in project.rows("sample", "s")] == [
        (1.25, "1.10"),
        (2.125, "1.1"),
    ]


def test_a_categorical_feature_keeps_its_spelling(project):
    (project.folder / "e.csv").write_text("version,n\n1.10,1\n1.1,2\n")
    sample_all(project, "e.csv", features=["version"], categorical=["version"])
    assert sampled_values(project, "version") == ["1.1", "1.10"]


def test_decimal_ids_keep_every_digit(project):
    ids = ["1234567890123456789", "1234567890123456789.25", "1234567890123456790", "9" * 28]
    table = pa.table({"id": pa.array(map(Decimal, ids), pa.decimal128(38, 9))})
    parquet.write_table(table, project.folder / "e.parquet")
    assert sorted(row["id"] for row in sample_all(project, "e.parquet", id="id").run().rows("sample", "s")) == ids
