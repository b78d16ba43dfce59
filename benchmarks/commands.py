"""Times every command but `run`, and every route of the HTTP API, on pipelines of several sizes.

python -m benchmarks.commands [--rows N ...] [--features numeric|text|wide|long] [--tasks N] [--table-rows N]
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache, partial
from itertools import islice
from pathlib import Path

import urllib3

from benchmarks.job import SAMPLES, WINDOW_S, cost, numeric, traffic
from support.label_studio import ANN, label_studio
from support.project import DAY, Project, answers
from support.servers import free_port, wait_for

DAYS, LABELLED, REQUESTS = 10, 0.8, 11
RULES = '[functions.first]\nfield = "country"\nlookup = { c0 = true, c1 = false }\n'
TABLE = "table.csv --label label --ignore id time label_time event.id event.ts"
PARSE_EVENTS = "import json\nfor line in open('events.jsonl'): json.loads(line)"
PARSE_TABLE = "import csv\nfor row in csv.DictReader(open('table.csv')): pass"
COMMANDS = {  # in an order in which each finds what it needs
    "--help": "--help",
    "demo": "demo",
    "init": "init events.jsonl --config draft.toml",
    "check": "check",
    "status": "status",
    "sample": "sample strata",
    "queue": "queue t0 --out queue.jsonl",
    "label": "label t0 answers.jsonl",
    "label-studio --once": "label-studio t0 --once",
    "report": "report t0",
    "report --by": "report t0 --by country",
    "explain": "explain e00000000000",
    "dead": "dead",
    **{
        f"export{' --split' * bool(split)}, {kind}": f"export t0 {split} --out rows.{kind}"
        for split in ("--split 70 15 15", "")
        for kind in ("jsonl", "csv", "parquet")
    },
    "audit labels TASK": "audit labels t0",
    "reset": "reset sample weighted",
}
ON_TABLE = {
    "audit labels FILE": f"audit labels {TABLE}",
    "audit functions": f"audit functions {TABLE} --rules rules.toml",
    "audit leakage": f"audit leakage {TABLE}",
    "prepare": f"prepare {TABLE} --step class_weights --out prepared.parquet",
    "mix": "mix table.csv prepared.parquet",
    "simulate": f"simulate {TABLE}",
}
READS = [
    "pipeline",
    "status",
    "activity",
    "tasks/t0/report",
    "tasks/t0/spending",
    "samples/strata",
    "samples/strata/drift",
]


def text(rng, words=30):
    return numeric(rng, 1) | {"text": " ".join(f"w{int(20_000 ** rng.random())}" for _ in range(words))}


FEATURES = {"numeric": numeric, "text": text, "wide": partial(numeric, count=200), "long": partial(text, words=2000)}


def prepare(folder, rows, features, tasks):
    """Each task has about `rows` natural labels, and a queue of a tenth as many picks."""

    def scored(rng):
        return (own := FEATURES[features](rng)) | {"p": round(1 / (1 + 5 ** -own["f0"]), 4)}

    events, labels = traffic(count := round(rows / LABELLED), count / DAYS / DAY, LABELLED, features=scored)
    project = Project(folder)
    project.append("events.jsonl", (record for *_, record in events))
    project.append("labels.jsonl", (record for *_, record in labels))
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "label": "y", "window": f"{WINDOW_S}s"}
    queue = {"budget": f"{max(50, rows // 100)}/day", "round": "6h"}
    task = {"classes": [False, True], "score": "features.p", "feedback": feedback, "queue": queue}
    project.configure(
        events={"path": "events.jsonl", "id": "id", "time": "ts", "features": ["features", "country"]},
        samples=SAMPLES,
        tasks={f"t{number}": task for number in range(tasks)},
    ).run()
    items = project.rows("queue", "t0")[: -3 * REQUESTS]
    project.append(
        "answers.jsonl", ({"id": item["id"], "label": item["event"]["features"]["f0"] > 0} for item in items)
    )
    (folder / "rules.toml").write_text(RULES)
    return project


def timed(action, *args, **options):
    start, result = time.perf_counter(), action(*args, **options)
    return time.perf_counter() - start, result


def python(*arguments):
    """The seconds and peak bytes of a process, less the time that its launcher takes."""
    seconds, used = timed(cost, [sys.executable, *arguments])
    return seconds - launching(), used.peak_bytes


@cache
def launching():
    return min(timed(cost, ["sleep", 0.1])[0] for _ in range(3)) - 0.1


def baseline(code):
    return sorted(python("-c", code) for _ in range(3))[1]


def streamsample(commands):
    return {name: python("-m", "streamsample", *line.split()) for name, line in commands.items()}


def time_pipeline(project):
    found = {"Baseline: Python parsing the events": baseline(PARSE_EVENTS)}
    found |= streamsample({"status, starting the private Redis": "status"})
    with project.session(), label_studio() as studio:  # the session keeps Redis running
        project.configure(label_studio={"url": studio.url, "token": studio.tokens[ANN], "backlog": REQUESTS})
        return found | streamsample(COMMANDS)


def time_table(rows):
    """On the first rows of the export."""
    with Path("rows.csv").open() as whole:
        Path("table.csv").write_text("".join(islice(whole, 1 + rows)))
    return {f"Baseline: Python parsing a table of up to {rows:,} rows": baseline(PARSE_TABLE)} | streamsample(ON_TABLE)


def time_routes(project):
    """Median seconds by route. The baseline is the first, which reads nothing."""
    address, seconds = f"127.0.0.1:{free_port()}", {}

    def call(method, path, **body):
        spent, response = timed(urllib3.request, method, f"http://{address}/{path}", json=body or None, timeout=300)
        assert response.status < 300, response.data
        seconds.setdefault(f"{method} /{path}", []).append(spent)
        return response

    with project.spawn("serve", "--listen", address):
        wait_for(lambda: answers(f"http://{address}/openapi.json"))
        for _ in range(REQUESTS):
            for path in READS:
                call("GET", f"api/{path}")
            item = {"annotator": "a", "id": call("POST", "api/tasks/t0/claim", annotator="a").json()["items"][0]["id"]}
            for verb, body in {"skip": {}, "undo": {}, "answer": {"label": True}, "correct": {"label": False}}.items():
                call("POST", f"api/tasks/t0/{verb}", **item, **body)
            call("POST", "api/tasks/t0/release", annotator="a")
    return {route: (statistics.median(own), None) for route, own in seconds.items()}


def cells(figures):
    """Ratios are to the first figure."""
    first, _ = next(iter(figures.values()))
    return {
        name: [
            f"{1000 * seconds:,.{int(seconds < 0.01)}f}",
            f"{seconds / first:.1f}",
            f"{peak / 1e6:.0f}" if peak else "",
        ]
        for name, (seconds, peak) in figures.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000], help="labelled rows per task")
    parser.add_argument("--features", choices=FEATURES, default="numeric")
    parser.add_argument("--tasks", type=int, default=1)
    parser.add_argument("--table-rows", type=int, default=20_000, help="at most, for the commands that read a file")
    args, heading, columns = parser.parse_args(), [], []
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            project = prepare(Path(folder), rows, args.features, args.tasks)
            columns.append(
                cells(time_pipeline(project)) | cells(time_table(args.table_rows)) | cells(time_routes(project))
            )
        heading += [f"{rows:,} rows, ms", "Ratio", "Peak MB"]
    table = [[name, *(cell for column in columns for cell in column[name])] for name in columns[0]]
    for row in ["Command or route", *heading], ["---"] * (1 + len(heading)), *table:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
