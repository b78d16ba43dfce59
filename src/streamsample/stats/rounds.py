"""What the totals of a queue's closed rounds add to its picks: the traffic that they cover, and a control variate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsample.core.values import Floats, Mask
from streamsample.stats.evidence import Evidence
from streamsample.stats.traffic import TrafficCounts

RoundTable = NDArray[np.void]  # a structured array with one row per closed round, of ROUND_DTYPE
ROUND_DTYPE = np.dtype(
    [
        ("start", "i8"),
        ("end", "i8"),
        ("is_sampled", "?"),  # whether the evidence has any of the round's picks
        ("events", "f8"),  # all that competed in the round
        ("confidence_sum", "f8"),  # of production's confidence, over the events that had one
        ("confidence_count", "f8"),
        ("late_events", "f8"),  # those of the events whose own round had closed long before they came
        ("late_weight", "f8"),  # the weight of the sampled late events
    ]
)


class RoundCoverage(NamedTuple):
    """What the rounds cover of a span of time."""

    events: float  # how many of the span's events were in sampled rounds
    is_inside: Mask  # for each round, whether all of it lies in the span


def late_weights(rows: Evidence, rounds: RoundTable) -> Floats:
    """Returns the weight of each round's rows from before its start, or 0 for a round that had no late events."""
    had_late_events = rounds["late_events"][rows["round"]] > 0
    is_late = had_late_events & (rows["time"] < rounds["start"][rows["round"]])
    return np.bincount(rows["round"][is_late], rows["weight"][is_late], len(rounds)).astype(np.float64)


def round_coverage(
    rows: Evidence, rounds: RoundTable, traffic: TrafficCounts, since: float, until: float
) -> RoundCoverage:
    """Returns what the rounds cover between two times. `rows` are the picks between those times."""
    starts = rounds["start"]
    ends = rounds["end"]
    is_within = (starts >= since) & (ends <= until)
    overlap = traffic.estimate(np.maximum(starts, since), np.minimum(ends, until))
    share_in_span = overlap / np.maximum(1e-9, traffic.estimate(starts, ends))
    share_in_span[is_within] = 1

    # The times of a round's late events are known only from those that were sampled.
    late_share_in_span = np.divide(
        late_weights(rows, rounds), rounds["late_weight"], out=share_in_span.copy(), where=rounds["late_weight"] > 0
    )
    late_events = rounds["late_events"]
    events_in_span = share_in_span * (rounds["events"] - late_events) + late_share_in_span * late_events
    covered_events = events_in_span[rounds["is_sampled"]].sum() if len(rows) else 0
    return RoundCoverage(covered_events, is_within & np.isclose(late_share_in_span, 1))


def control_variate(rows: Evidence, rounds: RoundTable, is_inside: Mask) -> Floats:
    """Returns production's confidence in each row, less its mean over the traffic.

    The mean is known only for whole rounds, so a row gets 0 unless its round `is_inside` the span that `rows` are from.
    """
    is_usable = is_inside & rounds["is_sampled"]
    count = rounds["confidence_count"][is_usable].sum()
    if not count:
        return np.zeros(len(rows))
    mean_confidence = rounds["confidence_sum"][is_usable].sum() / count
    centred = np.nan_to_num(rows["confidence"] - mean_confidence)
    return np.where(is_usable[rows["round"]], centred, 0.0)
