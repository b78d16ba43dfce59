"""Takes people's answers from a file."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from streamsample.core import times
from streamsample.core.labels import LabelReader, spelling
from streamsample.core.rows import Vote
from streamsample.core.values import is_blank, shown, text
from streamsample.decoding.parsing import parse
from streamsample.errors import RecordError
from streamsample.formats.csv_formulas import unescaped_cells
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_table import no_label_words, row_name
from streamsample.formats.reading import read_rows
from streamsample.labelling.names import name_key
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.results import flush
from streamsample.services.session import Session


@dataclass(slots=True)
class Receipt:
    recorded: int = 0
    already_known: int = 0
    blank: int = 0
    refused: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Row:
    number: int
    item_id: str
    vote: Vote


def take_answers(session: Session, task: str, path: Path, overrule: bool = False) -> Receipt:
    """Records a file's answers. With `overrule`, each item's last row replaces other annotators' answers.

    Good rows are recorded even if others are refused, and a file may be given again once it is mended.
    """
    receipt = Receipt()
    rows = _read_votes(path, session.config.tasks[task].classes, receipt, session.clock)
    if overrule:
        for row in {row.item_id: row for row in rows}.values():
            row.vote = replace(row.vote, action="correct")
    results = AnnotationWriter(session, task).record([(row.item_id, row.vote) for row in rows])
    flush(session)
    for row, (status, prevailing) in zip(rows, results, strict=True):
        subject = f"{row_name(row.number)}: id = {shown(row.item_id)}"
        if status == "no_such_item":
            receipt.refused.append(f"{subject} has never been in the queue of {task}")
        elif prevailing and not overrule:
            author = shown(prevailing.annotator) if prevailing.annotator else "an unnamed annotator"
            receipt.refused.append(
                f"{subject} already has the label {shown(prevailing.label)} from {author}; "
                "this answer is kept in its votes, and replaces that one only with --overrule"
            )
        elif status == "recorded":
            receipt.recorded += 1
        else:
            receipt.already_known += 1
    return receipt


def _read_votes(
    path: Path, classes: list[bool | int | float | str] | None, receipt: Receipt, clock: times.Clock
) -> list[_Row]:
    """Returns each annotator's last answer to each item, in the file's order."""
    read = LabelReader(classes)
    words = no_label_words(classes)
    now = times.iso(clock())
    rows: dict[tuple[str, str], _Row] = {}
    verbatim = ["id", "annotator", *(["label"] if classes else [])]
    for number, (row, _) in enumerate(read_rows(path, WantedColumns(["id", "label"], ["annotator"], verbatim))):
        try:
            record = {key.strip().lower(): value for key, value in unescaped_cells(path, parse(row)[0]).items()}
            if is_blank(record.get("label")) or spelling(record["label"]) in words:
                receipt.blank += 1
                continue
            if not (item_id := text(record.get("id"))):
                raise RecordError("it has no id")
            try:
                label = read(record["label"])
            except RecordError as error:
                raise RecordError(f"label = {shown(record['label'])} {error}") from None
        except RecordError as error:
            receipt.refused.append(f"{row_name(number)}: {error}")
        else:
            annotator = text(record.get("annotator")) or None
            rows[item_id, name_key(annotator)] = _Row(number, item_id, Vote("answer", label, annotator, "file", now))
    return sorted(rows.values(), key=lambda row: row.number)
