"""Records annotators' answers from a file, for `streamsample label`."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from streamsample.core import times
from streamsample.core.rows import Vote
from streamsample.core.values import Label, Record, canonical_string, for_message
from streamsample.errors import RecordError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_rows import LabelColumn
from streamsample.formats.reading import read_records_or_errors, row_name
from streamsample.labelling.names import name_key
from streamsample.services.flushing import flush
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.session import Session


@dataclass(slots=True)
class Receipt:
    """What became of a file's rows."""

    recorded: int = 0
    already_known: int = 0
    blank: int = 0  # rows without a label
    refused: list[str] = field(default_factory=list)  # a message for each


@dataclass(slots=True)
class _FileAnswer:
    row_number: int
    item_id: str
    vote: Vote


def record_answers(session: Session, task: str, path: Path, overrule: bool = False) -> Receipt:
    """Records a file's answers. With `overrule`, each item's last row replaces other annotators' answers.

    Good rows are recorded even if others are refused, and a file may be given again once it is mended.
    """
    receipt = Receipt()
    answers = _read_answers(path, session.config.tasks[task].classes, receipt, session.clock)
    if overrule:
        last_by_item = {answer.item_id: answer for answer in answers}
        for answer in last_by_item.values():
            answer.vote = replace(answer.vote, action="correct")

    results = AnnotationWriter(session, task).record([(answer.item_id, answer.vote) for answer in answers])
    flush(session)

    for answer, (status, prevailing) in zip(answers, results, strict=True):
        subject = f"{row_name(answer.row_number)}: id = {for_message(answer.item_id)}"
        if status == "no_such_item":
            receipt.refused.append(f"{subject} has never been in the queue of {task}")
        elif prevailing and not overrule:
            author = for_message(prevailing.annotator) if prevailing.annotator else "an unnamed annotator"
            receipt.refused.append(
                f"{subject} already has the label {for_message(prevailing.label)} from {author}; "
                "this answer is kept in its votes, and replaces that one only with --overrule"
            )
        elif status == "recorded":
            receipt.recorded += 1
        else:
            receipt.already_known += 1
    return receipt


def _read_answers(path: Path, classes: list[Label] | None, receipt: Receipt, clock: times.Clock) -> list[_FileAnswer]:
    """Returns each annotator's last answer to each item, in the file's order.

    Rows that are blank or invalid are noted in the receipt.
    """
    verbatim = ["id", "annotator", "label"] if classes else ["id", "annotator"]
    columns = WantedColumns(required=["id", "label"], optional=["annotator"], verbatim=verbatim)
    records = map(_with_lower_case_keys, read_records_or_errors(path, columns))
    now = times.iso(clock())
    latest: dict[tuple[str, str], _FileAnswer] = {}  # by item and annotator
    for row in LabelColumn("label", classes).read(records):
        item_id = canonical_string(row.record.get("id")) or ""
        if row.label is None and not row.error:
            receipt.blank += 1
        elif row.record and not item_id:  # a row that cannot be parsed has an empty record, and an error of its own
            receipt.refused.append(f"{row_name(row.number)}: it has no id")
        elif row.error:
            receipt.refused.append(f"{row_name(row.number)}: {row.error}")
        else:
            annotator = canonical_string(row.record.get("annotator")) or None
            vote = Vote("answer", row.label, annotator, "file", now)
            latest[item_id, name_key(annotator)] = _FileAnswer(row.number, item_id, vote)
    return sorted(latest.values(), key=lambda answer: answer.row_number)


def _with_lower_case_keys(record: Record | RecordError) -> Record | RecordError:
    """Lets JSON Lines and Parquet have their columns in any letter case, as CSV may."""
    if isinstance(record, RecordError):
        return record
    return {key.strip().lower(): value for key, value in record.items()}
