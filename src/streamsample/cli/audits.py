"""The commands `audit labels` and `audit functions`.

Each imports what it needs when it runs: the audit of a file needs the extra `dataset`, and that of a task does not.
"""

import json
from argparse import Namespace
from typing import Any

from streamsample.cli.render import table
from streamsample.cli.tables import read_dataset
from streamsample.core.values import canonical_string
from streamsample.errors import InputError

_SUSPECTS_SHOWN = 20


def labels(args: Namespace) -> int:
    """Prints the labels that are likely wrong: of a file if `--label` is given, and else of a task of the pipeline."""
    if args.label:
        audit = _audit_file(args)
        id_heading = "row (from 0)"
    else:
        audit = _audit_task(args)
        id_heading = "id"
    print(json.dumps(audit) if args.json else _label_audit_as_text(audit, id_heading))
    return 0


def _audit_file(args: Namespace) -> dict[str, Any]:
    if args.requeue:
        raise InputError("--requeue is for a task of the pipeline, not a file")

    from streamsample.dataset.label_audit import audit_labels

    return audit_labels(read_dataset(args))


def _audit_task(args: Namespace) -> dict[str, Any]:
    """Audits a task's exported rows. With `--requeue`, the likeliest suspects go back into its queue."""
    from streamsample.cli.commands import verified
    from streamsample.services.export.task_audit import audit_rows
    from streamsample.services.export.training_set import Export
    from streamsample.services.queue.annotations import AnnotationWriter

    if not args.config.exists():
        raise InputError(f"a file needs --label COLUMN, and a task needs {args.config}")
    task = args.file  # the one positional argument names a file or a task
    with verified(args) as session, Export(session, task) as rows:
        audit = audit_rows(session.config, task, rows)
        if args.requeue:
            ranks = {suspect_id: rank for rank, suspect_id in enumerate(audit["suspects"])}
            suspects = sorted((row for row in rows if row.id in ranks), key=lambda row: ranks[row.id])
            audit["requeued"] = AnnotationWriter(session, task).ask_again(suspects, args.requeue)
    return audit


def _label_audit_as_text(audit: dict[str, Any], id_heading: str) -> str:
    source_rows = [
        [source, f"{figures['rows']:,}", f"{figures['noise_rate']:.1%}"]
        for source, figures in audit["sources"].items()
        if figures["noise_rate"] is not None
    ]
    suspect_rows = [
        [
            str(suspect),
            f"{canonical_string(detail['label'])}",
            f"{canonical_string(detail['likelier'])}",
            f"{detail['self_confidence']:.3f}",
        ]
        for suspect, detail in zip(audit["suspects"][:_SUSPECTS_SHOWN], audit["details"], strict=False)
    ]
    lines = [_verdict(audit)]
    if len(source_rows) > 1:
        lines += ["", *table([["source", "labels", "wrong"], *source_rows])]
    if suspect_rows:
        lines += ["", *table([[id_heading, "label", "likelier", "belief in the label"], *suspect_rows])]
    if len(audit["suspects"]) > len(suspect_rows):
        lines.append("  --json lists them all")
    if "requeued" in audit:
        lines += ["", f"{audit['requeued']:,} are back in the queue"]
    return "\n".join(lines)


def _verdict(audit: dict[str, Any]) -> str:
    """Returns one sentence on how many of the labels look wrong."""
    low, high = audit["noise_range"]
    all_labels = f"{audit['rows']:,} labels"
    if audit["suspects"]:
        rate = f"About {audit['noise_rate']:.1%} of {all_labels} look wrong ({low:.1%} to {high:.1%})"
        return f"{rate}; suspects: {len(audit['suspects']):,}"
    if audit["noise_rate"] is None:
        reason = "the model is too unsure to tell a wrong label from a hard case"
        return f"Cannot tell: {reason}. None of {all_labels} stands out, but up to {high:.1%} could be wrong"
    return f"None of {all_labels} looks wrong; at most {high:.1%} are"


def functions(args: Namespace) -> int:
    """Prints the coverage, conflicts and accuracy of each labelling function on a file."""
    from streamsample.dataset.weak_labels import audit_functions, read_rules

    rule_fields = [rule.field for rule in read_rules(args.rules).values() if rule.field]
    audit = audit_functions(read_dataset(args, named=rule_fields), args.rules)
    print(json.dumps(audit) if args.json else _function_audit_as_text(audit))
    return 0


def _function_audit_as_text(audit: dict[str, Any]) -> str:
    rows = [["function", "coverage", "conflicts", "right"]]
    figures_by_name = audit["functions"] | {"(together)": audit["consensus"]}
    for name, figures in figures_by_name.items():
        accuracy = f"{figures['accuracy']:.1%} of {figures['known']:,}" if figures["known"] else ""
        rows.append([name, f"{figures['coverage']:.1%}", f"{figures['conflicts']:.1%}", accuracy])
    return "\n".join(table(rows))
