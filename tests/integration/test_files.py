"""Files as people save them, as they grow, and as they are read again."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from streamsample.config.sources import Outputs
from streamsample.core.times import system_clock
from streamsample.errors import InputError
from streamsample.transport.files.output import FileOutput
from support.project import HOUR, T0
from support.servers import wait_for

CLEAN = "id,ts,amount,note\n007,2024-03-25 10:00,1234.5,hello world\n8,2024-03-05 11:00,0.25,\n"
EXPECTED = [
    ("8", "2024-03-05T11:00:00.000000Z", 0.25, None),
    ("007", "2024-03-25T10:00:00.000000Z", 1234.5, "hello world"),
]


def read(project, name, content):
    (project.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    events = {"path": name, "id": "id", "time": "ts"}
    return project.configure(events=events, samples={"all": {"size": 9, "weight": "amount"}})


def essentials(project):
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
    assert essentials(read(project, "events.csv", content)) == EXPECTED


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
        assert essentials(read(new_project(), name, content)) == EXPECTED
        assert essentials(read(new_project(), name + ".gz", gzip.compress(content))) == EXPECTED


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
    assert cause in read(project, name, content).fails("run")


def test_a_row_with_too_many_cells_is_a_dead_letter(project):
    assert essentials(read(project, "a.csv", CLEAN + "9,2024-03-05,1,000,oops\n")) == EXPECTED
    assert "line 4 has 5 cells" in project.written("dead")[0]["reason"]


def job(project, **more):
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h", "default": False}
    return project.configure(
        events={"path": "events.jsonl", "time": "ts"},
        samples={"s": {"size": 50, "every": "1d"}, "trace": {"rate": 0.1}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "24/day"}}},
        **more,
    )


def traffic(start, stop):
    """Each stretch is out of order in itself."""
    events = [{"ts": T0 + 60 * (start + (n * 7) % (stop - start))} for n in range(stop - start)]
    return events, [{"id": start + n, "ts": event["ts"] + 300} for n, event in enumerate(events) if n % 5 == 0]


def add(project, start, stop):
    for name, rows in zip(("events.jsonl", "labels.jsonl"), traffic(start, stop), strict=True):
        project.append(name, rows)
    return project


def everything(project):
    return [project.rows(*command) for command in (("sample", "s"), ("sample", "trace"), ("export", "t"))]


def test_running_again_changes_nothing(project):
    job(add(project, 0, 1000)).run()

    def snapshot():
        files = {path: path.read_bytes() for path in project.folder.glob(".streamsample/output/*/*")}
        return files, everything(project), project.rows("queue", "t"), project.status() | {"memory": None}

    before = snapshot()
    project.run()
    assert snapshot() == before


def test_a_grown_file_gives_what_the_whole_one_would(new_project):
    grown, whole = job(new_project()), job(new_project())
    for start in (0, 1000, 2000):
        add(grown, start, start + 1000).run()
        add(whole, start, start + 1000)
    assert everything(grown) == everything(whole.run())
    assert grown.status()["sources"]["events"]["read"] == 3000


def test_a_run_that_is_killed_goes_on_where_it_was_even_if_the_file_grows_meanwhile(new_project):
    killed, clean = job(new_project(), shards=3), job(new_project())
    with add(killed, 0, 40_000).spawn("run"):
        wait_for(lambda: killed.status()["sources"]["events"]["read"])
    assert killed.status()["sources"]["events"]["read"] < 40_000
    add(killed, 40_000, 41_000).run()
    assert everything(killed) == everything(add(add(clean, 0, 40_000), 40_000, 41_000).run())
    assert killed.status()["tasks"]["t"]["join"]["events"] == clean.status()["tasks"]["t"]["join"]["events"]


def test_an_unfinished_last_line_waits_for_the_rest(project):
    path = project.folder / "events.jsonl"
    path.write_text('{"n": 1}\n{"n": ')
    project.configure(events={"path": path.name}, samples={"s": {"size": 5}}).run()
    path.write_text('{"n": 1}\n{"n": 2}\n')
    assert [row["event"] for row in project.run().rows("sample", "s")] == [{"n": 1}, {"n": 2}]


def test_a_file_that_changed_is_refused(project):
    job(add(project, 0, 100)).run()
    path = project.folder / "events.jsonl"
    path.write_text(path.read_text().replace(str(T0), str(T0 - HOUR)))
    assert "its first 100 rows have been read, and are no longer the same" in project.fails("run")


def test_a_sample_added_later_starts_from_the_first_row(new_project):
    later, at_once = (job(add(new_project(), 0, 500)) for _ in range(2))
    add(add(later.run(), 500, 600).run(), 600, 700)
    add(add(at_once, 500, 600), 600, 700)
    for project in (later, at_once):
        project.configure(samples=project.settings["samples"] | {"new": {"size": 30}}).run()
    assert later.rows("sample", "new") == at_once.rows("sample", "new")
    assert later.status()["samples"] == at_once.status()["samples"]
    assert everything(later) == everything(at_once)


def test_output_may_be_a_folder_or_a_file(new_project):
    in_folder = job(add(new_project(), 0, 200), output={"path": "out"}).run()
    in_file = job(add(new_project(), 0, 200), output={"path": "out.jsonl"}).run()
    assert (in_folder.folder / "out/labelled.jsonl").read_text() == (in_file.folder / "out.jsonl").read_text() != ""
    assert (in_file.folder / "out.queue.jsonl").exists()


def test_a_write_cut_short_by_a_crash_is_dropped(tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(b'{"n":1}\n{"n":')
    output = FileOutput(tmp_path, Outputs(), system_clock)
    assert output.journal_after(0) == ([b'{"n":1}\n'], 8, False)
    output.write("journal", b'{"n":2}\n')
    assert list(output.read("journal")) == [b'{"n":1}\n', b'{"n":2}\n']
    with pytest.raises(InputError, match="restore it"):
        output.journal_after(99)


def test_a_sample_that_leaves_the_config_and_comes_back_misses_nothing(project):
    events, samples = {"path": "events.jsonl", "time": "ts"}, {"all": {"size": 1000}}
    for start, own in ((300, samples), (200, {}), (100, {}), (0, samples)):
        add(project, start, start + 100).configure(events=events, samples=own).run()
    assert len(project.rows("sample", "all")) == 400


def test_a_csv_column_keeps_its_own_notation(project):
    (project.folder / "e.csv").write_text('price,shelves,version\n1.250,"3,7",1.10\n2.125,"4,9",1.1\n')
    project.configure(events={"path": "e.csv"}, samples={"s": {"size": 5, "by": "version"}}).run()
    assert [(r["event"]["price"], r["stratum"]) for r in project.rows("sample", "s")] == [
        (1.25, "1.10"),
        (2.125, "1.1"),
    ]


def test_a_csv_file_is_still_the_same_after_the_config_changes_or_its_last_row_is_finished(project):
    path = project.folder / "e.csv"
    path.write_text("n,Email\n1,a@example.com\n2,b@ex")
    project.configure(events={"path": "e.csv"}, samples={"s": {"size": 5}}).run()
    path.write_text("n,Email\n1,a@example.com\n2,b@example.com\n3,c@example.com\n")
    assert (
        "row 1 (from 0) has changed"
        in project.configure(events={"path": "e.csv", "drop": ["email", "Email"]}).ok("run").err
    )
    assert [row["event"] for row in project.rows("sample", "s")] == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_foreign_rows_in_the_output_are_passed_over(project):
    rows = job(add(project, 0, 100), output={"path": "out.jsonl"}).run().rows("export", "t")
    project.append("out.jsonl", [{"hello": 1}, b"\xff"])
    assert project.rows("export", "t") == rows
