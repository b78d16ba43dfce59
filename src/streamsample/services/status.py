"""The books, clocks and memory of a pipeline, read from Redis alone."""

from collections.abc import Mapping
from typing import Any

from streamsample.config.pipeline import Config
from streamsample.config.sources import SourceSettings
from streamsample.core import times, watermarks
from streamsample.core.offsets import broker_offset
from streamsample.core.watermarks import FOREVER, NEVER, Position
from streamsample.joining.coverage import label_coverage
from streamsample.joining.packing import Packer
from streamsample.labelling.rounds import Schedule
from streamsample.services.redaction import Redactor
from streamsample.store import outbox, time_series, workers
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.joins import JoinShard
from streamsample.store.queues import QueueStore
from streamsample.store.server import server_facts
from streamsample.store.shards import TAKEN, Store
from streamsample.store.topics import with_current_lag

Report = dict[str, Any]
_NOT_OUTCOMES = {
    TAKEN,
    "sent",
    "conflicts",
    "queued",
    "flagged",
    "answered",
    "skipped",
    "answered_by_feedback",
    "expired",
}
_PROJECT_AFTER_EVENTS = 1000


def status(config: Config, store: Store) -> Report:
    facts = server_facts(store)
    return {
        "name": config.name,
        "sources": {name: _source(config, store, name, reading) for name, reading in config.sources().items()},
        "samples": {name: _counts(store, f"sample:{name}") for name in config.samples},
        "tasks": {name: _task(config, store, name) for name in config.tasks},
        "outbox": sum(map(outbox.backlog, store.shards)),
        "balanced": _is_balanced(config, store),
        "workers": {name: heartbeat.trouble or "running" for name, heartbeat in workers.running(store).items()},
        "memory": {"used": facts.used_bytes, "limit": facts.limit_bytes},
    }


def record_gauges(store: Store, report: Report) -> None:
    """Keeps the lag and the queues' depth, for the dashboard to plot."""
    lag = {name: source["lag"] for name, source in report["sources"].items()}
    depth = {name: task["queue"]["open"] for name, task in report["tasks"].items() if task["queue"]}
    time_series.add_gauges(store, now := store.clock(), {"time": times.iso(now), "lag": lag, "open": depth})


def _is_balanced(config: Config, store: Store) -> bool | None:
    """Whether each stage's outcomes add up to what it was given; None while a batch is on its way."""
    stages = [*config.sources(), *(f"sample:{name}" for name, sample in config.samples.items() if not sample.of)]
    stages += [
        f"{kind}:{name}" for name in config.tasks for kind in ("queue", "functions", "held-events", "held-labels")
    ]
    for stage in stages:
        books = [store.client.hgetall(shard.key(stage, "counts")) for shard in store.shards]
        homes = books if stage.startswith("held-") else [own for own in books if own]
        if len(taken := {int(own.get(TAKEN.encode(), 0)) for own in homes}) > 1:
            return None
        if sum(int(n) for own in books for name, n in own.items() if name.decode() not in _NOT_OUTCOMES) != sum(taken):
            return False
    return True


def _counts(store: Store, owner: str) -> dict[str, int]:
    return {outcome: count for outcome, count in sorted(store.counts(owner).items()) if count}


def _time(moment: int | None) -> str | None:
    return None if moment is None or not NEVER // 2 < moment < FOREVER else times.iso(moment)


def _source(config: Config, store: Store, name: str, reading: SourceSettings) -> Report:
    checkpoint, counts = Checkpoint(name, store.home), _counts(store, name)
    positions, notes = checkpoint.read(), checkpoint.notes()
    if reading.topic:
        positions = with_current_lag(store, reading.topic, positions)
    partitions = positions.values()
    return {
        "topic" if reading.topic else "path": reading.place(),
        "read": sum(counts.values()),
        "counts": counts,
        "lag": sum(position.lag or 0 for position in partitions),
        "lost": sum(position.lost for position in partitions),
        "first": _time(watermarks.earliest(partitions)),
        "clock": _time(watermarks.source_watermark(partitions)),
        "clock_held_by": _holder(positions, reading, store.clock()),
        "checked": _time(watermarks.confirmed(partitions)) if reading.topic else None,
        "partitions": {
            number: {
                "offset": position.offset and broker_offset(position.offset),
                "lag": position.lag,
                "clock": _time(position.watermark),
            }
            for number, position in sorted(positions.items())
        },
        "last_dead_letter": Redactor(config).dead_letter_reason(notes.get("dead")),
        "fields_seen": sorted(note.removeprefix("seen:") for note in notes if note.startswith("seen:")),
    }


def _holder(positions: Mapping[int, Position], reading: SourceSettings, now: int) -> str:
    if not positions:
        return "nothing has been read"
    number, last = min(positions.items(), key=lambda item: (item[1].watermark, item[1].confirmed))
    if last.lag is None:
        return f"partition {number}, which no worker has read"
    if last.lag:
        return f"partition {number}, {last.lag:,} records behind"
    if reading.path:
        return "the end of the file"
    if last.confirmed != NEVER and (unchecked := now - last.confirmed) > times.MINUTE:
        return f"partition {number}, which no worker has checked for {times.span(unchecked)}"
    if last.watermark == NEVER:
        return "the source, which has had no record yet"
    return f"the source, silent for {times.span(max(0, now - watermarks.newest(positions.values())))}"


def _task(config: Config, store: Store, name: str) -> Report:
    task = config.tasks[name]
    return {
        "join": task.feedback and _join(config, store, name),
        "queue": task.queue and queue_status(config, store, name),
        "functions": _functions(config, store, f"functions:{name}") if task.functions else None,
    }


def _functions(config: Config, store: Store, stage: str) -> Report:
    failures = {name: Redactor(config).failure(note) for name, note in Checkpoint(stage, store.home).notes().items()}
    return {"events": _counts(store, stage), "votes": _counts(store, f"{stage}:votes"), "failures": failures}


def _join(config: Config, store: Store, name: str) -> Report:
    feedback = config.feedbacks()[name]
    packer = Packer(name, config.tasks[name], feedback, config.seed)
    shards = [JoinShard(shard, packer) for shard in store.shards]
    events, labels = shards[0].events, shards[0].labels
    counts = _counts(store, events.stage)
    projected = round(sum(shard.bytes_a_microsecond() for shard in shards) * packer.rules.held_for)
    coverage = label_coverage(packer.rules, events.read().values(), labels.read().values())
    key_fields = [*(feedback.on or config.events.id), *feedback.id]
    return {
        "events": counts,
        "labels": _counts(store, labels.stage),
        "covered_since": _time(coverage.since),
        "example_ids": {
            side: Redactor(config).example_ids(checkpoint.notes().get("examples"), key_fields)
            for side, checkpoint in (("events", events), ("labels", labels))
        },
        "projected_bytes": projected if projected and sum(counts.values()) >= _PROJECT_AFTER_EVENTS else None,
    }


def queue_status(config: Config, store: Store, name: str) -> Report:
    queue = QueueStore(store, name, config.queue(name))
    schedule = Schedule.of(config.queue(name), config.events.is_row_ordered())
    counts, (open_items, leased) = _counts(store, queue.checkpoint.stage), queue.depth()
    events = {outcome: counts.pop(outcome) for outcome in ("scored", "filtered", "too_late") if outcome in counts}
    next_close = next(
        (
            times.iso(start if schedule.by_arrival else schedule.end(start))
            for start, _ in queue.candidates.cells(limit=1)
        ),
        None,
    )
    notes = queue.checkpoint.notes()
    reasons = [
        *([] if events.get("scored") else ["no traffic has been scored"]),
        *([f"all {counts['queued']:,} items so far are closed or expired"] if counts.get("queued") else []),
        *([f"the round is still open, until {next_close}"] if next_close else []),
    ]
    return {
        "open": open_items,
        "leased": leased,
        "why_empty": None if open_items else "; ".join(reasons),
        "items": counts,
        "events": events,
        "next_round_closes": next_close,
        "model": Redactor(config).failure(notes["model"]) if "model" in notes else None,
        "unusable_scores": notes.get("unusable_scores") == "1" and not notes["model"].startswith("learned"),
    }
