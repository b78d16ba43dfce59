"""How long output files are kept."""

import os
import time

from support.project import DAY, HOUR, T0
from support.small_pipeline import configure


def age_output_files(project, seconds):
    for path in project.folder.glob("out/*"):
        modified = path.stat().st_mtime - seconds
        os.utime(path, (modified, modified))


def deleted_before(project, channel):
    with project.session() as session:
        return session.output.deleted_before(channel)


def test_output_files_are_kept_for_their_retention_and_the_journal_for_ever(project):
    configure(project, output={"path": "out", "retention": "10d"})
    project.append("events.jsonl", [b"broken"])
    old_rows = len(project.run().written("labelled"))

    age_output_files(project, 9 * DAY)
    project.append("events.jsonl", [{"id": "new", "ts": T0 + 9 * HOUR}])
    project.append("labels.jsonl", [{"id": "new", "ts": T0 + 9 * HOUR}])
    new_rows = len(project.run().written("labelled")) - old_rows
    assert new_rows > 0

    age_output_files(project, 2 * DAY)
    assert len(project.run().written("labelled")) == new_rows
    assert len(project.written("dead")) == 1

    age_output_files(project, 400 * DAY)
    assert [path.name for path in project.run().folder.glob("out/*")] == ["journal.jsonl"]


def test_output_files_say_before_when_their_rows_may_have_been_deleted(project):
    configure(project, output={"path": "out", "retention": "10d"}).run()
    assert deleted_before(project, "labelled") is None
    modified = int(time.time()) - 11 * DAY
    os.utime(project.folder / "out/labelled.jsonl", (modified, modified))
    project.run()

    # The fact outlives both the setting and the state in Redis.
    project.configure(output={"path": "out"}).wipe_redis()
    assert deleted_before(project, "labelled") == modified * 10**6 + 1
    assert deleted_before(project, "queue") is None
