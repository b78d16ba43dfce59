"""How long natural labels take to come, and so how many of them the join's window misses."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamsample.core.rows import DEFAULTED, LATE, OBSERVED, UNKNOWN
from streamsample.core.times import SECOND
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import Estimate, Sums, row_sums, shares, undefined
from streamsample.stats.quality import Figures

_CURVE_POINTS = 40
_WINDOW_MULTIPLES = (0.1, 0.25, 0.5, 1.5, 2.0)  # the other windows to compare the task's with


def window_figures(rows: Evidence, window: int, late: int, watermark: int, extra_window: int | None = None) -> Figures:
    """Returns the share of labels that the window misses, and the shares that other windows would catch.

    `rows` are those whose label is not the default, and labels are complete up to `watermark`.

    Delays are compared up to a horizon, among the events that are old enough to have shown any delay up to it. The
    horizon is `window + late`, past which no label is seen, or less while the traffic is young. So what the window
    misses is a lower bound.
    """
    horizon = 0
    if len(rows):
        median_age = max(0, int(watermark - np.median(rows["time"])))
        horizon = min(window + late, median_age)
    delays = _DelayDistribution(rows[(rows["time"] + horizon <= watermark) & (rows["delay"] <= horizon)])

    other_windows = {window, *(multiple * window for multiple in _WINDOW_MULTIPLES)}
    if extra_window:
        other_windows.add(extra_window)
    quantiles = delays.quantiles()
    curve_windows = {*quantiles, min(window, horizon), horizon}
    return {
        "seconds": window / SECOND,
        "seen_up_to_seconds": horizon / SECOND,
        "missed_at_least": float(rows["weight"][rows["delay"] > window].sum()),
        "missed_share": delays.share_after(window) if horizon > window else undefined(),
        "others": delays.caught_by(sorted(length for length in other_windows if length <= horizon)),
        "curve": delays.caught_by(sorted(curve_windows)) if quantiles else [],
    }


class _DelayDistribution:
    """The weighted distribution of the rows' delays."""

    def __init__(self, rows: Evidence) -> None:
        rows = rows[np.argsort(rows["delay"])]
        self._delays = rows["delay"]
        sums = row_sums(rows["weight"], np.zeros(len(rows), np.bool_))
        self._running_sums = np.vstack([np.zeros(sums.shape[1]), sums.cumsum(axis=0)])
        self._total = self._running_sums[-1]

    def quantiles(self) -> list[float]:
        """Returns the delays at which to plot the curve, or none if there are no rows."""
        if not len(self._delays):
            return []
        return list(map(float, np.quantile(self._delays.clip(0), np.linspace(0, 1, _CURVE_POINTS))))

    def caught_by(self, windows: Sequence[float]) -> list[Figures]:
        """Returns each window's length, with the share of the labels that it would catch."""
        in_time = self._within(windows)
        caught = shares(in_time, self._total - in_time, could_hit=self._total, could_miss=self._total)
        return [{"seconds": window / SECOND, "caught": share} for window, share in zip(windows, caught, strict=True)]

    def share_after(self, window: float) -> Estimate:
        in_time = self._within([window])
        return shares(self._total - in_time, in_time, could_hit=self._total, could_miss=self._total)[0]

    def _within(self, windows: Sequence[float]) -> Sums:
        return self._running_sums[np.searchsorted(self._delays, windows, side="right")]


def cut_off_share(state_counts: Mapping[str, int], left_out: Evidence, window: int) -> Estimate:
    """Returns the share that had no label in time, of the held events whose window was covered and has closed.

    `state_counts` are the join's counts of events by state. They include `left_out`, the labelled events whose windows
    are open or uncovered, so those are subtracted.
    """
    left_out_late = int((left_out["delay"] > window).sum())
    left_out_in_time = len(left_out) - left_out_late
    cut_off_count = sum(state_counts.get(state, 0) for state in (LATE, UNKNOWN, DEFAULTED)) - left_out_late
    in_time_count = state_counts.get(OBSERVED, 0) - left_out_in_time

    unit_row = row_sums(np.ones(1), np.zeros(1, np.bool_))[0]
    cut_off = unit_row * max(0, cut_off_count)
    in_time = unit_row * max(0, in_time_count)
    return shares(cut_off, in_time, could_hit=cut_off + in_time, could_miss=cut_off + in_time)[0]
