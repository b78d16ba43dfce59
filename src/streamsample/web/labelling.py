"""The routes that annotators use. Each route's docstring is its description in the API reference."""

from typing import Literal

from fastapi import APIRouter, HTTPException
from msgspec import to_builtins

from streamsample.config.pipeline import Config
from streamsample.config.tasks import Task
from streamsample.core import times
from streamsample.core.labels import LabelReader
from streamsample.core.rows import QueueRow, Vote
from streamsample.core.values import Label, for_message
from streamsample.errors import RecordError
from streamsample.labelling.cards import guesses, shown_fields
from streamsample.labelling.names import is_among
from streamsample.labelling.votes import last_vote_by, latest_votes
from streamsample.services.status import queue_status
from streamsample.web.access import CurrentUser, User
from streamsample.web.errors import possible_errors
from streamsample.web.schemas.labelling import (
    AnnotatorRequest,
    AnswerRequest,
    ClaimedItems,
    ClaimRequest,
    Item,
    ItemRequest,
    LabelRequest,
    Pipeline,
    QueueSummary,
    RecalledVote,
    Receipt,
    ShownField,
    SkipRequest,
    TaskSummary,
)
from streamsample.web.state import AppState, InjectedState

router = APIRouter(prefix="/api", tags=["Labelling"], responses=possible_errors(401, 403))
Action = Literal["answer", "correct", "skip", "undo"]
_POST_ERRORS = possible_errors(400, 404, 413, 422, 503)
_POST_ERRORS_WITH_CONFLICT = _POST_ERRORS | possible_errors(409)


@router.get("/pipeline")
async def pipeline(app_state: InjectedState, user: CurrentUser) -> Pipeline:
    """Returns the pipeline's tasks and samples, and who your token says that you are."""
    config = app_state.config
    return Pipeline(
        name=config.name,
        annotator=user.name,
        may_read=user.may_read,
        tasks=[_task_summary(name, task) for name, task in config.tasks.items()],
        samples=list(config.samples),
        has_times=not config.events.is_row_ordered(),
    )


@router.post("/tasks/{task}/claim", responses=_POST_ERRORS)
def claim(task: str, body: ClaimRequest, app_state: InjectedState, user: CurrentUser) -> ClaimedItems:
    """Returns the items that you hold, topped up to `count`, and renews your lease on them."""
    config = app_state.config
    writer = app_state.annotation_writer(task)
    annotator = _annotator(body, user)
    if is_among(annotator, config.tasks[task].exclude):
        raise HTTPException(403, f"{annotator} is excluded from this task")
    claimed = writer.queue.claim(annotator, body.count)
    items = [_item_to_show(config, row, writer.settings.images, body.guess) for row in claimed.items]
    return ClaimedItems(
        items=items,
        why_empty=None if items else _why_nothing_to_claim(app_state, task),
        lease_seconds=writer.settings.lease / times.SECOND,
        open=claimed.open,
        done=claimed.done,
    )


@router.post("/tasks/{task}/answer", responses=_POST_ERRORS_WITH_CONFLICT)
def answer(task: str, body: AnswerRequest, app_state: InjectedState, user: CurrentUser) -> Receipt:
    """Labels an item. The answer is in the journal before this returns, and sending it twice does no harm."""
    label = _valid_label(app_state, task, body)
    return _record_vote(app_state, task, body, user, "answer", label, may_replace=body.replace)


@router.post("/tasks/{task}/skip", responses=_POST_ERRORS_WITH_CONFLICT)
def skip(task: str, body: SkipRequest, app_state: InjectedState, user: CurrentUser) -> Receipt:
    """Records that you cannot tell. A skip counts towards the item's `overlap`, and widens the report's intervals."""
    return _record_vote(app_state, task, body, user, "skip", may_replace=body.replace)


@router.post("/tasks/{task}/undo", responses=_POST_ERRORS)
def undo(task: str, body: ItemRequest, app_state: InjectedState, user: CurrentUser) -> Receipt:
    """Takes back your answer or skip. If that opens the item again, your next claim returns it first."""
    return _record_vote(app_state, task, body, user, "undo")


@router.post("/tasks/{task}/correct", responses=_POST_ERRORS_WITH_CONFLICT)
def correct(task: str, body: LabelRequest, app_state: InjectedState, user: CurrentUser) -> Receipt:
    """Replaces your own answer or, if none of yours counts on the item, overrules everyone else's."""
    writer = app_state.annotation_writer(task)
    annotator = _annotator(body, user)
    item_votes = writer.queue.answers([body.id]).get(body.id)
    if not item_votes or not latest_votes(item_votes.votes):
        raise HTTPException(409, f"{for_message(body.id)} has no answer to correct, or has expired")

    earlier_vote = last_vote_by(annotator, latest_votes(item_votes.votes))
    has_answered = earlier_vote is not None and earlier_vote.action != "correct"
    if not has_answered and not user.may_read:
        raise HTTPException(403, "this token can correct only its own answers")

    # An "answer" replaces the annotator's own vote. A "correct" overrules the others, which needs a full token.
    is_within_overlap = has_answered and item_votes.has_place_for(annotator, writer.settings.overlap)
    action: Action = "correct" if user.may_read and not is_within_overlap else "answer"
    return _record_vote(app_state, task, body, user, action, _valid_label(app_state, task, body))


@router.post("/tasks/{task}/recall", responses=_POST_ERRORS)
def recall(task: str, body: ItemRequest, app_state: InjectedState, user: CurrentUser) -> RecalledVote:
    """Returns your answer or skip on an item, from the journal. Use it after a request that got no reply."""
    annotator = _annotator(body, user)
    item_votes = app_state.annotation_writer(task).recall(body.id)
    if item_votes is None:
        raise _not_in_queue(body.id)
    vote = item_votes.current_vote_of(annotator)
    if vote is None:
        return RecalledVote(action=None, label=None, set_aside=False)
    prevailing_vote = item_votes.prevailing_over(annotator, app_state.config.tasks[task].exclude)
    return RecalledVote(action=vote.action, label=vote.label, set_aside=prevailing_vote is not None)


@router.post("/tasks/{task}/release", status_code=204, responses=_POST_ERRORS)
def release(task: str, body: AnnotatorRequest, app_state: InjectedState, user: CurrentUser) -> None:
    """Gives back the items that you hold, without waiting for your lease to end."""
    app_state.annotation_writer(task).queue.release(_annotator(body, user))


def _task_summary(name: str, task: Task) -> TaskSummary:
    queue = None
    if task.queue:
        queue = QueueSummary(goal=task.queue.goal, overlap=task.queue.overlap, instructions=task.queue.instructions)
    return TaskSummary(name=name, classes=task.classes, has_feedback=bool(task.feedback), queue=queue)


def _item_to_show(config: Config, row: QueueRow, image_fields: list[str], with_guesses: bool) -> Item:
    fields = [
        ShownField(name=name, value=value, is_image=name in image_fields)
        for name, value in shown_fields(config, row).items()
    ]
    model_guesses = to_builtins(guesses(config, row)) if with_guesses else None
    return Item(id=row.id, time=row.time, fields=fields, guesses=model_guesses)


def _why_nothing_to_claim(app_state: AppState, task: str) -> str:
    queue = queue_status(app_state.config, app_state.store, task)
    if not queue["open"]:
        return str(queue["why_empty"])
    reasons = {"leased to others": queue["leased"], "waiting for other annotators": queue["open"] - queue["leased"]}
    return "the open items are " + " or ".join(f"{reason} ({count:,})" for reason, count in reasons.items() if count)


def _annotator(body: AnnotatorRequest, user: User) -> str:
    """Returns the token's name or, on a server without tokens, the name in the request."""
    name = user.name or body.annotator
    if not name:
        raise HTTPException(422, "annotator is required")
    return name


def _valid_label(app_state: AppState, task: str, body: LabelRequest) -> Label:
    """Returns the request's label as the task spells it, so "yes" may become True."""
    read_label = LabelReader(app_state.config.task(task).classes)
    try:
        return read_label(body.label)
    except RecordError as error:
        raise HTTPException(422, f"label = {for_message(body.label)} {error}") from None


def _record_vote(
    app_state: AppState,
    task: str,
    body: ItemRequest,
    user: User,
    action: Action,
    label: Label | None = None,
    may_replace: bool = True,
) -> Receipt:
    """Writes a vote to the journal. Without `may_replace`, a different earlier vote of the annotator is an error."""
    vote = Vote(action, label, _annotator(body, user), "api", times.iso(app_state.clock()))
    status, prevailing_vote = app_state.annotation_writer(task).record_one((body.id, vote), may_replace)
    if status == "no_such_item":
        raise _not_in_queue(body.id)
    if status == "would_replace" and prevailing_vote:
        earlier_action = (
            "skipped" if prevailing_vote.label is None else f"answered {for_message(prevailing_vote.label)} for"
        )
        raise HTTPException(409, f"you have already {earlier_action} {for_message(body.id)}")
    return Receipt(recorded=status == "recorded", set_aside=prevailing_vote is not None)


def _not_in_queue(item_id: str) -> HTTPException:
    detail = f"{for_message(item_id)} is not in the queue; if it has expired, `streamsample label` takes it"
    return HTTPException(404, detail)
