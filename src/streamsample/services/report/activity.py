"""The dashboard's charts over time: traffic, lag, and what became of the queue's budget."""

from collections import Counter, defaultdict
from collections.abc import Container

from streamsample.core import times
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.rounds import Schedule
from streamsample.labelling.votes import latest_votes
from streamsample.services.report.reader import ReportReader
from streamsample.services.session import Session
from streamsample.stats.quality import Figures
from streamsample.store import stages, time_series
from streamsample.store.checkpoints import Checkpoint

_MAX_SPAN_BY_HOUR = 14 * times.DAY  # longer traffic is counted by the day
_MAX_SPENDING_DAYS = 60


def activity(session: Session) -> Figures:
    """Returns the events per hour or day of event time, and the last day's gauges of lag and queue depth."""
    events_by_hour = {}
    if not session.config.events.is_row_ordered():
        events_by_hour = time_series.hours(Checkpoint(stages.EVENTS, session.store.home))
    span = max(events_by_hour, default=0) - min(events_by_hour, default=0)
    step = times.HOUR if span < _MAX_SPAN_BY_HOUR else times.DAY
    events_by_step: Counter[int] = Counter()
    for start, count in events_by_hour.items():
        events_by_step[start - start % step] += count
    return {
        "step_seconds": step / times.SECOND,
        "traffic": [{"start": times.iso(start), "events": count} for start, count in events_by_step.items()],
        "readings": time_series.gauges(session.store, session.clock() - times.DAY),
    }


def spending(reader: ReportReader) -> Figures:
    """Returns the queue's budget and, for each day, how many items its rounds picked and what became of them."""
    reader.catch_up()
    queue = reader.session.config.queue(reader.name)
    history = reader.annotation_history
    natural_labels = reader.natural_labels_of_picks()
    days: dict[str, Counter[str]] = defaultdict(lambda: Counter(picked=0, answered=0, skipped=0, by_feedback=0))
    for start, picks in sorted(history.rounds.items()):
        counts = days[times.iso(start - start % times.DAY)]
        counts["picked"] += len(picks)
        for pick in picks:
            if result := _result_of(pick.id, history, natural_labels):
                counts[result] += 1
    return {
        "budget_a_day": queue.budget.items * times.DAY / queue.budget.period,
        "round_seconds": Schedule.of(queue, not reader.has_times).length / times.SECOND,
        "days": [{"start": start, **counts} for start, counts in days.items()][-_MAX_SPENDING_DAYS:],
    }


def _result_of(item_id: str, history: AnnotationHistory, naturally_labelled: Container[str]) -> str | None:
    """Returns what became of an item, or None if nobody has voted on it and it has no natural label."""
    answer = history.answers.get(item_id)
    votes = latest_votes(answer.votes) if answer else []
    if any(vote.label is not None for vote in votes):
        return "answered"
    if item_id in naturally_labelled:
        return "by_feedback"
    return "skipped" if votes else None
