"""The requests and responses of the labelling routes."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from streamsample.core.batch import MAX_ID_LENGTH
from streamsample.core.values import Label
from streamsample.web.schemas.base import Time, described

AnnotatorName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
_SET_ASIDE = "True if `overlap` others had answered first, and their label stands though yours differs."


class AnnotatorRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    annotator: AnnotatorName | None = Field(
        None, description="Required where there are no tokens. With a token, its name is the annotator."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_invalid_unicode(cls, value: object) -> object:
        """Refuses half a surrogate pair, which JSON can spell and UTF-8 cannot."""
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ValueError("is not valid Unicode")
        return value


class ClaimRequest(AnnotatorRequest):
    count: int = Field(1, ge=1, le=100, description="How many items to hold at once.")
    guess: bool = Field(False, description="Also give the models' guesses, which sway people.")


class ItemRequest(AnnotatorRequest):
    id: str = Field(min_length=1, max_length=MAX_ID_LENGTH, description="The id of an item that `claim` gave.")


class LabelRequest(ItemRequest):
    label: Label = described("One of the task's classes, or a number.")


class SkipRequest(ItemRequest):
    replace: bool = Field(True, description="If false, a different earlier answer or skip of yours gives status 409.")


class AnswerRequest(SkipRequest, LabelRequest):
    pass


class QueueSummary(BaseModel):
    goal: str = described('What the picks are for: "train", "measure" or "both".')
    overlap: int = described("How many annotators answer each item.")
    instructions: str


class TaskSummary(BaseModel):
    name: str
    classes: list[Label] | None = described("Null for a numeric task.")
    has_feedback: bool
    queue: QueueSummary | None


class Pipeline(BaseModel):
    name: str
    annotator: str | None = described("Your token's name. Null on a server without tokens.")
    may_read: bool = described("Whether you may use the reporting routes.")
    tasks: list[TaskSummary]
    samples: list[str]
    has_times: bool = described("False if the events have no times, and go by the order of their rows.")


class Guess(BaseModel):
    by: str = described('"production", or the version of the online model.')
    label: Label
    confidence: float | None


class ShownField(BaseModel):
    name: str
    value: Any
    is_image: bool = described("Whether the value is an image's URL, or a list of them.")


class Item(BaseModel):
    id: str
    time: Time
    fields: list[ShownField]
    guesses: list[Guess] | None = described("Null unless the claim asked for them.")


class ClaimedItems(BaseModel):
    items: list[Item]
    why_empty: str | None = described("Why there is no item for you. Null if there is one.")
    lease_seconds: float = described("How long you hold the items, unless you claim again.")
    open: int = described("Items that still need an answer.")
    done: int = described("Items that people have answered or skipped.")


class Receipt(BaseModel):
    recorded: bool = described("False if the journal already had this vote.")
    set_aside: bool = described(_SET_ASIDE)


class RecalledVote(BaseModel):
    action: str | None = described('"answer", "correct" or "skip"; null if you gave none, or undid it.')
    label: Label | None
    set_aside: bool = described(_SET_ASIDE)
