"""`simulate`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from streamsample.cli.render import table
from streamsample.cli.tables import note_set_aside
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_table import LabelledTable
from streamsample.formats.reading import read_records


def read_examples(args: Namespace) -> LabelledTable:
    columns = WantedColumns([args.label], [*args.ignore, *args.categorical], args.categorical)
    return LabelledTable.of(
        list(read_records(Path(args.file), columns)), args.label, args.ignore, args.numeric, args.classes
    )


def simulate(args: Namespace) -> int:
    from streamsample.simulation.plot import learning_curves
    from streamsample.simulation.study import Plan, study

    plan = Plan(args.strategy, args.budget, args.delay, args.seeds, args.in_order, args.pool)
    note_set_aside((examples := read_examples(args)).set_aside)
    found = study(examples, plan, model=args.model, categorical=args.categorical)
    print(json.dumps(found, indent=2) if args.json else _as_text(found))
    if plot := args.plot or (None if args.json else Path("learning-curves.svg")):
        plot.write_text(learning_curves(found), "utf-8")
        if not args.json:
            print(f"\nThe learning curves are in {plot}")
    return 0


def _as_text(found: dict[str, Any]) -> str:
    style = ".4g" if "absolute" in found["metric"] else ".2%"
    rows = [["strategy", "labels", "delay", found["metric"], "95% interval", "against random picks"]]
    for run in found["runs"]:
        for name, own in run["strategies"].items():
            interval = "" if own["low"] is None else f"{own['low']:{style}} to {own['high']:{style}}"
            rows.append(
                [name, f"{own['labels']:,}", str(run["delay"]), f"{own['error']:{style}}", interval, _saving(own)]
            )
    return "\n".join([f"{found['rows']:,} rows, a quarter of them held out; {found['seeds']} seeds", "", *table(rows)])


def _saving(own: dict[str, Any]) -> str:
    if own["saves"] is None:
        return ""
    if not own["is_clear"]:
        return "no clear difference"
    more = "more than " if own["at_least"] else ""
    verdict = f"saves {more}{own['saves']:,} labels" if own["saves"] >= 0 else f"wastes {-own['saves']:,} labels"
    return f"{verdict}: they need {more}{own['random_labels']:,}"
