"""Takes people's answers from a file."""

from dataclasses import dataclass, field
from pathlib import Path

from streamsample.errors import RecordError
from streamsample.pipeline.clerk import Clerk
from streamsample.pipeline.results import flush
from streamsample.pipeline.session import Session
from streamsample.records import times
from streamsample.records.examples import no_label_words, row_name
from streamsample.records.labels import LabelReader, spelling
from streamsample.records.parsing import parse
from streamsample.records.rows import Vote
from streamsample.records.values import is_blank, shown, text
from streamsample.transport.files.csv_cells import unescaped_cells
from streamsample.transport.files.csv_rows import Columns
from streamsample.transport.files.tables import read_rows


@dataclass(slots=True)
class Receipt:
    recorded: int = 0
    already_known: int = 0
    blank: int = 0
    refused: list[str] = field(default_factory=list)


def take_answers(session: Session, task: str, path: Path) -> Receipt:
    """Good rows are recorded even if others are refused, and a file may be given again once it is mended."""
    clerk, receipt = Clerk(session, task), Receipt()
    votes = _read_votes(path, session.config.tasks[task].classes, receipt)
    fates = clerk.record([(item_id, vote) for (item_id, _), (_, vote) in votes.items()])
    flush(session)
    receipt.recorded, receipt.already_known = fates.count("recorded"), fates.count("already_known")
    for ((item_id, _), (number, _)), fate in zip(votes.items(), fates, strict=True):
        if fate == "no_such_item":
            receipt.refused.append(f"{row_name(number)}: id = {shown(item_id)} has never been in the queue of {task}")
    return receipt


def _read_votes(
    path: Path, classes: list[bool | int | float | str] | None, receipt: Receipt
) -> dict[tuple[str, str | None], tuple[int, Vote]]:
    """By item and annotator: the last answer in the file, and its row's number."""
    read, words, now, votes = LabelReader(classes), no_label_words(classes), times.iso(times.now()), {}
    verbatim = ["id", "annotator", *(["label"] if classes else [])]
    for number, (row, _) in enumerate(read_rows(path, Columns(["id", "label"], ["annotator"], verbatim))):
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
            votes[item_id, annotator] = number, Vote("answer", label, annotator, "file", now)
    return votes
