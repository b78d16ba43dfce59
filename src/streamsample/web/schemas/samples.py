"""The responses of /api/samples/{name} and /api/samples/{name}/drift."""

from typing import Any, Literal

from pydantic import BaseModel

from streamsample.core.values import Label
from streamsample.web.schemas.base import Time, described, omissible

_OF_TASK = "Only in a sample of a task's rows."


class Vote(BaseModel):
    """What one annotator did with an item."""

    action: Literal["answer", "correct", "skip", "undo", "reopen"]
    label: Label | None
    annotator: str | None
    via: str = described('"file", "api", "label-studio", "function" or "audit".')
    time: Time
    beyond_overlap: int = omissible("The queue's `overlap`, if that many others had already answered.")


class SampleRow(BaseModel):
    id: str
    time: Time
    sample: str
    probability: float | None = described("The row's inclusion probability. Weigh the row by its inverse.")
    stratum: str | None = omissible("Only if the sample has `by`, and that field is not masked.")
    window: Time = omissible("The start of the row's window. Only if the sample has `every`.")
    task: str = omissible(_OF_TASK)
    label: Label | None = omissible(_OF_TASK)
    state: str = omissible(_OF_TASK)
    revision: int = omissible(_OF_TASK)
    label_time: Time = omissible(_OF_TASK)
    source: str = omissible(_OF_TASK)
    annotator: str | None = omissible("Only for a label from the queue.")
    votes: list[Vote] = omissible("Only for a label from the queue.")
    history: list[tuple[Time, Label | None]] = omissible("Only if the event has had several natural labels.")
    generation: int = omissible("Only after a reset. Rows of earlier generations are void.")
    event: dict[str, Any] = described("The event, less its masked fields.")


class ComparedRows(BaseModel):
    rows: int
    first: Time | None
    last: Time | None


class FieldDrift(BaseModel):
    field: str
    kind: Literal["number", "category", "length"] = described("Free text and lists are compared by their length.")
    bins: list[str] = described("The names of the histogram's bins.")
    reference: list[float] = described("Each bin's share of the reference.")
    current: list[float] = described("Each bin's share of the latest events.")
    distance: float = described("The total variation distance between the two.")
    p_value: float | None = described("Null if there are too few rows for a test.")
    drifted: bool = described("Whether the field has moved both significantly and far enough to matter.")


class Drift(BaseModel):
    sample: str
    windows: list[Time] = described("The starts of the sample's windows, if it has any.")
    reference: ComparedRows
    current: ComparedRows
    fields: list[FieldDrift] = described("Drifted fields come first, and then the furthest moved.")
