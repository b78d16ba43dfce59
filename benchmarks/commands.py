"""Times every command but `run`, and every route of the HTTP API, on pipelines of several sizes.

python -m benchmarks.commands [--rows N ...] [--features numeric|text|wide|long] [--tasks N] [--table-rows N]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import urllib3

from benchmarks.job import SAMPLES, WINDOW_S, cost, numeric, traffic
from support.label_studio import OWNER_USER, label_studio
from support.project import DAY, Project, answers
from support.servers import free_port, wait_for

DAYS = 10  # of traffic
LABELLED_SHARE = 0.8
REQUESTS = 11  # to each route
FORMATS = ("jsonl", "csv", "parquet")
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
    **{f"export --split, {kind}": f"export t0 --split 70 15 15 --out rows.{kind}" for kind in FORMATS},
    **{f"export, {kind}": f"export t0 --out rows.{kind}" for kind in FORMATS},
    "audit labels TASK": "audit labels t0",
    "reset": "reset sample weighted",
}
TABLE_COMMANDS = {
    "audit labels FILE": f"audit labels {TABLE}",
    "audit functions": f"audit functions {TABLE} --rules rules.toml",
    "audit leakage": f"audit leakage {TABLE}",
    "prepare": f"prepare {TABLE} --step class_weights --out prepared.parquet",
    "mix": "mix table.csv prepared.parquet",
    "simulate": f"simulate {TABLE}",
}
GET_ROUTES = [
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
    """Runs a pipeline in which each task has about `rows` natural labels, and a queue of a tenth as many picks."""

    def features_with_score(rng):
        values = FEATURES[features](rng)
        return values | {"p": round(1 / (1 + 5 ** -values["f0"]), 4)}

    count = round(rows / LABELLED_SHARE)
    events, labels = traffic(count, count / DAYS / DAY, LABELLED_SHARE, features=features_with_score)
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
    items = project.rows("queue", "t0")[: -3 * REQUESTS]  # the rest stay open, for the routes
    project.append(
        "answers.jsonl", ({"id": item["id"], "label": item["event"]["features"]["f0"] > 0} for item in items)
    )
    (folder / "rules.toml").write_text(RULES)
    return project


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int | None = None


def timed(action, *args, **options):
    """Returns the wall seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = action(*args, **options)
    return time.perf_counter() - start, result


def time_python(*arguments):
    """Returns the Timing of a Python process, less the time that its launcher takes."""
    seconds, process_cost = timed(cost, [sys.executable, *arguments])
    return Timing(seconds - launcher_seconds(), process_cost.peak_bytes)


@cache
def launcher_seconds():
    return min(timed(cost, ["sleep", 0.1])[0] for _ in range(3)) - 0.1


def time_baseline(code):
    """Returns the median Timing of three runs of some Python code."""
    return sorted(time_python("-c", code) for _ in range(3))[1]


def time_commands(commands):
    return {name: time_python("-m", "streamsample", *line.split()) for name, line in commands.items()}


def time_pipeline(project):
    """Times the commands that work on the pipeline."""
    timings = {"Baseline: Python parsing the events": time_baseline(PARSE_EVENTS)}
    timings |= time_commands({"status, starting the private Redis": "status"})
    with project.session(), label_studio() as studio:  # the session keeps Redis running
        project.configure(label_studio={"url": studio.url, "token": studio.tokens[OWNER_USER], "backlog": REQUESTS})
        return timings | time_commands(COMMANDS)


def time_table(rows):
    """Times the commands that work on a file, with the first rows of the export."""
    with Path("rows.csv").open() as export:
        Path("table.csv").write_text("".join(islice(export, 1 + rows)))
    baseline = {f"Baseline: Python parsing a table of up to {rows:,} rows": time_baseline(PARSE_TABLE)}
    return baseline | time_commands(TABLE_COMMANDS)


def time_routes(project):
    """Returns each route's median Timing. The baseline is the first route, which reads nothing."""
    address = f"127.0.0.1:{free_port()}"
    seconds_by_route = defaultdict(list)

    def call(method, path, **body):
        seconds, response = timed(urllib3.request, method, f"http://{address}/{path}", json=body or None, timeout=300)
        assert response.status < 300, response.data
        seconds_by_route[f"{method} /{path}"].append(seconds)
        return response

    with project.spawn("serve", "--listen", address):
        wait_for(lambda: answers(f"http://{address}/openapi.json"))
        for _ in range(REQUESTS):
            for path in GET_ROUTES:
                call("GET", f"api/{path}")
            item = call("POST", "api/tasks/t0/claim", annotator="a").json()["items"][0]
            for verb, body in {"skip": {}, "undo": {}, "answer": {"label": True}, "correct": {"label": False}}.items():
                call("POST", f"api/tasks/t0/{verb}", annotator="a", id=item["id"], **body)
            call("POST", "api/tasks/t0/release", annotator="a")
    return {route: Timing(statistics.median(seconds)) for route, seconds in seconds_by_route.items()}


def cells(timings):
    """Returns, by name, the milliseconds, their ratio to the first timing's, and the peak megabytes."""
    baseline = next(iter(timings.values()))
    rows = {}
    for name, (seconds, peak_bytes) in timings.items():
        decimals = 1 if seconds < 0.01 else 0
        megabytes = f"{peak_bytes / 1e6:.0f}" if peak_bytes else ""
        rows[name] = [f"{1000 * seconds:,.{decimals}f}", f"{seconds / baseline.seconds:.1f}", megabytes]
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000], help="labelled rows per task")
    parser.add_argument("--features", choices=FEATURES, default="numeric")
    parser.add_argument("--tasks", type=int, default=1)
    parser.add_argument("--table-rows", type=int, default=20_000, help="at most, for the commands that read a file")
    args = parser.parse_args()
    heading = ["Command or route"]
    cells_by_name = defaultdict(list)
    for rows in args.rows:
        heading += [f"{rows:,} rows, ms", "Ratio", "Peak MB"]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            project = prepare(Path(folder), rows, args.features, args.tasks)
            for timings in (time_pipeline(project), time_table(args.table_rows), time_routes(project)):
                for name, new_cells in cells(timings).items():
                    cells_by_name[name] += new_cells
    body = [[name, *row] for name, row in cells_by_name.items()]
    for row in [heading, ["---"] * len(heading), *body]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
