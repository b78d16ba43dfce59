"""The `explain` command: says what became of one event, from what Redis still holds and what is in the output."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamsample.core import times
from streamsample.core.rows import (
    ANSWER,
    Channel,
    DeadLetter,
    LabelledRow,
    QueueRow,
    SampleRow,
    UnmatchedRow,
    decode_rows,
)
from streamsample.core.values import for_message
from streamsample.joining.blocks import BlockState, HeldEvent, HeldLabel, rows_by_block
from streamsample.joining.packing import Packer
from streamsample.joining.rules import Rules
from streamsample.sampling.design import Design
from streamsample.services import results
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store import stages
from streamsample.store.joins import JoinShard

_MAX_DEAD_LETTERS = 5


def explanation(session: Session, event_id: str) -> Iterator[str]:
    """Yields lines about the event in each sample, join and queue, and about dead letters that mention its id."""
    for sample_name in session.config.samples:
        yield f"sample {sample_name}: {_explain_sample(session, sample_name, event_id)}"
    for task_name, task in session.config.tasks.items():
        rows = _labelled_rows(session, task_name, event_id)
        if task.feedback:
            for line in _explain_join(session, task_name, event_id, has_rows=bool(rows)):
                yield f"task {task_name}: {line}"
        for line in dict.fromkeys(map(_describe_row, rows)):  # the output may have a row twice
            yield f"task {task_name}: {line}"
        if task.queue:
            yield f"queue {task_name}: {_explain_queue(session, task_name, event_id)}"
    letters = decode_rows(results.written(session, "dead"), DeadLetter)
    reasons = {letter.id: letter.reason for letter in letters if event_id in (letter.record or "")}
    for letter_id, reason in list(reasons.items())[:_MAX_DEAD_LETTERS]:
        yield f"dead letter {letter_id} has this text in its record: {reason}"


def _output_rows(session: Session, channel: Channel, row_type: type, event_id: str) -> list[Any]:
    """Returns a channel's rows with this id. The id is a row's first field, so the other rows need no decoding."""
    prefix = b'{"id":%b,' % msgspec.json.encode(event_id)
    lines = (line for line in results.written(session, channel) if line.startswith(prefix))
    return list(decode_rows(lines, row_type))


def _labelled_rows(session: Session, task_name: str, event_id: str) -> list[LabelledRow]:
    """Returns the event's rows in a task. Of those from before the task was last reset, only answers count."""
    generation = session.store.generation(stages.task(task_name))
    return [
        row
        for row in _output_rows(session, "labelled", LabelledRow, event_id)
        if row.task == task_name and (row.source == ANSWER or (row.generation or 0) == generation)
    ]


def _describe_row(row: LabelledRow) -> str:
    by_whom = f" by {row.annotator}" if row.annotator else ""
    return f"{row.state} as {for_message(row.label)} ({row.source}{by_whom}, revision {row.revision}, {row.label_time})"


def _explain_sample(session: Session, name: str, event_id: str) -> str:
    settings = session.config.samples[name]
    design = Design(name, settings, session.config.seed)
    if settings.rate is None:
        rows = StoredSample(session.store, design).rows_of(event_id)
    else:  # a fixed-rate sample is only in the output
        written = (row for row in _output_rows(session, "samples", SampleRow, event_id) if row.sample == name)
        rows = results.current_rows(written, session.store.generation(stages.sample(name)))
    if rows:
        row = rows[-1]
        stratum = f", stratum {row.stratum}" if row.stratum else ""
        window = f", window {row.window}" if row.window else ""
        return f"in, with probability {row.probability or math.nan:.3g}{stratum}{window}"
    if settings.of:
        return "not in"
    return f"not in; its draw is {design.uniform(event_id):.3g}, and an event needs a probability above its draw"


def _explain_join(session: Session, task_name: str, event_id: str, has_rows: bool) -> Iterator[str]:
    config = session.config
    feedback = config.feedbacks()[task_name]
    packer = Packer(task_name, config.tasks[task_name], feedback, config.seed)
    is_held = False
    for record, state in _held_records(session, packer, event_id):
        if isinstance(record, HeldEvent):
            is_held = True
            yield _describe_held_event(record, state, packer.rules)
        else:
            yield _describe_held_label(record, state)
    for label in _output_rows(session, "unmatched", UnmatchedRow, event_id):
        if label.task == task_name:
            yield f"a label stamped {label.label_time} found no event within its reach"
    if is_held or has_rows:
        return
    if not feedback.on and not packer.surely_held([event_id])[0]:
        yield f"not held: its draw is above hold = {feedback.hold}"
    else:
        yield "not held now, and no row: it was never read, was left out, or expired with no label or default"


def _held_records(
    session: Session, packer: Packer, event_id: str
) -> Iterator[tuple[HeldEvent | HeldLabel, BlockState]]:
    """Yields each event and label with this id that the join holds, with the state of its block."""
    for shard in session.store.shards:
        join_shard = JoinShard(shard, packer)
        addresses = join_shard.find_addresses(event_id)
        blocks, block_states = join_shard.load_blocks(addresses)
        for block_number, rows in rows_by_block(addresses).items():
            block = blocks.get(block_number)
            if block is None:
                continue
            state = block_states.get(block_number, BlockState())
            if block.has_events:
                events = packer.codec.events(block_number, block, rows)
                yield from ((event, state) for event in events if event.id == event_id)
            else:
                labels = packer.codec.labels(block_number, block, rows)
                yield from ((label, state) for label in labels if label.key == event_id)


def _describe_held_event(event: HeldEvent, state: BlockState, rules: Rules) -> str:
    subject = f"the event of {times.iso(event.time)}"
    if event.row in state.outcomes:
        return f"{subject} is held, and {state.outcomes[event.row].state}"
    if event.row < state.closed:
        return f"{subject} is held, and closed empty"
    return f"{subject} is waiting, until the labels' watermark reaches {times.iso(event.time + rules.closes_after)}"


def _describe_held_label(label: HeldLabel, state: BlockState) -> str:
    outcome = state.outcomes.get(label.row)
    return f"a label stamped {times.iso(label.time)} is {outcome.state if outcome else 'waiting for its event'}"


def _explain_queue(session: Session, task_name: str, event_id: str) -> str:
    queue = results.open_queue(session, task_name)
    published = [row for row in _output_rows(session, "queue", QueueRow, event_id) if row.task == task_name]
    item = queue.items([event_id]).get(event_id)
    if item:
        state = (queue.outcome(event_id) or "open").replace("_", " ")
    elif published:
        item = published[-1]
        state = "expired"
    elif any(queue.candidates.holds([(cell, event_id) for cell in queue.candidates.cells()])):
        return "a candidate in a round that is still open"
    else:
        return "not picked"
    how = "flagged" if item.probability is None else f"picked with probability {item.probability:.3g}"
    score = "" if item.uncertainty is None else f", uncertainty {item.uncertainty:.3g}"
    return f"{state}; {how} in the round of {item.window} ({item.model_version}{score})"
