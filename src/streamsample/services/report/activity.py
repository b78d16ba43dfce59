"""Traffic, lag and labelling over time."""

from collections import Counter, defaultdict

from streamsample.core import times
from streamsample.labelling.rounds import Schedule
from streamsample.labelling.votes import latest_votes
from streamsample.services.report.reader import ReportReader
from streamsample.services.session import Session
from streamsample.stats.quality import Figures
from streamsample.store import stages, time_series
from streamsample.store.checkpoints import Checkpoint

_MOST_HOURS, _DAYS = 14 * 24, 60


def activity(session: Session) -> Figures:
    hours = (
        {}
        if session.config.events.is_row_ordered()
        else time_series.hours(Checkpoint(stages.EVENTS, session.store.home))
    )
    step = times.HOUR if not hours or max(hours) - min(hours) < _MOST_HOURS * times.HOUR else times.DAY
    traffic: Counter[int] = Counter()
    for start, count in hours.items():
        traffic[start - start % step] += count
    return {
        "step_seconds": step / times.SECOND,
        "traffic": [{"start": times.iso(start), "events": count} for start, count in traffic.items()],
        "readings": time_series.gauges(session.store, session.clock() - times.DAY),
    }


def spending(case: ReportReader) -> Figures:
    """Items by the day of their round, and what has become of them."""
    case.catch_up()
    queue, natural = case.session.config.queue(case.name), case.natural_labels()
    days: dict[str, Counter[str]] = defaultdict(lambda: Counter(picked=0, answered=0, skipped=0, by_feedback=0))
    for start, picks in sorted(case.annotation_history.rounds.items()):
        day = days[times.iso(start - start % times.DAY)]
        for pick in picks:
            votes = (
                latest_votes(case.annotation_history.answers[pick.id].votes)
                if pick.id in case.annotation_history.answers
                else []
            )
            is_answered = any(vote.label is not None for vote in votes)
            by_feedback = not is_answered and pick.id in natural
            day.update(picked=1, answered=int(is_answered), by_feedback=int(by_feedback))
            day["skipped"] += bool(votes) and not is_answered and not by_feedback
    return {
        "budget_a_day": queue.budget.items * times.DAY / queue.budget.period,
        "round_seconds": Schedule.of(queue, not case.has_times).length / times.SECOND,
        "days": [{"start": start, **counts} for start, counts in days.items()][-_DAYS:],
    }
