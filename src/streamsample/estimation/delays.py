"""How long natural labels take, and what that means for the window."""

from collections.abc import Mapping

import numpy as np

from streamsample.estimation.evidence import Evidence
from streamsample.estimation.intervals import Estimate, shares, sums
from streamsample.estimation.quality import Figures
from streamsample.joining.rules import LATE, OBSERVED, UNKNOWN, Rules
from streamsample.records.rows import DEFAULTED
from streamsample.records.times import SECOND

_CURVE_POINTS = 40
_OTHER_WINDOWS = (0.1, 0.25, 0.5, 1.5, 2.0)


def about_window(arrived: Evidence, rules: Rules, states: Mapping[str, int], other: int | None = None) -> Figures:
    """`arrived` are the rows whose label tells something that the default does not.

    No label later than `window + late` is ever seen, so what the window misses is a lower bound.
    """
    reach, arrived = rules.window + rules.late, arrived[np.argsort(arrived["delay"])]
    each = sums(arrived["weight"], np.zeros(len(arrived), np.bool_))
    running = np.vstack([np.zeros(each.shape[1]), each.cumsum(axis=0)])

    def caught(windows: list[float]) -> list[Figures]:
        within, total = running[np.searchsorted(arrived["delay"], windows, side="right")], running[-1]
        found = shares(within, total - within, total, total)
        return [{"seconds": window / SECOND, "caught": share} for window, share in zip(windows, found, strict=True)]

    quantiles = np.quantile(arrived["delay"].clip(0), np.linspace(0, 1, _CURVE_POINTS)) if len(arrived) else []
    others = {rules.window, *(times * rules.window for times in _OTHER_WINDOWS), *filter(None, [other])}
    is_late = arrived["delay"] > rules.window
    return {
        "seconds": rules.window / SECOND,
        "seen_up_to_seconds": reach / SECOND,
        "missed_at_least": float(arrived["weight"][is_late].sum()),
        "missed_share": shares(each[is_late].sum(axis=0), each[~is_late].sum(axis=0), running[-1], running[-1])[0],
        "cut_off": _cut_off(states),
        "others": caught(sorted(window for window in others if window <= reach)),
        "curve": caught(sorted({*map(float, quantiles), rules.window, reach})) if len(arrived) else [],
    }


def _cut_off(states: Mapping[str, int]) -> Estimate:
    """Of the held events whose fate is known, the share that had no label in time."""
    one = sums(np.ones(1), np.zeros(1, np.bool_))[0]
    cut, in_time = (
        one * sum(states.get(state, 0) for state in (LATE, UNKNOWN, DEFAULTED)),
        one * states.get(OBSERVED, 0),
    )
    return shares(cut, in_time, cut + in_time, cut + in_time)[0]
