"""The figures of one kind of label: overall, per period and per group, each with the traffic that it covers."""

import math
from dataclasses import dataclass

import numpy as np

from streamsample.core import times
from streamsample.core.values import Floats, Mask
from streamsample.errors import InputError
from streamsample.stats.curves import curve
from streamsample.stats.evidence import Evidence, EvidenceBuilder, Rounds, Timeline, control
from streamsample.stats.quality import Figures, quality

_PERIODS = (times.HOUR, 6 * times.HOUR, times.DAY, 7 * times.DAY, 28 * times.DAY, 364 * times.DAY)
_USUAL_PERIODS, _MAX_PERIODS, _LEAST_PER_PERIOD = 48, 2000, 30
_MONDAY = 4 * times.DAY


@dataclass(frozen=True, slots=True)
class Question:
    since: int | None = None
    until: int | None = None
    every: int | None = None
    precision: float = 0.9
    window: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.precision <= 1:
            raise InputError(f"the precision {self.precision} should be a share above 0 and up to 1, such as 0.9")
        if self.span[0] >= self.span[1]:
            raise InputError("since should be earlier than until")

    @property
    def span(self) -> tuple[float, float]:
        return -math.inf if self.since is None else self.since, math.inf if self.until is None else self.until


@dataclass(frozen=True, slots=True)
class Basis:
    """One kind of label, and the traffic that it is a sample of."""

    columns: EvidenceBuilder
    rows: Evidence
    timeline: Timeline
    rounds: Rounds | None = None  # for the queue's picks

    @property
    def is_erratic(self) -> bool:
        return self.rounds is not None

    def figures(self, rows: Evidence, since: float = -math.inf, until: float = math.inf) -> Figures:
        """`rows` are those of the basis between the two times."""
        task = self.columns.task
        total = self.timeline.known_events(since, until)
        if len(rows) and rows["time"].min() < self.timeline.complete_since:
            total = None
        sampled, foretold = rows["weight"].sum(), None
        if self.rounds is not None:
            sampled, is_whole = self._in_rounds(self.rounds, rows, since, until)
            foretold = control(rows, self.rounds, is_whole)
        # A figure covers no event that production said nothing of, nor a skipped one whose error could be anything.
        is_judged = ~np.isnan(rows["prediction"] + (rows["label"] if task.numeric else 0))
        judged = np.average(is_judged, weights=rows["weight"]) if len(rows) and task.production_fields() else 1
        coverage = round(min(1.0, float(sampled / total)) * float(judged), 9) if total else None
        return {"coverage": coverage, **quality(task, rows, self.is_erratic, foretold)}

    def _in_rounds(self, rounds: Rounds, rows: Evidence, since: float, until: float) -> tuple[float, Mask]:
        """How many events between two times were in sampled rounds, and which rounds lie wholly between them."""
        starts, ends, events = rounds["start"], rounds["end"], self.timeline.events
        is_within = (starts >= since) & (ends <= until)
        part = events(np.maximum(starts, since), np.minimum(ends, until)) / np.maximum(1e-9, events(starts, ends))
        part[is_within] = 1
        # The times of a round's late events are known only from those that were sampled.
        has_late = rounds["late_weight"] > 0
        late_part = np.divide(late_weights(rows, rounds), rounds["late_weight"], out=part.copy(), where=has_late)
        counts = part * (rounds["events"] - rounds["late"]) + late_part * rounds["late"]
        return counts[rounds["covered"]].sum() if len(rows) else 0, is_within & np.isclose(late_part, 1)


def late_weights(rows: Evidence, rounds: Rounds) -> Floats:
    """Per round that had late events, the weight of its rows from before its start."""
    is_late = (rounds["late"][rows["round"]] > 0) & (rows["time"] < rounds["start"][rows["round"]])
    return np.bincount(rows["round"], rows["weight"] * is_late, len(rounds)).astype(np.float64)


def breakdown(basis: Basis, question: Question, has_times: bool) -> Figures:
    rows, classes = between(basis.rows, *question.span), basis.columns.task.classes or []
    whole = basis.figures(rows, *question.span)
    curves = [
        {"label": classes[target], **curve(rows, basis.is_erratic, column, target, question.precision)}
        for column, target in enumerate(basis.columns.curves)
    ]
    every = (question.every or _period(rows)) if has_times and len(rows) else None
    return whole | {
        "curves": curves,
        "period_seconds": every and every / times.SECOND,
        "periods": _periods(basis, question, rows, every) if every else [],
        "groups": _groups(basis, rows, whole["coverage"]) if basis.columns.by else [],
    }


def between(rows: Evidence, since: float, until: float) -> Evidence:
    return rows[(rows["time"] >= since) & (rows["time"] < until)]


def _period(rows: Evidence) -> int:
    """The shortest that gives few enough periods, each with enough labels to say something."""
    most = min(_USUAL_PERIODS, max(4, len(rows) // _LEAST_PER_PERIOD))
    return next((period for period in _PERIODS if np.ptp(rows["time"]) < most * period), _PERIODS[-1])


def _periods(basis: Basis, question: Question, rows: Evidence, every: int) -> list[Figures]:
    origin, (since, until) = _MONDAY if every % (7 * times.DAY) == 0 else 0, question.span
    starts, parts = _split(rows, rows["time"] - (rows["time"] - origin) % every)
    if len(starts) > _MAX_PERIODS:
        raise InputError(f"periods of {times.span(every)} would number {len(starts):,}; the limit is {_MAX_PERIODS:,}")
    return [
        {"start": times.iso(start), **basis.figures(part, max(since, start), min(until, start + every))}
        for start, part in zip(starts, parts, strict=True)
    ]


def _groups(basis: Basis, rows: Evidence, coverage: float | None) -> list[Figures]:
    names, total = list(basis.columns.groups), rows["weight"].sum()
    found = sorted(zip(*_split(rows, rows["group"]), strict=True), key=lambda group: -group[1]["weight"].sum())
    return [
        {"value": names[code], "coverage": coverage and coverage * float(part["weight"].sum() / total)}
        | quality(basis.columns.task, part, basis.is_erratic)
        for code, part in found
    ]


def _split(rows: Evidence, keys: np.ndarray) -> tuple[list[int], list[Evidence]]:
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return distinct.tolist(), np.split(rows[order], firsts)[1:]
