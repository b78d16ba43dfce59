"""The routes that annotators use."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException
from msgspec import to_builtins
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from streamsample.core import times
from streamsample.core.batch import MAX_ID_LENGTH
from streamsample.core.labels import LabelReader
from streamsample.core.rows import Vote
from streamsample.core.values import Label, for_message
from streamsample.errors import RecordError
from streamsample.labelling.cards import guesses, shown_fields
from streamsample.labelling.names import is_among
from streamsample.labelling.votes import last_vote_by, latest_votes
from streamsample.services.status import queue_status
from streamsample.web.access import Visiting, Visitor
from streamsample.web.state import AppState, InjectedState

router = APIRouter(prefix="/api", tags=["Labelling"])
Action = Literal["answer", "correct", "skip", "undo"]
_SET_ASIDE = "True if `overlap` others had answered first, and their label stands though yours differs."


class Annotator(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    annotator: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)] | None = Field(
        None, description="Required where there are no tokens. With a token, its name is the annotator."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _is_unicode(cls, value: object) -> object:
        """Refuses half a surrogate pair, which JSON can spell and UTF-8 cannot."""
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            raise ValueError("is not valid Unicode")
        return value


class Claim(Annotator):
    count: int = Field(1, ge=1, le=100, description="How many items to hold at once.")
    guess: bool = Field(False, description="Also give the models' guesses, which sway people.")


class AboutItem(Annotator):
    id: str = Field(min_length=1, max_length=MAX_ID_LENGTH)


class Labelled(AboutItem):
    label: Label = Field(description="One of the task's classes, or a number.")


class Skip(AboutItem):
    replace: bool = Field(True, description="If false, a different earlier answer or skip of yours gives status 409.")


class Answer(Skip, Labelled):
    pass


class Guess(BaseModel):
    by: str = Field(description='"production", or the version of the online model.')
    label: Label
    confidence: float | None


class ShownField(BaseModel):
    name: str
    value: Any
    is_image: bool = Field(description="Whether the value is an image's URL, or a list of them.")


class Item(BaseModel):
    id: str
    time: str
    fields: list[ShownField]
    guesses: list[Guess] | None


class Claimed(BaseModel):
    items: list[Item]
    why_empty: str | None
    lease_seconds: float
    open: int = Field(description="Items that still need an answer.")
    done: int = Field(description="Items that people have answered or skipped.")


class Receipt(BaseModel):
    recorded: bool = Field(description="False if the annotator had already said so.")
    set_aside: bool = Field(description=_SET_ASIDE)


class Recalled(BaseModel):
    action: str | None = Field(description='"answer", "correct" or "skip"; null if you gave none, or undid it.')
    label: Label | None
    set_aside: bool = Field(description=_SET_ASIDE)


@router.get("/pipeline")
async def pipeline(app_state: InjectedState, visitor: Visiting) -> dict[str, Any]:
    """The tasks and samples, and who the token says that you are."""
    config = app_state.config
    tasks = [
        {
            "name": name,
            "classes": task.classes,
            "has_feedback": bool(task.feedback),
            "queue": task.queue and task.queue.model_dump(include={"instructions", "overlap", "goal"}),
        }
        for name, task in config.tasks.items()
    ]
    found = {"name": config.name, "annotator": visitor.name, "may_read": visitor.may_read, "tasks": tasks}
    return found | {"samples": list(config.samples), "has_times": not config.events.is_row_ordered()}


@router.post("/tasks/{task}/claim")
def claim(task: str, body: Claim, app_state: InjectedState, visitor: Visiting) -> Claimed:
    """The items that you hold, topped up to `count`. Each claim renews your lease on them."""
    config, queue_manager = app_state.config, app_state.annotation_writer(task)
    if is_among(annotator := _name(body, visitor), config.tasks[task].exclude):
        raise HTTPException(403, f"{annotator} is excluded from this task")
    held = queue_manager.queue.claim(annotator, body.count)
    items = [
        Item(
            id=item.id,
            time=item.time,
            fields=[
                ShownField(name=name, value=value, is_image=name in queue_manager.settings.images)
                for name, value in shown_fields(config, item).items()
            ],
            guesses=to_builtins(guesses(config, item)) if body.guess else None,
        )
        for item in held.items
    ]
    why_empty, lease = None if items else _why_empty(app_state, task), queue_manager.settings.lease / times.SECOND
    return Claimed(items=items, why_empty=why_empty, lease_seconds=lease, open=held.open, done=held.done)


@router.post("/tasks/{task}/answer")
def answer(task: str, body: Answer, app_state: InjectedState, visitor: Visiting) -> Receipt:
    """Label an item. The answer is in the journal before this returns. Sending it twice does no harm."""
    return _vote(app_state, task, body, visitor, "answer", _label(app_state, task, body), body.replace)


@router.post("/tasks/{task}/skip")
def skip(task: str, body: Skip, app_state: InjectedState, visitor: Visiting) -> Receipt:
    """Say that you cannot tell. It uses up your place on the item, and widens the report's intervals."""
    return _vote(app_state, task, body, visitor, "skip", may_replace=body.replace)


@router.post("/tasks/{task}/undo")
def undo(task: str, body: AboutItem, app_state: InjectedState, visitor: Visiting) -> Receipt:
    """Take back your answer or skip. If that opens the item again, your next claim gives it first."""
    return _vote(app_state, task, body, visitor, "undo")


@router.post("/tasks/{task}/correct")
def correct(task: str, body: Labelled, app_state: InjectedState, visitor: Visiting) -> Receipt:
    """Replace your own answer or, if none of yours counts on the item, overrule everyone else's."""
    queue_manager = app_state.annotation_writer(task)
    annotator = _name(body, visitor)
    earlier = queue_manager.queue.answers([body.id]).get(body.id)
    if not earlier or not latest_votes(earlier.votes):
        raise HTTPException(409, f"{for_message(body.id)} has no answer to correct, or has expired")
    vote = last_vote_by(annotator, latest_votes(earlier.votes))
    has_answered = vote is not None and vote.action != "correct"
    if not has_answered and not visitor.may_read:
        raise HTTPException(403, "this token can correct only its own answers")
    has_place = has_answered and earlier.has_place_for(annotator, queue_manager.settings.overlap)
    action: Action = "correct" if visitor.may_read and not has_place else "answer"
    return _vote(app_state, task, body, visitor, action, _label(app_state, task, body))


@router.post("/tasks/{task}/recall")
def recall(task: str, body: AboutItem, app_state: InjectedState, visitor: Visiting) -> Recalled:
    """Your answer or skip on an item, as the journal has it. It tells what became of a request that got no reply."""
    annotator = _name(body, visitor)
    known = app_state.annotation_writer(task).recall(body.id)
    if known is None:
        raise _not_in_queue(body.id)
    vote = known.current_vote_of(annotator)
    prevailing = known.prevailing_over(annotator, app_state.config.tasks[task].exclude)
    if vote is None:
        return Recalled(action=None, label=None, set_aside=False)
    return Recalled(action=vote.action, label=vote.label, set_aside=prevailing is not None)


@router.post("/tasks/{task}/release", status_code=204)
def release(task: str, body: Annotator, app_state: InjectedState, visitor: Visiting) -> None:
    """Give back the items that you hold, without waiting for the lease to end."""
    app_state.annotation_writer(task).queue.release(_name(body, visitor))


def _name(body: Annotator, visitor: Visitor) -> str:
    if name := visitor.name or body.annotator:
        return name
    raise HTTPException(422, "annotator is required")


def _label(app_state: AppState, task: str, body: Labelled) -> Label:
    try:
        return LabelReader(app_state.config.task(task).classes)(body.label)
    except RecordError as error:
        raise HTTPException(422, f"label = {for_message(body.label)} {error}") from None


def _vote(
    app_state: AppState,
    task: str,
    body: AboutItem,
    by: Visitor,
    action: Action,
    label: Label | None = None,
    may_replace: bool = True,
) -> Receipt:
    vote = Vote(action, label, _name(body, by), "api", times.iso(app_state.clock()))
    status, prevailing = app_state.annotation_writer(task).record_one((body.id, vote), may_replace)
    if status == "no_such_item":
        raise _not_in_queue(body.id)
    if status == "would_replace" and prevailing:
        deed = "skipped" if prevailing.label is None else f"answered {for_message(prevailing.label)} for"
        raise HTTPException(409, f"you have already {deed} {for_message(body.id)}")
    return Receipt(recorded=status == "recorded", set_aside=prevailing is not None)


def _not_in_queue(item_id: str) -> HTTPException:
    detail = f"{for_message(item_id)} is not in the queue; if it has expired, `streamsample label` takes it"
    return HTTPException(404, detail)


def _why_empty(app_state: AppState, task: str) -> str:
    queue = queue_status(app_state.config, app_state.store, task)
    if not queue["open"]:
        return str(queue["why_empty"])
    reasons = {"leased to others": queue["leased"], "waiting for other annotators": queue["open"] - queue["leased"]}
    return "the open items are " + " or ".join(f"{reason} ({count:,})" for reason, count in reasons.items() if count)
