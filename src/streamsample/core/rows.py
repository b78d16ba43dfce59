"""The rows that streamsample hands to its users, as docs/rows.md describes them."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from streamsample.core.values import Label

Channel = Literal["labelled", "queue", "samples", "unmatched", "dead", "journal"]

FEEDBACK, ANSWER, FUNCTION = "feedback", "answer", "function"
# The columns of a training set that are never features.
SOURCE, SPLIT, WEIGHT, PHASE = "source", "split", "sample_weight", "training_phase"
BOOKKEEPING = (SOURCE, SPLIT, WEIGHT, PHASE, "label_probability")
TRAIN, VALIDATION, TEST = SPLITS = "train", "validation", "test"
OBSERVED, LATE, DEFAULTED, WITHDRAWN = "observed", "late", "defaulted", "withdrawn"
UNKNOWN = "unknown"  # the window closed empty, and the task has no default; such an event has no row


class Vote(Struct, frozen=True, gc=False, omit_defaults=True):
    """What one annotator did with an item. A correction stands over every other annotator's answer.
    An audit may reopen the item, to have it asked again."""

    action: Literal["answer", "correct", "skip", "undo", "reopen"]
    label: Label | None
    annotator: str | None
    via: str  # "file", "api", "label-studio", "function" or "audit"
    time: str
    beyond_overlap: int = 0  # the queue's `overlap`, if that many others had already answered


class SampleRow(Struct, kw_only=True, gc=False):
    id: str
    time: str
    sample: str
    probability: float | None
    stratum: str | UnsetType | None = UNSET
    window: str | UnsetType = UNSET
    # Samples of a task's rows only:
    task: str | UnsetType = UNSET
    label: Label | UnsetType | None = UNSET
    state: str | UnsetType = UNSET
    revision: int | UnsetType = UNSET
    label_time: str | UnsetType = UNSET
    source: str | UnsetType = UNSET
    annotator: str | UnsetType | None = UNSET
    votes: list[Vote] | UnsetType = UNSET
    history: list[tuple[str, Label | None]] | UnsetType = UNSET
    generation: int | UnsetType = UNSET
    event: Raw


class QueueRow(Struct, kw_only=True, gc=False):
    id: str
    time: str
    task: str
    probability: float | None
    uncertainty: float | None
    confidence: float | None
    guess: Label | None = None
    model_version: str
    reason: Literal["round", "flagged", "audit"]
    window: str
    event: Raw


class LabelledRow(Struct, kw_only=True, gc=False):
    id: str
    time: str
    task: str
    label: Label | None
    state: str
    revision: int
    label_time: str
    source: str
    annotator: str | UnsetType | None = UNSET
    votes: list[Vote] | UnsetType = UNSET
    history: list[tuple[str, Label | None]] | UnsetType = UNSET
    probability: float | None
    generation: int | UnsetType = UNSET  # once a task or sample has been reset: rows of earlier ones are void
    # In an export only:
    sample_weight: float | UnsetType | None = UNSET
    label_probability: float | UnsetType = UNSET
    split: str | UnsetType = UNSET
    event: Raw


class UnmatchedRow(Struct, gc=False):
    id: str
    task: str
    label: Label | None
    label_time: str
    record: Raw


class DeadLetter(Struct, gc=False):
    id: str
    source: str
    partition: int
    offset: int
    arrival: str
    reason: str
    record: Any = None  # as text; a user who mends it may also give an object
    record_base64: bytes | UnsetType = UNSET  # instead, where it is not text


def lines(rows: Iterable[Struct]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def decoded(written: Iterable[bytes], kind: Any) -> Iterator[Any]:
    """Passes over what others have written to the same place."""
    decode, foreign = msgspec.json.Decoder(kind).decode, 0
    for line in written:
        try:
            yield decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            foreign += 1
    if foreign:
        logging.getLogger(__name__).warning("passed over %d records in the output that are not streamsample's", foreign)


def as_dicts(rows: Iterable[Struct]) -> list[dict[str, Any]]:
    return msgspec.json.Decoder(dict).decode_lines(lines(rows))


def _supersedes(row: LabelledRow | SampleRow, other: LabelledRow | SampleRow) -> bool:
    """Which of two rows with one id and source stands, whatever order they were written in."""
    records = (row.time, bytes(row.event)), (other.time, bytes(other.event))
    if records[0] != records[1] and row.source != ANSWER:
        return records[0] < records[1]
    ours, theirs = ((r.revision or 0, r.state == WITHDRAWN, r.probability or 0) for r in (row, other))
    return ours > theirs


Row = TypeVar("Row", LabelledRow, SampleRow)
Key = TypeVar("Key")


def keep_latest(latest: dict[Key, Row], key: Key, row: Row) -> None:
    if key not in latest or _supersedes(row, latest[key]):
        latest[key] = row


def withdrawn(row: Row) -> Row:
    """Takes back a row that has been written."""
    return msgspec.structs.replace(row, state=WITHDRAWN, label=None)


def in_time_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.time, row.id))
