"""Winds a labelled row back to what was known at an earlier time, by the times that its labels carry."""

from functools import lru_cache

from msgspec import UNSET
from msgspec.structs import replace

from streamsample.core.rows import ANSWER, DEFAULTED, FUNCTION, OBSERVED, WITHDRAWN, LabelledRow
from streamsample.core.times import from_iso, iso
from streamsample.joining.rules import Rules, TimedLabel

_cached_iso = lru_cache(iso)  # row after row asks about the same moment


def as_of(row: LabelledRow, moment: int, rules: Rules | None) -> LabelledRow | None:
    """Returns the row as it stood at `moment`, or None if its label was not known then.

    `rules` are those of the task's join, if it has one. For a row of people's answers only the votes are wound back, so
    the caller must work out its label again.
    """
    cutoff = _cached_iso(moment)  # a row's times are ISO strings, which sort as the times do
    if row.time > cutoff:
        return None
    if row.source == ANSWER:
        votes = [vote for vote in row.votes or () if vote.time <= cutoff]
        return replace(row, state=OBSERVED, revision=len(votes), votes=votes) if votes else None
    if row.state == WITHDRAWN:
        return None
    if row.source == FUNCTION or row.state == DEFAULTED or rules is None:
        return row if row.label_time <= cutoff else None
    if row.label_time <= cutoff and (not row.history or max(time for time, _ in row.history) <= cutoff):
        return row
    return _joined_again(row, moment, rules)


def _joined_again(row: LabelledRow, moment: int, rules: Rules) -> LabelledRow | None:
    """Applies the join's rules to only those of the row's labels that had come by `moment`."""
    cutoff = _cached_iso(moment)
    event_time = from_iso(row.time)
    history = row.history or []
    known = [(time, label) for time, label in history if time <= cutoff]
    if not known:
        window_end = event_time + rules.window
        if rules.default is None or window_end > moment:
            return None
        return replace(row, label=rules.default, state=DEFAULTED, revision=0, label_time=iso(window_end), history=UNSET)

    is_history_cut_short = len(history) < row.revision
    if is_history_cut_short and len(known) == len(history):
        return None  # the labels that the history does not list may have come by then too
    outcome = rules.outcome_of(event_time, [TimedLabel(from_iso(time), 0, label) for time, label in known])
    return replace(
        row,
        label=outcome.label,
        state=outcome.state,
        label_time=iso(outcome.label_time),
        revision=len(known),
        history=known if len(known) > 1 else UNSET,
    )
