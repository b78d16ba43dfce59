"""Takes people's answers from a file."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from streamsample.errors import RecordError
from streamsample.labelling.journal import Answer, JournalEntry, Vote
from streamsample.pipeline.results import flush, open_desk, written
from streamsample.pipeline.session import Session
from streamsample.records import times
from streamsample.records.labels import LabelReader
from streamsample.records.parsing import parse
from streamsample.records.rows import QueueRow, decoded, lines
from streamsample.records.values import is_blank, shown, text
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
    desk, receipt = open_desk(session, task), Receipt()
    votes = _read_votes(path, session.config.tasks[task].classes, receipt)
    ids = {item_id for item_id, _ in votes}
    known = {item_id: Answer(item_id, item, []) for item_id, item in desk.queue.items(ids).items()}
    known |= desk.queue.answers(ids)
    if expired := ids - known.keys():
        known |= _from_output(session, task, expired)
    entries = []
    for (item_id, _), (number, vote) in votes.items():
        if item_id not in known:
            receipt.refused.append(f"row {number}: id = {shown(item_id)} has never been in the queue of {task}")
        elif known[item_id].is_news(vote):
            known[item_id] = Answer(item_id, known[item_id].item, [*known[item_id].votes, vote])
            entries.append(known[item_id])
        else:
            receipt.already_known += 1
    if entries:
        session.output.write("journal", lines(entries))
        desk.follow_journal()
        flush(session)
    receipt.recorded = len(entries)
    return receipt


def _read_votes(
    path: Path, classes: list[bool | int | float | str] | None, receipt: Receipt
) -> dict[tuple[str, str | None], tuple[int, Vote]]:
    """By item and annotator: the last answer in the file, and its row's number."""
    read, now, votes = LabelReader(classes), times.now(), {}
    verbatim = ["id", "annotator", *(["label"] if classes else [])]
    for number, (row, _) in enumerate(read_rows(path, Columns(["id", "label"], ["annotator"], verbatim)), 1):
        try:
            record = {key.strip().lower(): value for key, value in parse(row)[0].items()}
            if is_blank(record.get("label")):
                receipt.blank += 1
                continue
            if not (item_id := text(record.get("id"))):
                raise RecordError("it has no id")
            try:
                label = read(record["label"])
            except RecordError as error:
                raise RecordError(f"label = {shown(record['label'])} {error}") from None
        except RecordError as error:
            receipt.refused.append(f"row {number}: {error}")
        else:
            annotator = text(record.get("annotator")) or None
            votes[item_id, annotator] = number, Vote(label, annotator, now)
    return votes


def _from_output(session: Session, task: str, ids: Collection[str]) -> dict[str, Answer]:
    """Items that have expired from Redis. An answer has been paid for, however late it is."""
    items = decoded(written(session, "queue"), QueueRow)
    found = {item.id: Answer(item.id, item, []) for item in items if item.task == task and item.id in ids}
    for entry in decoded(session.output.read("journal"), JournalEntry):
        if isinstance(entry, Answer) and entry.item.task == task and entry.id in ids:
            found[entry.id] = entry
    return found
