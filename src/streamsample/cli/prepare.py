"""`prepare` and `mix`."""

import json
from argparse import Namespace
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamsample.cli.render import table
from streamsample.cli.tables import read_dataset
from streamsample.core.rows import SPLIT, TRAIN, WEIGHT
from streamsample.core.values import text
from streamsample.dataset.mixing import schedule
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records

if TYPE_CHECKING:
    from streamsample.dataset.steps import Call
    from streamsample.dataset.table import Dataset


def prepare(args: Namespace) -> int:
    from streamsample.dataset.steps import read_steps, run_steps

    calls = read_steps(args.step)
    given = read_dataset(args, [name for call in calls for name in _columns_named(call)])
    data, counts = given, [_counts(given)]
    for data in run_steps(given, calls):
        counts.append(_counts(data))
    data.write(args.out)
    if args.json:
        pairs = zip(calls, pairwise(counts), strict=True)
        steps = [{"step": call.name, "before": before, "after": after} for call, (before, after) in pairs]
        print(json.dumps({"steps": steps, "out": str(args.out)}, indent=2))
    else:
        print(_as_text(["given", *(call.name for call in calls)], counts))
        print(f"\n{len(data):,} rows are in {args.out}")
    return 0


def _columns_named(call: "Call") -> list[str]:
    """So that a file's header may have them in any letter case."""
    from streamsample.dataset.weak_labels import read_rules

    if call.name == "label_by_functions":
        rules = read_rules(Path(str(call.options.get("rules", "functions.toml"))))
        return [own.field for own in rules.values() if own.field]
    return [name for key in ("time", "entity", "column") if isinstance(name := call.options.get(key), str)]


def _counts(data: "Dataset") -> dict[str, Any]:
    """All but `rows` are of the training split."""
    from streamsample.dataset.making import weights_of

    rows = data.frame[data.is_training & data.is_labelled]
    labels, weights, training = rows[data.label].to_numpy(), weights_of(rows), int(data.is_training.sum())
    members = {text(name): labels == name for name in data.classes or ()}
    return {
        "rows": len(data),
        "training": training,
        "unlabelled": training - len(rows),
        "classes": {name: int(own.sum()) for name, own in members.items()},
        "weights": {name: float(weights[own].sum()) for name, own in members.items() if WEIGHT in rows},
    }


def _as_text(steps: list[str], counts: list[dict[str, Any]]) -> str:
    """A column for each step, since there may be many classes."""
    rows = [["", *steps], *([key, *(f"{own[key]:,}" for own in counts)] for key in ("rows", "training", "unlabelled"))]
    for key, title in (("classes", "class"), ("weights", "weight of")):
        for name in dict.fromkeys(name for own in counts for name in own[key]):
            rows.append([f"{title} {name}", *(f"{own[key][name]:,.0f}" if name in own[key] else "" for own in counts)])
    return "\n".join(table(rows))


def mix(args: Namespace) -> int:
    if twice := [path for path, count in Counter(args.files).items() if count > 1]:
        raise InputError(f"{twice[0]} is given twice")
    stems = [Path(path.name.removesuffix(".gz")).stem for path in args.files]
    names = stems if len(set(stems)) == len(stems) else map(str, args.files)
    tasks = dict(zip(names, map(_training_rows, args.files), strict=True))
    options = {name: getattr(args, name) for name in ("epochs", "batch", "power", "weights", "seed")}
    for batch in schedule(tasks, **options):
        print(json.dumps(batch._asdict()))
    return 0


def _training_rows(path: Path) -> list[int]:
    splits = [record.get(SPLIT) for record in read_records(path, WantedColumns(optional=[SPLIT]))]
    is_split = any(splits)
    return [at for at, own in enumerate(splits) if own == TRAIN or not is_split]
