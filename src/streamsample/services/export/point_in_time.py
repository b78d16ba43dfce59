"""A labelled row as it stood at an earlier time, by the times that its labels carry."""

from functools import lru_cache

from msgspec import UNSET
from msgspec.structs import replace

from streamsample.core.rows import ANSWER, DEFAULTED, FUNCTION, OBSERVED, WITHDRAWN, LabelledRow
from streamsample.core.times import from_iso, iso
from streamsample.joining.rules import Rules, TimedLabel

_spelled = lru_cache(iso)  # row after row asks about the same moment


def as_of(row: LabelledRow, moment: int, rules: Rules | None) -> LabelledRow | None:
    """None if nothing was known. A row from people still needs its votes counted."""
    then = _spelled(moment)
    if row.source == ANSWER:
        votes = [vote for vote in row.votes or () if vote.time <= then]
        return replace(row, state=OBSERVED, revision=len(votes), votes=votes) if votes and row.time <= then else None
    if row.time > then or row.state == WITHDRAWN:
        return None
    if row.source == FUNCTION or row.state == DEFAULTED or rules is None:
        return row if row.label_time <= then else None
    if row.label_time <= then and (not row.history or max(stamp for stamp, _ in row.history) <= then):
        return row
    known, time = [(stamp, label) for stamp, label in row.history or () if stamp <= then], from_iso(row.time)
    if known and len(known) == len(row.history or ()) < row.revision:
        return None  # labels past the history's end may have come by then
    if known:
        outcome = rules.judge(time, [TimedLabel(from_iso(stamp), 0, label) for stamp, label in known])
        judged = {"label": outcome.label, "state": outcome.state, "label_time": iso(outcome.label_time)}
        return replace(row, **judged, revision=len(known), history=known if len(known) > 1 else UNSET)
    if rules.default is None or time + rules.window > moment:
        return None
    return replace(
        row, label=rules.default, state=DEFAULTED, revision=0, label_time=iso(time + rules.window), history=UNSET
    )
