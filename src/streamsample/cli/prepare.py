"""The commands `prepare` and `mix`.

Modules that need the extra `dataset` are imported within the functions, since `mix` works without it.
"""

import json
from argparse import Namespace
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamsample.cli.render import table
from streamsample.cli.tables import read_dataset
from streamsample.core.rows import SPLIT, TRAIN, WEIGHT
from streamsample.core.values import canonical_string
from streamsample.dataset.mixing import schedule
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records

if TYPE_CHECKING:
    from streamsample.dataset.steps import Call
    from streamsample.dataset.table import Dataset


def prepare(args: Namespace) -> int:
    """Puts a table through the steps, writes the result, and prints the row counts before and after each step."""
    from streamsample.dataset.steps import read_steps, run_steps

    calls = read_steps(args.step)
    data = read_dataset(args, named=[name for call in calls for name in _columns_used_by(call)])
    counts = [_row_counts(data)]
    result = data
    for result in run_steps(data, calls):
        counts.append(_row_counts(result))
    result.write(args.out)

    if args.json:
        steps = [
            {"step": call.name, "before": before, "after": after}
            for call, (before, after) in zip(calls, pairwise(counts), strict=True)
        ]
        print(json.dumps({"steps": steps, "out": str(args.out)}, indent=2))
    else:
        print(_counts_as_text(["given", *(call.name for call in calls)], counts))
        print(f"\n{len(result):,} rows are in {args.out}")
    return 0


def _columns_used_by(call: "Call") -> list[str]:
    """Returns the columns that a step's options name, so that a CSV header may have them in any letter case."""
    from streamsample.dataset.weak_labels import read_rules

    if call.name == "label_by_functions":
        rules = read_rules(Path(str(call.options.get("rules", "functions.toml"))))
        return [rule.field for rule in rules.values() if rule.field]
    values = [call.options.get(option) for option in ("time", "entity", "column")]
    return [value for value in values if isinstance(value, str)]


def _row_counts(data: "Dataset") -> dict[str, Any]:
    """Returns the counts that `prepare` prints. All but `rows` are of the training split."""
    from streamsample.dataset.training_split import weights_of

    training_count = int(data.is_training.sum())
    labelled = data.frame[data.is_training & data.is_labelled]
    labels = labelled[data.label].to_numpy()
    weights = weights_of(labelled)
    class_masks = {canonical_string(name): labels == name for name in data.classes or ()}
    return {
        "rows": len(data),
        "training": training_count,
        "unlabelled": training_count - len(labelled),
        "classes": {name: int(mask.sum()) for name, mask in class_masks.items()},
        "weights": {name: float(weights[mask].sum()) for name, mask in class_masks.items() if WEIGHT in labelled},
    }


def _counts_as_text(step_names: list[str], counts_by_step: list[dict[str, Any]]) -> str:
    """Returns a table with a column for each step and a row for each class, since there may be many classes."""
    rows = [["", *step_names]]
    for key in ("rows", "training", "unlabelled"):
        rows.append([key, *(f"{counts[key]:,}" for counts in counts_by_step)])
    for key, title in (("classes", "class"), ("weights", "weight of")):
        totals_by_step = [counts[key] for counts in counts_by_step]
        class_names = dict.fromkeys(name for totals in totals_by_step for name in totals)
        for name in class_names:
            cells = [f"{totals[name]:,.0f}" if name in totals else "" for totals in totals_by_step]
            rows.append([f"{title} {name}", *cells])
    return "\n".join(table(rows))


def mix(args: Namespace) -> int:
    """Prints a training schedule over several tasks' files, as one JSON line per batch."""
    for path, count in Counter(args.files).items():
        if count > 1:
            raise InputError(f"{path} is given twice")
    tasks = dict(zip(_task_names(args.files), map(_training_row_numbers, args.files), strict=True))
    options = {name: getattr(args, name) for name in ("epochs", "batch", "power", "weights", "seed")}
    for batch in schedule(tasks, **options):
        print(json.dumps(batch._asdict()))
    return 0


def _task_names(paths: list[Path]) -> list[str]:
    """Returns the files' names without their endings, or the whole paths if two of those names are the same."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(map(str, paths))


def _training_row_numbers(path: Path) -> list[int]:
    """Returns the numbers of the rows in the training split: all of them, if the file has not been split."""
    splits = [record.get(SPLIT) for record in read_records(path, WantedColumns(optional=[SPLIT]))]
    if not any(splits):
        return list(range(len(splits)))
    return [row_number for row_number, split in enumerate(splits) if split == TRAIN]
