"""How long natural labels take, and what that means for the window."""

from collections.abc import Mapping

import numpy as np

from streamsample.core.rows import DEFAULTED, LATE, OBSERVED, UNKNOWN
from streamsample.core.times import SECOND
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import Estimate, shares, sums
from streamsample.stats.quality import Figures

_CURVE_POINTS = 40
_OTHER_WINDOWS = (0.1, 0.25, 0.5, 1.5, 2.0)


def about_window(arrived: Evidence, window: int, late: int, clock: int, other: int | None = None) -> Figures:
    """`arrived` are the rows whose label is not the default, and `clock` the time up to which labels are complete.

    Delays are compared up to a reach, among the events that are old enough for all of them. That is `window + late`,
    past which no label is seen, or less while the traffic is young. So what the window misses is a lower bound.
    """
    missed = float(arrived["weight"][arrived["delay"] > window].sum())
    reach = min(window + late, max(0, int(clock - np.median(arrived["time"])))) if len(arrived) else 0
    arrived = arrived[(arrived["time"] + reach <= clock) & (arrived["delay"] <= reach)]
    arrived = arrived[np.argsort(arrived["delay"])]
    each = sums(arrived["weight"], np.zeros(len(arrived), np.bool_))
    running = np.vstack([np.zeros(each.shape[1]), each.cumsum(axis=0)])

    def caught(windows: list[float]) -> list[Figures]:
        within, total = running[np.searchsorted(arrived["delay"], windows, side="right")], running[-1]
        found = shares(within, total - within, total, total)
        return [{"seconds": window / SECOND, "caught": share} for window, share in zip(windows, found, strict=True)]

    quantiles = np.quantile(arrived["delay"].clip(0), np.linspace(0, 1, _CURVE_POINTS)) if len(arrived) else []
    others = {window, *(times * window for times in _OTHER_WINDOWS), *filter(None, [other])}
    after_window = running[-1] - (in_time := running[np.searchsorted(arrived["delay"], window, side="right")])
    is_seen = reach > window
    return {
        "seconds": window / SECOND,
        "seen_up_to_seconds": reach / SECOND,
        "missed_at_least": missed,
        "missed_share": shares(after_window * is_seen, in_time * is_seen, running[-1], running[-1])[0],
        "others": caught(sorted(length for length in others if length <= reach)),
        "curve": caught(sorted({*map(float, quantiles), min(window, reach), reach})) if len(arrived) else [],
    }


def cut_off(states: Mapping[str, int], left_out: Evidence, window: int) -> Estimate:
    """Of the held events whose window was covered and has closed, the share that had no label in time.

    `left_out` are the labelled events whose windows are open or uncovered.
    """
    one = sums(np.ones(1), np.zeros(1, np.bool_))[0]
    late = int((left_out["delay"] > window).sum())
    cut = one * max(0, sum(states.get(state, 0) for state in (LATE, UNKNOWN, DEFAULTED)) - late)
    in_time = one * max(0, states.get(OBSERVED, 0) - (len(left_out) - late))
    return shares(cut, in_time, cut + in_time, cut + in_time)[0]
