"""The rows that streamsample hands to its users, as docs/reference/output.md describes them."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from streamsample.core.values import Label

# The parts of the output. Each is a topic or a set of files.
Channel = Literal["labelled", "queue", "samples", "unmatched", "dead", "journal"]

# Where a label came from.
FEEDBACK = "feedback"
ANSWER = "answer"
FUNCTION = "function"

# The columns of a training set that are never features.
SOURCE = "source"
SPLIT = "split"
WEIGHT = "sample_weight"
PHASE = "training_phase"
NON_FEATURE_COLUMNS = (SOURCE, SPLIT, WEIGHT, PHASE, "label_probability")

# The values of the split column.
TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
SPLITS = (TRAIN, VALIDATION, TEST)

# The states of a labelled event.
OBSERVED = "observed"  # its label came within the window
LATE = "late"  # its label came after the window
DEFAULTED = "defaulted"  # the window closed without a label, so it has the task's default
WITHDRAWN = "withdrawn"  # an earlier row for it no longer holds
UNKNOWN = "unknown"  # the window closed without a label, and the task has no default; such an event has no row


class Vote(Struct, frozen=True, gc=False, omit_defaults=True):
    """What one annotator did with a queue item.

    A correction overrides every other annotator's answer. An audit may reopen the item, so that it is asked again.
    """

    action: Literal["answer", "correct", "skip", "undo", "reopen"]
    label: Label | None
    annotator: str | None
    via: str  # "file", "api", "label-studio", "function" or "audit"
    time: str
    beyond_overlap: int = 0  # the queue's `overlap`, if that many others had already answered


class SampleRow(Struct, kw_only=True, gc=False):
    """An event in a sample, with the probability that it had of being included."""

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
    """An event that was picked for labelling, with what the model made of it at the time."""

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
    """An event with its label. When the label changes, a new row with a higher `revision` replaces this one."""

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
    """A label for which the join found no event."""

    id: str
    task: str
    label: Label | None
    label_time: str
    record: Raw


class DeadLetter(Struct, gc=False):
    """A record that could not be used, with the reason."""

    id: str
    source: str
    partition: int
    offset: int
    arrival: str
    reason: str
    record: Any = None  # as text; a user who mends it may also give an object
    record_base64: bytes | UnsetType = UNSET  # in place of `record`, if the bytes are not UTF-8


def encode_rows(rows: Iterable[Struct]) -> bytes:
    """Encodes rows as JSON Lines."""
    return msgspec.json.Encoder().encode_lines(rows)


def decode_rows(json_rows: Iterable[bytes], row_type: Any) -> Iterator[Any]:
    """Decodes rows that were read back from the output.

    A record that is not a `row_type` is skipped with a warning, since others may write to the same topic or file.
    """
    decode = msgspec.json.Decoder(row_type).decode
    skipped = 0
    for json_row in json_rows:
        try:
            yield decode(json_row)
        except (msgspec.DecodeError, UnicodeDecodeError):
            skipped += 1
    if skipped:
        logging.getLogger(__name__).warning("passed over %d records in the output that are not streamsample's", skipped)


def as_dicts(rows: Iterable[Struct]) -> list[dict[str, Any]]:
    """Converts rows to the dicts that a reader of their JSON would get."""
    return msgspec.json.Decoder(dict).decode_lines(encode_rows(rows))


Row = TypeVar("Row", LabelledRow, SampleRow)
Key = TypeVar("Key")


def keep_latest(latest: dict[Key, Row], key: Key, row: Row) -> None:
    """Stores the row under the key, unless the row that is already there takes precedence."""
    if key not in latest or _supersedes(row, latest[key]):
        latest[key] = row


def _supersedes(row: Row, other: Row) -> bool:
    """Returns whether `row` replaces another with the same id and source, whatever order they were written in."""
    event = (row.time, bytes(row.event))
    other_event = (other.time, bytes(other.event))
    if event != other_event and row.source != ANSWER:
        return event < other_event  # two different events share the id, and the earlier one counts
    return _precedence(row) > _precedence(other)


def _precedence(row: Row) -> tuple[int, bool, float]:
    return row.revision or 0, row.state == WITHDRAWN, row.probability or 0


def withdrawn(row: Row) -> Row:
    """Returns the row that retracts one that has already been written."""
    return msgspec.structs.replace(row, state=WITHDRAWN, label=None)


def in_time_order(rows: Iterable[Row]) -> list[Row]:
    """Returns the rows sorted by event time, and then by id."""
    return sorted(rows, key=lambda row: (row.time, row.id))
