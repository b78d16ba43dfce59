"""What became of one event, from what is still stored and what was written."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamsample.core import times
from streamsample.core.rows import ANSWER, Channel, DeadLetter, LabelledRow, QueueRow, SampleRow, UnmatchedRow, decoded
from streamsample.core.values import shown
from streamsample.joining.blocks import Block, BlockState, by_block
from streamsample.joining.packing import Packer
from streamsample.sampling.design import Design
from streamsample.services import results
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store import stages
from streamsample.store.joins import JoinShard

_LETTERS_SHOWN = 5


def explanation(session: Session, event_id: str) -> Iterator[str]:
    """One line per sample, join and queue."""
    config = session.config
    for name in config.samples:
        yield f"sample {name}: {_in_sample(session, name, event_id)}"
    for name, task in config.tasks.items():
        rows = [row for row in _rows(session, "labelled", LabelledRow, event_id) if row.task == name]
        generation = session.store.generation(stages.task(name))
        rows = [row for row in rows if row.source == ANSWER or (row.generation or 0) == generation]
        if task.feedback:
            yield from (f"task {name}: {line}" for line in _in_join(session, name, event_id, bool(rows)))
        for line in dict.fromkeys(map(_about_row, rows)):
            yield f"task {name}: {line}"
        if task.queue:
            yield f"queue {name}: {_in_queue(session, name, event_id)}"
    letters = decoded(results.written(session, "dead"), DeadLetter)
    mentions = {letter.id: letter.reason for letter in letters if event_id in (letter.record or "")}
    for place, reason in list(mentions.items())[:_LETTERS_SHOWN]:
        yield f"dead letter {place} has this text in its record: {reason}"


def _rows(session: Session, channel: Channel, kind: type, event_id: str) -> list[Any]:
    start = b'{"id":%b,' % msgspec.json.encode(event_id)
    return list(decoded((line for line in results.written(session, channel) if line.startswith(start)), kind))


def _in_sample(session: Session, name: str, event_id: str) -> str:
    design = Design(name, settings := session.config.samples[name], session.config.seed)
    if settings.rate is None:
        found = StoredSample(session.store, design).rows_of(event_id)
    else:
        own = (row for row in _rows(session, "samples", SampleRow, event_id) if row.sample == name)
        found = results.current_rows(own, session.store.generation(stages.sample(name)))
    if found:
        row = found[-1]
        where = "".join(f", {key} {getattr(row, key)}" for key in ("stratum", "window") if getattr(row, key))
        return f"in, with probability {row.probability or math.nan:.3g}{where}"
    if settings.of:
        return "not in"
    return f"not in; its draw is {design.uniform(event_id):.3g}, and an event needs a probability above its draw"


def _in_join(session: Session, task: str, event_id: str, has_rows: bool) -> Iterator[str]:
    config, feedback = session.config, session.config.feedbacks()[task]
    packer = Packer(task, config.tasks[task], feedback, config.seed)
    is_held = False
    for shard in (JoinShard(shard, packer) for shard in session.store.shards):
        blocks, marks = shard.load(places := shard.look_up(event_id))
        for number, rows in by_block(places).items():
            if block := blocks.get(number):
                lines = list(_in_block(packer, event_id, block, marks.get(number, BlockState()), rows))
                is_held |= block.has_events and bool(lines)
                yield from lines
    for label in _rows(session, "unmatched", UnmatchedRow, event_id):
        if label.task == task:
            yield f"a label stamped {label.label_time} found no event within its reach"
    if not is_held and not has_rows:
        if not feedback.on and not packer.surely_held([event_id])[0]:
            yield f"not held: its draw is above hold = {feedback.hold}"
        else:
            yield "not held now, and no row: it was never read, was left out, or was let go with no label or default"


def _in_block(packer: Packer, event_id: str, block: Block, marks: BlockState, rows: list[int]) -> Iterator[str]:
    if not block.has_events:
        for label in (label for label in packer.codec.labels(0, block, rows) if label.key == event_id):
            known = marks.outcomes.get(label.row)
            yield f"a label stamped {times.iso(label.time)} is {known.state if known else 'waiting for its event'}"
        return
    for event in (event for event in packer.codec.events(0, block, rows) if event.id == event_id):
        if (known := marks.outcomes.get(event.row)) or event.row < marks.closed:
            yield f"the event of {times.iso(event.time)} is held, and {known.state if known else 'closed empty'}"
        else:
            closes = times.iso(event.time + packer.rules.closes_after)
            yield f"the event of {times.iso(event.time)} is waiting, until the labels' clock reaches {closes}"


def _about_row(row: LabelledRow) -> str:
    giver = f" by {row.annotator}" if row.annotator else ""
    return f"{row.state} as {shown(row.label)} ({row.source}{giver}, revision {row.revision}, {row.label_time})"


def _in_queue(session: Session, task: str, event_id: str) -> str:
    queue = results.open_queue(session, task)
    published = [row for row in _rows(session, "queue", QueueRow, event_id) if row.task == task]
    item = queue.items([event_id]).get(event_id)
    if not item and not published:
        cells = queue.candidates.cells()
        if cells and any(queue.candidates.holds([(cell, event_id) for cell in cells])):
            return "a candidate in a round that is still open"
        return "not picked"
    state = (queue.outcome(event_id) or "open").replace("_", " ") if item else "expired"
    item = item or published[-1]
    how = "flagged" if item.probability is None else f"picked with probability {item.probability:.3g}"
    score = "" if item.uncertainty is None else f", uncertainty {item.uncertainty:.3g}"
    return f"{state}; {how} in the round of {item.window} ({item.model_version}{score})"
