"""Input far past a limit is refused by a process that has little memory and little CPU time to do it with."""

import gzip
import json
import resource
import subprocess
import sys

import pytest

# By filler byte: a gzip stream that expands to 1 GB of it.
GIGABYTE_OF = {filler: gzip.compress(filler * 2**24, 1) * 64 for filler in (b"x", b"[")}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")


def run_capped(project):
    """Runs the pipeline in a process that is limited to 400 MB and 20 seconds of CPU time."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return subprocess.run(project.command("run"), preexec_fn=set_limits, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (GIGABYTE_OF[b"x"], "over the limit of 1,000,000 bytes"),
        (GIGABYTE_OF[b"["], "over the limit of 1,000,000 bytes"),
        (gzip.compress(b'{"a":' * 190_000), "nested more than 64 deep"),
        (gzip.compress(b"[" * 70 + b'"' + b'\\"' * 400_000), "nested more than 64 deep"),
        (gzip.compress(json.dumps({"id": 2, "pad": "x" * 500_000, "items": [0] * 100_000}).encode()), "exploding"),
        (gzip.compress(b'{"id":' + b"9" * 900_000 + b"}"), "broken JSON"),
    ],
    ids=["a 1 GB line", "1 GB of brackets", "deep", "an endless string", "a 50 GB explosion", "a huge number"],
)
def test_a_record_becomes_a_dead_letter(project, record, reason):
    good_line = b'{"id": 1, "items": [1]}\n'
    (project.folder / "e.jsonl.gz").write_bytes(gzip.compress(good_line) + record + gzip.compress(b"\n" + good_line))
    process = run_capped(project.configure(events={"path": "e.jsonl.gz", "explode": "items"}))
    assert process.returncode == 0, process.stderr
    assert reason in project.rows("dead")[0]["reason"]
    assert project.status()["sources"]["events"]["counts"] == {"accepted": 2, "dead": 1}


def test_many_records_that_each_explode_within_the_limit_fit_too(project):
    project.append("e.jsonl", [{"pad": "x" * 10_000, "items": list(range(1000))}] * 100)
    process = run_capped(project.configure(events={"path": "e.jsonl", "explode": "items"}, samples={"s": {"size": 1}}))
    assert process.returncode == 0, process.stderr
    assert project.status()["samples"]["s"] == {"offered": 100_000}


def test_an_endless_csv_line_is_refused(project):
    (project.folder / "e.csv.gz").write_bytes(gzip.compress(b"id,text\n1,") + GIGABYTE_OF[b"x"])
    process = run_capped(project.configure(events={"path": "e.csv.gz"}))
    assert process.returncode == 1
    assert "line 2 is over the limit" in process.stderr
