"""The `simulate` command, which compares strategies on a labelled file."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from streamsample.cli.render import table
from streamsample.cli.tables import read_labelled_table

_DEFAULT_PLOT = Path("learning-curves.svg")


def simulate(args: Namespace) -> int:
    """Prints the results and draws the learning curves. With --json, it draws them only if --plot asks."""
    from streamsample.simulation.plot import learning_curves
    from streamsample.simulation.study import Plan, study

    plan = Plan(args.strategy, args.budget, args.delay, args.seeds, args.in_order, args.pool)
    examples = read_labelled_table(args)
    results = study(examples, plan, model=args.model, categorical=args.categorical)
    if args.json:
        print(json.dumps(results, indent=2))
        if args.plot:
            args.plot.write_text(learning_curves(results), "utf-8")
    else:
        print(_as_text(results))
        plot_path = args.plot or _DEFAULT_PLOT
        plot_path.write_text(learning_curves(results), "utf-8")
        print(f"\nThe learning curves are in {plot_path}")
    return 0


def _as_text(results: dict[str, Any]) -> str:
    """Returns a heading, and a table with a row per run and strategy."""
    error_format = ".4g" if "absolute" in results["metric"] else ".2%"
    rows = [["strategy", "labels", "delay", results["metric"], "95% interval", "against random picks"]]
    for run in results["runs"]:
        for strategy, summary in run["strategies"].items():
            error = format(summary["error"], error_format)
            interval = ""
            if summary["low"] is not None:
                interval = f"{summary['low']:{error_format}} to {summary['high']:{error_format}}"
            rows.append([strategy, f"{summary['labels']:,}", str(run["delay"]), error, interval, _saving(summary)])
    heading = f"{results['rows']:,} rows, a quarter of them held out; {results['seeds']} seeds"
    return "\n".join([heading, "", *table(rows)])


def _saving(summary: dict[str, Any]) -> str:
    """Describes how a strategy compares with random picks."""
    saved = summary["saves"]
    if saved is None:
        return ""
    if not summary["is_clear"]:
        return "no clear difference"
    more_than = "more than " if summary["at_least"] else ""
    verdict = f"saves {more_than}{saved:,} labels" if saved >= 0 else f"wastes {-saved:,} labels"
    return f"{verdict}: they need {more_than}{summary['random_labels']:,}"
