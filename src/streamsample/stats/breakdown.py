"""The figures of one kind of label: overall, per period and per group, each with the traffic that it covers."""

import math
from dataclasses import dataclass

import numpy as np

from streamsample.core import times
from streamsample.errors import InputError
from streamsample.stats.curves import curve
from streamsample.stats.evidence import Evidence, EvidenceBuilder, between
from streamsample.stats.quality import Figures, quality
from streamsample.stats.rounds import RoundTable, control_variate, round_coverage
from streamsample.stats.traffic import TrafficCounts

# Unless the user names a period, the shortest of these is used that gives few enough periods with enough rows in each.
_DEFAULT_PERIODS = (times.HOUR, 6 * times.HOUR, times.DAY, 7 * times.DAY, 28 * times.DAY, 364 * times.DAY)
_MAX_DEFAULT_PERIODS = 48
_MIN_ROWS_PER_PERIOD = 30
_MAX_PERIODS = 2000
_WEEK = 7 * times.DAY
_FIRST_MONDAY = 4 * times.DAY  # the epoch began on a Thursday


@dataclass(frozen=True, slots=True)
class ReportOptions:
    """The options of a report. Times and durations are in microseconds."""

    since: int | None = None
    until: int | None = None
    every: int | None = None  # the length of a period
    precision: float = 0.9  # the precision to find a threshold for
    window: int | None = None  # a join window to compare with the task's

    def __post_init__(self) -> None:
        if not 0 < self.precision <= 1:
            raise InputError(f"the precision {self.precision} should be a share above 0 and up to 1, such as 0.9")
        since, until = self.span
        if since >= until:
            raise InputError("since should be earlier than until")

    @property
    def span(self) -> tuple[float, float]:
        """`since` and `until`, infinite where they are not given."""
        since = -math.inf if self.since is None else self.since
        until = math.inf if self.until is None else self.until
        return since, until


@dataclass(frozen=True, slots=True)
class LabelledSample:
    """The weighted rows of one kind of label, and the traffic that they are a sample of."""

    builder: EvidenceBuilder  # the one that made the rows
    rows: Evidence
    traffic: TrafficCounts
    rounds: RoundTable | None = None  # only if the rows are the queue's picks

    @property
    def has_model_weights(self) -> bool:
        """Whether the online model influenced the weights, as it does those of the queue's picks."""
        return self.rounds is not None

    def figures(self, rows: Evidence, since: float = -math.inf, until: float = math.inf) -> Figures:
        """Returns the coverage and production's quality. `rows` are this sample's rows between the two times."""
        if self.rounds is None:
            sampled_events = rows["weight"].sum()
            control = None
        else:
            sampled_events, is_inside = round_coverage(rows, self.rounds, self.traffic, since, until)
            control = control_variate(rows, self.rounds, is_inside)
        return {
            "coverage": self._coverage(rows, sampled_events, self.traffic.count(since, until)),
            **quality(self.builder.task, rows, self.has_model_weights, control),
        }

    def _coverage(self, rows: Evidence, sampled_events: float, all_events: float | None) -> float | None:
        """Returns the share of the traffic that the rows' figures stand for, or None if the traffic is not known."""
        has_uncounted_events = len(rows) and rows["time"].min() < self.traffic.complete_since
        if not all_events or has_uncounted_events:
            return None
        sampled_share = min(1.0, float(sampled_events / all_events))
        return round(sampled_share * self._judged_share(rows), 9)

    def _judged_share(self, rows: Evidence) -> float:
        """Returns the share of the rows' weight for which production's prediction can be judged."""
        task = self.builder.task
        if not len(rows) or not task.production_fields():
            return 1.0
        is_judged = ~np.isnan(rows["prediction"])
        if task.numeric:  # the error of a skipped item could be anything, so no interval can allow for it
            is_judged &= ~np.isnan(rows["label"])
        return float(np.average(is_judged, weights=rows["weight"]))


def breakdown(sample: LabelledSample, question: ReportOptions, has_times: bool) -> Figures:
    """Returns the sample's overall figures and curves, and its figures per period and per group."""
    rows = between(sample.rows, *question.span)
    overall = sample.figures(rows, *question.span)
    period = None
    if has_times and len(rows):
        period = question.every or _default_period(rows)
    return overall | {
        "curves": _curves(sample, rows, question.precision),
        "period_seconds": period / times.SECOND if period else None,
        "periods": _per_period(sample, question, rows, period) if period else [],
        "groups": _per_group(sample, rows, overall["coverage"]) if sample.builder.by else [],
    }


def _curves(sample: LabelledSample, rows: Evidence, wanted_precision: float) -> list[Figures]:
    classes = sample.builder.task.classes or []
    return [
        {"label": classes[class_index], **curve(rows, sample.has_model_weights, column, class_index, wanted_precision)}
        for column, class_index in enumerate(sample.builder.curve_classes)
    ]


def _default_period(rows: Evidence) -> int:
    """Returns the shortest period that gives few enough of them, each with enough labels to say something."""
    max_periods = min(_MAX_DEFAULT_PERIODS, max(4, len(rows) // _MIN_ROWS_PER_PERIOD))
    duration = np.ptp(rows["time"])
    for period in _DEFAULT_PERIODS:
        if duration < max_periods * period:
            return period
    return _DEFAULT_PERIODS[-1]


def _per_period(sample: LabelledSample, question: ReportOptions, rows: Evidence, period: int) -> list[Figures]:
    origin = _FIRST_MONDAY if period % _WEEK == 0 else 0
    rows_by_start = _split(rows, rows["time"] - (rows["time"] - origin) % period)
    if len(rows_by_start) > _MAX_PERIODS:
        length = times.format_duration(period)
        raise InputError(f"periods of {length} would number {len(rows_by_start):,}; the limit is {_MAX_PERIODS:,}")
    since, until = question.span
    return [
        {"start": times.iso(start), **sample.figures(period_rows, max(since, start), min(until, start + period))}
        for start, period_rows in rows_by_start.items()
    ]


def _per_group(sample: LabelledSample, rows: Evidence, overall_coverage: float | None) -> list[Figures]:
    """Returns each group's figures, the heaviest group first. Its coverage is a share of all the traffic."""
    values = list(sample.builder.group_codes)
    total_weight = rows["weight"].sum()
    rows_by_code = _split(rows, rows["group"])
    groups = []
    for code in sorted(rows_by_code, key=lambda code: -rows_by_code[code]["weight"].sum()):
        group_rows = rows_by_code[code]
        share = float(group_rows["weight"].sum() / total_weight)
        coverage = None if overall_coverage is None else overall_coverage * share
        figures = quality(sample.builder.task, group_rows, sample.has_model_weights)
        groups.append({"value": values[code], "coverage": coverage, **figures})
    return groups


def _split(rows: Evidence, keys: np.ndarray) -> dict[int, Evidence]:
    """Groups the rows by their keys, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    distinct_keys, first_indexes = np.unique(keys[order], return_index=True)
    return dict(zip(distinct_keys.tolist(), np.split(rows[order], first_indexes)[1:], strict=True))
