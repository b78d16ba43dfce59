"""`audit leakage`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from streamsample.cli.render import table
from streamsample.cli.running import guarded
from streamsample.cli.tables import read_dataset
from streamsample.config.base import imported
from streamsample.errors import InputError

if TYPE_CHECKING:
    from streamsample.dataset.leakage import Audit

_LEAK = -1


def leakage(args: Namespace) -> int:
    """Any failure ends with 2, since 1 means a leak."""
    code = guarded(lambda: _report(args))
    return {_LEAK: 1, 1: 2}.get(code, code)


def _report(args: Namespace) -> int:
    from streamsample.dataset.leakage import audit_leakage  # here, so that a missing extra is a failure too

    try:
        with redirect_stdout(sys.stderr):  # the user's function may print
            train = imported("--train", args.train, Path.cwd()) if args.train else None
            data = read_dataset(
                args, named=[name for name in (args.time, args.entity, args.first_known) if name], uses_all=True
            )
            audit = audit_leakage(data, args.time, args.window, args.entity, args.first_known, train)
    except SystemExit as error:
        raise InputError(f"{args.train} called exit({error.code!r})") from None
    if args.json:
        print(json.dumps(audit.as_dict(), indent=2))
    else:
        model = args.train or "a built-in model; give --train to test your own preparation"
        print(f"{len(data):,} rows, {audit.split}; the reruns use {model}\n")
        print(*table(list(_rows(audit))), f"\nverdict: {audit.verdict}", sep="\n")
    return _LEAK if audit.verdict == "leak" else 0


def _rows(audit: "Audit") -> Iterator[list[str]]:
    for check in audit.checks:
        yield [check.name, check.result, check.found]
        if rows := sorted({row for leak in check.leaks for row in leak.rows})[:10]:
            yield ["", "", f"rows (from 0): {', '.join(map(str, rows))}"]
        if check.advice:
            yield ["", "", f"to do: {check.advice}"]
