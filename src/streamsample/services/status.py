"""A pipeline's record counts, watermarks and memory, read from Redis alone."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from streamsample.config.pipeline import Config
from streamsample.config.sources import SourceSettings
from streamsample.core import times, watermarks
from streamsample.core.offsets import broker_offset
from streamsample.core.watermarks import FOREVER, NEVER, Position
from streamsample.joining.coverage import label_coverage
from streamsample.joining.packing import Packer
from streamsample.services.queue.follower import schedule_of
from streamsample.services.redaction import Redactor
from streamsample.store import outbox, stages, time_series, workers
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.joins import JoinShard
from streamsample.store.queues import QueueStore
from streamsample.store.record_counts import counts_by_shard
from streamsample.store.server import server_facts
from streamsample.store.shards import TAKEN, Store
from streamsample.store.topics import with_current_lag

Report = dict[str, Any]
_EVENT_COUNTS = ["scored", "filtered", "too_late"]  # of a queue
_ITEM_COUNTS = {"queued", "flagged", "answered", "skipped", "answered_by_feedback", "expired"}
_NOT_OUTCOMES = {TAKEN, "sent", "conflicts", *_ITEM_COUNTS}  # counts that a record may be in besides its outcome
_MIN_EVENTS_FOR_PROJECTION = 1000


def status(config: Config, store: Store) -> Report:
    """Returns what `status --json` prints, without the warnings."""
    server = server_facts(store)
    return {
        "name": config.name,
        "sources": {name: _source(config, store, name, settings) for name, settings in config.sources().items()},
        "samples": {name: _counts(store, stages.sample(name)) for name in config.samples},
        "tasks": {name: _task(config, store, name) for name in config.tasks},
        "outbox": sum(map(outbox.backlog, store.shards)),
        "balanced": _counts_add_up(config, store),
        "workers": {name: heartbeat.trouble or "running" for name, heartbeat in workers.running(store).items()},
        "memory": {"used": server.used_bytes, "limit": server.limit_bytes},
    }


def record_gauges(store: Store, report: Report) -> None:
    """Stores the lag and the queues' depth, for the dashboard to plot."""
    now = store.clock()
    lag = {name: source["lag"] for name, source in report["sources"].items()}
    depth = {name: task["queue"]["open"] for name, task in report["tasks"].items() if task["queue"]}
    time_series.add_gauges(store, now, {"time": times.iso(now), "lag": lag, "open": depth})


def _counts_add_up(config: Config, store: Store) -> bool | None:
    """Tells whether each stage's outcomes add up to the records that it took. None while a batch is half stored."""
    names = [*config.sources(), *(stages.sample(name) for name, sample in config.samples.items() if not sample.of)]
    names += [stage(task) for task in config.tasks for stage in (stages.queue, stages.functions)]
    # A join's stages run in every shard. Each shard counts the whole batch as taken, and its part under the outcomes.
    joins = [stage(task) for task in config.tasks for stage in (stages.join_events, stages.join_labels)]
    for name in names + joins:
        shards = [counts for counts in counts_by_shard(store, name) if counts or name in joins]
        taken = {counts[TAKEN] for counts in shards}
        if len(taken) > 1:
            return None
        if sum(map(_sum_of_outcomes, shards)) != sum(taken):
            return False
    return True


def _sum_of_outcomes(counts: Counter[str]) -> int:
    return sum(count for name, count in counts.items() if name not in _NOT_OUTCOMES)


def _counts(store: Store, stage: str) -> dict[str, int]:
    return {outcome: count for outcome, count in sorted(store.counts(stage).items()) if count}


def _iso_or_none(moment: int | None) -> str | None:
    if moment is None or not NEVER // 2 < moment < FOREVER:
        return None
    return times.iso(moment)


def _source(config: Config, store: Store, name: str, settings: SourceSettings) -> Report:
    checkpoint = Checkpoint(name, store.home)
    counts = _counts(store, name)
    notes = checkpoint.notes()
    by_partition = checkpoint.read()
    if settings.topic:
        by_partition = with_current_lag(store, settings.topic, by_partition)
    positions = by_partition.values()
    return {
        "topic" if settings.topic else "path": settings.place(),
        "read": sum(counts.values()),
        "counts": counts,
        "lag": sum(position.lag or 0 for position in positions),
        "lost": sum(position.lost for position in positions),
        "first": _iso_or_none(watermarks.earliest(positions)),
        "clock": _iso_or_none(watermarks.source_watermark(positions)),
        "clock_held_by": _what_holds_watermark(by_partition, settings, store.clock()),
        "checked": _iso_or_none(watermarks.confirmed(positions)) if settings.topic else None,
        "partitions": {
            number: {
                "offset": position.offset and broker_offset(position.offset),
                "lag": position.lag,
                "clock": _iso_or_none(position.watermark),
            }
            for number, position in sorted(by_partition.items())
        },
        "last_dead_letter": Redactor(config).dead_letter_reason(notes.get("dead")),
        "fields_seen": sorted(note.removeprefix("seen:") for note in notes if note.startswith("seen:")),
    }


def _what_holds_watermark(positions: Mapping[int, Position], settings: SourceSettings, now: int) -> str:
    if not positions:
        return "nothing has been read"
    number, slowest = min(positions.items(), key=lambda item: (item[1].watermark, item[1].confirmed))
    if slowest.lag is None:
        return f"partition {number}, which no worker has read"
    if slowest.lag:
        return f"partition {number}, {slowest.lag:,} records behind"
    if settings.path:
        return "the end of the file"
    unchecked_for = now - slowest.confirmed
    if slowest.confirmed != NEVER and unchecked_for > times.MINUTE:
        return f"partition {number}, which no worker has checked for {times.format_duration(unchecked_for)}"
    if slowest.watermark == NEVER:
        return "the source, which has had no record yet"
    silent_for = max(0, now - watermarks.newest(positions.values()))
    return f"the source, silent for {times.format_duration(silent_for)}"


def _task(config: Config, store: Store, name: str) -> Report:
    task = config.tasks[name]
    return {
        "join": _join(config, store, name) if task.feedback else None,
        "queue": queue_status(config, store, name) if task.queue else None,
        "functions": _functions(config, store, name) if task.functions else None,
    }


def _functions(config: Config, store: Store, task: str) -> Report:
    failures = Checkpoint(stages.functions(task), store.home).notes()
    return {
        "events": _counts(store, stages.functions(task)),
        "votes": _counts(store, stages.function_votes(task)),
        "failures": {name: Redactor(config).failure(failure) for name, failure in failures.items()},
    }


def _join(config: Config, store: Store, name: str) -> Report:
    feedback = config.feedbacks()[name]
    packer = Packer(name, config.tasks[name], feedback, config.seed)
    shards = [JoinShard(shard, packer) for shard in store.shards]
    events = shards[0].events
    labels = shards[0].labels
    event_counts = _counts(store, events.stage)
    projected_bytes = round(sum(shard.bytes_per_microsecond() for shard in shards) * packer.rules.held_for)
    has_projection = projected_bytes and sum(event_counts.values()) >= _MIN_EVENTS_FOR_PROJECTION
    coverage = label_coverage(packer.rules, events.read().values(), labels.read().values())
    key_fields = [*(feedback.on or config.events.id), *feedback.id]
    return {
        "events": event_counts,
        "labels": _counts(store, labels.stage),
        "covered_since": _iso_or_none(coverage.since),
        "example_ids": {
            side: Redactor(config).example_ids(checkpoint.notes().get("examples"), key_fields)
            for side, checkpoint in (("events", events), ("labels", labels))
        },
        "projected_bytes": projected_bytes if has_projection else None,
    }


def queue_status(config: Config, store: Store, name: str) -> Report:
    queue = QueueStore(store, name, config.queue(name))
    schedule = schedule_of(config, name)
    item_counts = _counts(store, queue.checkpoint.stage)
    event_counts = {key: item_counts.pop(key) for key in _EVENT_COUNTS if key in item_counts}
    open_items, leased = queue.depth()
    next_close = None
    for start, _ in queue.candidates.cells(limit=1):
        next_close = times.iso(start if schedule.by_arrival else schedule.end(start))
    notes = queue.checkpoint.notes()
    return {
        "open": open_items,
        "leased": leased,
        "why_empty": None if open_items else _why_empty(event_counts, item_counts, next_close),
        "items": item_counts,
        "events": event_counts,
        "next_round_closes": next_close,
        "model": Redactor(config).failure(notes["model"]) if "model" in notes else None,
        "unusable_scores": notes.get("unusable_scores") == "1" and not notes["model"].startswith("learned"),
    }


def _why_empty(event_counts: Mapping[str, int], item_counts: Mapping[str, int], next_close: str | None) -> str:
    reasons = []
    if not event_counts.get("scored"):
        reasons.append("no traffic has been scored")
    if item_counts.get("queued"):
        reasons.append(f"all {item_counts['queued']:,} items so far are closed or expired")
    if next_close:
        reasons.append(f"the round is still open, until {next_close}")
    return "; ".join(reasons)
