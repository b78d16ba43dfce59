"""`audit labels` and `audit functions`."""

import json
from argparse import Namespace
from typing import Any

from streamsample.cli.render import table
from streamsample.cli.tables import read_dataset
from streamsample.core.values import text
from streamsample.errors import InputError

_SUSPECTS_SHOWN = 20


def labels(args: Namespace) -> int:
    if args.label and args.requeue:
        raise InputError("--requeue is for a task of the pipeline, not a file")
    if args.label:
        from streamsample.dataset.label_audit import audit_labels

        found = audit_labels(read_dataset(args))
    else:
        found = _of_task(args)
    print(json.dumps(found) if args.json else _labels_as_text(found, "row (from 0)" if args.label else "id"))
    return 0


def _of_task(args: Namespace) -> dict[str, Any]:
    from streamsample.cli.commands import verified
    from streamsample.services.export.task_audit import audit_rows
    from streamsample.services.export.training_set import Export
    from streamsample.services.queue.annotations import AnnotationWriter

    if not args.config.exists():
        raise InputError(f"a file needs --label COLUMN, and a task needs {args.config}")
    with verified(args) as session, Export(session, args.file) as rows:
        found = audit_rows(session.config, args.file, rows)
        if args.requeue:
            ranks = {suspect: rank for rank, suspect in enumerate(found["suspects"])}
            suspects = sorted((row for row in rows if row.id in ranks), key=lambda row: ranks[row.id])
            found["requeued"] = AnnotationWriter(session, args.file).ask_again(suspects, args.requeue)
    return found


def _labels_as_text(found: dict[str, Any], name: str) -> str:
    sources = [
        [source, f"{own['rows']:,}", f"{own['noise_rate']:.1%}"]
        for source, own in found["sources"].items()
        if own["noise_rate"] is not None
    ]
    suspects = [
        [str(row), f"{text(own['label'])}", f"{text(own['likelier'])}", f"{own['self_confidence']:.3f}"]
        for row, own in zip(found["suspects"][:_SUSPECTS_SHOWN], found["details"], strict=False)
    ]
    lines = [_verdict(found)]
    lines += ["", *table([["source", "labels", "wrong"], *sources])] if len(sources) > 1 else []
    lines += ["", *table([[name, "label", "likelier", "belief in the label"], *suspects])] if suspects else []
    lines += ["  --json lists them all"] if len(found["suspects"]) > len(suspects) else []
    return "\n".join(lines + ([f"\n{found['requeued']:,} are back in the queue"] if "requeued" in found else []))


def _verdict(found: dict[str, Any]) -> str:
    (low, high), labels = found["noise_range"], f"{found['rows']:,} labels"
    if found["suspects"]:
        rate = f"About {found['noise_rate']:.1%} of {labels} look wrong ({low:.1%} to {high:.1%})"
        return f"{rate}; suspects: {len(found['suspects']):,}"
    if found["noise_rate"] is None:
        reason = "the model is too unsure to tell a wrong label from a hard case"
        return f"Cannot tell: {reason}. None of {labels} stands out, but up to {high:.1%} could be wrong"
    return f"None of {labels} looks wrong; at most {high:.1%} are"


def functions(args: Namespace) -> int:
    from streamsample.dataset.weak_labels import audit_functions, read_rules

    named = [own.field for own in read_rules(args.rules).values() if own.field]
    found = audit_functions(read_dataset(args, named), args.rules)
    rows = [
        [
            name,
            f"{own['coverage']:.1%}",
            f"{own['conflicts']:.1%}",
            f"{own['accuracy']:.1%} of {own['known']:,}" if own["known"] else "",
        ]
        for name, own in (found["functions"] | {"(together)": found["consensus"]}).items()
    ]
    print(json.dumps(found) if args.json else "\n".join(table([["function", "coverage", "conflicts", "right"], *rows])))
    return 0
