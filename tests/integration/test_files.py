"""A pipeline on files gives the same results when they grow, and when they are read again."""

import os
import time

import pytest
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from streamsample.core.partitions import Tail
from streamsample.core.times import system_clock
from streamsample.errors import InputError
from streamsample.services.sources import columns, decoders
from streamsample.transport.files.cursor import FileCursor, InputFile
from support.project import HOUR, T0
from support.saved_files import sample_all, sampled_values
from support.servers import wait_for


def configure_pipeline(project, **sections):
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h", "default": False}
    return project.configure(
        events={"path": "events.jsonl", "time": "ts"},
        samples={"s": {"size": 50, "every": "1d"}, "trace": {"rate": 0.1}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "24/day"}}},
        **sections,
    )


def traffic(start, stop):
    """Returns the events for these minutes, out of time order, and a label for every fifth."""
    events = [{"ts": T0 + 60 * (start + (n * 7) % (stop - start))} for n in range(stop - start)]
    labels = [{"id": start + n, "ts": event["ts"] + 300} for n, event in enumerate(events) if n % 5 == 0]
    return events, labels


def add_traffic(project, start, stop):
    for name, rows in zip(("events.jsonl", "labels.jsonl"), traffic(start, stop), strict=True):
        project.append(name, rows)
    return project


def results(project):
    return [project.rows(*command) for command in (("sample", "s"), ("sample", "trace"), ("export", "t"))]


def test_running_again_changes_nothing(project):
    configure_pipeline(add_traffic(project, 0, 1000)).run()

    def snapshot():
        files = {path: path.read_bytes() for path in project.folder.glob(".streamsample/output/*/*")}
        return files, results(project), project.rows("queue", "t"), project.status() | {"memory": None}

    before = snapshot()
    project.run()
    assert snapshot() == before


def test_a_grown_file_gives_what_the_whole_one_would(new_project):
    grown = configure_pipeline(new_project())
    whole = configure_pipeline(new_project())
    for start in (0, 1000, 2000):
        add_traffic(grown, start, start + 1000).run()
        add_traffic(whole, start, start + 1000)
    assert results(grown) == results(whole.run())
    assert grown.status()["sources"]["events"]["read"] == 3000


def test_a_run_that_is_killed_goes_on_where_it_was_even_if_the_file_grows_meanwhile(new_project):
    killed = configure_pipeline(new_project(), shards=3)
    clean = configure_pipeline(new_project())
    with add_traffic(killed, 0, 40_000).spawn("run"):
        wait_for(lambda: killed.status()["sources"]["events"]["read"])
    assert killed.status()["sources"]["events"]["read"] < 40_000
    add_traffic(killed, 40_000, 41_000).run()
    assert results(killed) == results(add_traffic(add_traffic(clean, 0, 40_000), 40_000, 41_000).run())
    assert killed.status()["tasks"]["t"]["join"]["events"] == clean.status()["tasks"]["t"]["join"]["events"]


def test_an_unfinished_last_line_waits_for_the_rest(project):
    path = project.folder / "events.jsonl"
    path.write_text('{"n": 1}\n{"n": ')
    project.configure(events={"path": path.name}, samples={"s": {"size": 5}}).run()
    path.write_text('{"n": 1}\n{"n": 2}\n')
    assert [row["event"] for row in project.run().rows("sample", "s")] == [{"n": 1}, {"n": 2}]


def test_a_file_that_changed_is_refused(project):
    configure_pipeline(add_traffic(project, 0, 100)).run()
    path = project.folder / "events.jsonl"
    path.write_text(path.read_text().replace(str(T0), str(T0 - HOUR)))
    assert "its first 100 rows have been read, and are no longer the same" in project.fails("run")


def test_a_sample_added_later_starts_from_the_first_row(new_project):
    later = configure_pipeline(add_traffic(new_project(), 0, 500))
    at_once = configure_pipeline(add_traffic(new_project(), 0, 500))
    add_traffic(add_traffic(later.run(), 500, 600).run(), 600, 700)
    add_traffic(add_traffic(at_once, 500, 600), 600, 700)
    for project in (later, at_once):
        project.configure(samples=project.settings["samples"] | {"new": {"size": 30}}).run()
    assert later.rows("sample", "new") == at_once.rows("sample", "new")
    assert later.status()["samples"] == at_once.status()["samples"]
    assert results(later) == results(at_once)


def test_a_sample_that_leaves_the_config_and_comes_back_misses_nothing(project):
    events = {"path": "events.jsonl", "time": "ts"}
    samples = {"all": {"size": 1000}}
    for start, configured_samples in ((300, samples), (200, {}), (100, {}), (0, samples)):
        add_traffic(project, start, start + 100).configure(events=events, samples=configured_samples).run()
    assert len(project.rows("sample", "all")) == 400


def test_a_csv_file_is_still_the_same_after_the_config_changes_or_its_last_row_is_finished(project):
    path = project.folder / "e.csv"
    path.write_text("n,Email\n1,a@example.com\n2,b@ex")
    project.configure(events={"path": "e.csv"}, samples={"s": {"size": 5}}).run()
    path.write_text("n,Email\n1,a@example.com\n2,b@example.com\n3,c@example.com\n")
    project.configure(events={"path": "e.csv", "drop": ["email", "Email"]})
    assert "row 1 (from 0) has changed" in project.ok("run").err
    assert [row["event"] for row in project.rows("sample", "s")] == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_a_last_row_that_lacks_cells_waits_for_the_rest(project):
    path = project.folder / "e.csv"
    path.write_text("amount,note\n100,a\n25")
    assert sampled_values(sample_all(project, "e.csv"), "amount") == [100]
    path.write_text("amount,note\n100,a\n2500,b\n")
    assert sampled_values(project, "amount") == [100, 2500]


def test_the_last_row_of_a_growing_file_waits_for_its_line_end_or_for_quiet(project):
    path = project.folder / "e.csv"
    path.write_text("n,amount\n1,100\n")
    sample_all(project, "e.csv").run()
    path.write_text("n,amount\n1,100\n2,25")
    assert sampled_values(project, "amount") == [100]
    path.write_text("n,amount\n1,100\n2,2500\n3,7")
    assert sampled_values(project, "amount") == [100, 2500]
    os.utime(path, (time.time() - 61,) * 2)
    assert sampled_values(project, "amount") == [7, 100, 2500]


def open_cursor(project, name, tails):
    """Returns a cursor on a file, with its stored tails in a list."""

    def update_tails(extend):
        tails[:] = extend(list(tails))
        return list(tails)

    with sample_all(project, name).session() as session:
        config = session.config
    decoder = decoders(config)["events"]
    file = InputFile("events", project.folder / name, decoder, columns(config, config.events), update_tails)
    return FileCursor(file, system_clock)


def test_a_new_file_that_is_being_written_keeps_its_last_row_back(project, monkeypatch):
    path = project.folder / "e.csv"
    path.write_text("n,amount\n1,100\n2,25")
    monkeypatch.setattr(time, "sleep", lambda _: path.write_text("n,amount\n1,100\n2,2500\n"))
    assert len(open_cursor(project, "e.csv", [])) == 1


def stored_tail(originals):
    """Returns the tail that is stored for rows with these original forms."""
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


def test_output_may_be_a_folder_or_a_file(new_project):
    in_folder = configure_pipeline(add_traffic(new_project(), 0, 200), output={"path": "out"}).run()
    in_file = configure_pipeline(add_traffic(new_project(), 0, 200), output={"path": "out.jsonl"}).run()
    assert (in_folder.folder / "out/labelled.jsonl").read_text() == (in_file.folder / "out.jsonl").read_text() != ""
    assert (in_file.folder / "out.queue.jsonl").exists()


def test_foreign_rows_in_the_output_are_passed_over(project):
    rows = configure_pipeline(add_traffic(project, 0, 100), output={"path": "out.jsonl"}).run().rows("export", "t")
    project.append("out.jsonl", [{"hello": 1}, b"\xff"])
    assert project.rows("export", "t") == rows
