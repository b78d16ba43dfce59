"""`report`: production's quality by people's answers and by natural labels, as docs/report.md describes it."""

import math
from dataclasses import dataclass

import numpy as np

from streamsample.errors import InputError
from streamsample.estimation.curves import curve
from streamsample.estimation.delays import about_window
from streamsample.estimation.evidence import TRAFFIC, Evidence, Traffic, control, overlap
from streamsample.estimation.quality import Figures, quality
from streamsample.joining import clocks, rules
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import about_annotators
from streamsample.records import times
from streamsample.records.parsing import loads
from streamsample.reporting.casework import Casework
from streamsample.store import charts
from streamsample.store.positions import Track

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

    rows: Evidence
    traffic: Traffic
    total: int  # events in all, since `traffic` may lack the oldest or the newest
    is_by_round: bool


def report(case: Casework, question: Question) -> Figures:
    if case.session.config.events.is_row_ordered() and (question.since, question.until, question.every) != (None,) * 3:
        raise InputError("the events have no times to cut them by; set events.time")
    if not case.task.queue and not case.task.feedback:
        raise InputError(f'the task "{case.name}" gets no labels to report on; give it feedback or a queue')
    case.catch_up()
    task, votes = case.task, [answer.votes for answer in case.logbook.answers.values()]
    found = {
        "task": case.name,
        "by": case.by,
        "has_predictions": bool(task.production_fields()),
        "wanted_precision": question.precision,
        "answers": task.queue and answers_section(case, question),
        "feedback": task.feedback and _feedback_section(case, question, Rules(task, task.feedback)),
        "annotators": task.queue and about_annotators(task, votes),
    }
    if case.by and list(case.columns.groups)[1:] == [None]:
        raise InputError(f'no labelled event has a value for "{case.by}"; is that its name?')
    return found


def answers_section(case: Casework, question: Question) -> Figures:
    drawn = case.logbook.sample(case.natural_labels())
    rounds = {start: picks[0].round for start, picks in case.logbook.rounds.items() if picks}
    places, covered = {start: at for at, start in enumerate(rounds)}, {one.pick.round.start for one in drawn}
    spans = [
        (r.start, r.end, r.events, r.start in covered, r.confidence_sum, r.confidence_count) for r in rounds.values()
    ]
    rows = case.columns.evidence(
        [loads(one.pick.item.event) for one in drawn],
        [one.label for one in drawn],
        time=[times.from_iso(one.pick.item.time) for one in drawn],
        weight=[one.weight for one in drawn],
        span=[places[one.pick.round.start] for one in drawn],
    )
    counts = case.session.store.counts(f"queue:{case.name}")
    return _section(case, question, Basis(rows, np.array(spans, TRAFFIC), counts["scored"] + counts["too_late"], True))


def _feedback_section(case: Casework, question: Question, join: Rules) -> Figures:
    if question.window and question.window > join.window + join.late:
        reach = times.span(join.window + join.late)
        raise InputError(f"no label later than window + late = {reach} is seen, so a longer window cannot be judged")
    store, (rows, is_default) = case.session.store, case.outcomes.standing()
    states = store.counts(f"held-events:{case.name}")
    if join.default is not None:
        if states[rules.WAITING]:  # an open window has a row only if its label has come, which favours that label
            clock = clocks.source_clock(Track(f"held-labels:{case.name}", store.home).read().values())
            is_closed = rows["time"] <= rows["time"][is_default].max(initial=clock - join.closes_after)
            rows, is_default = rows[is_closed], is_default[is_closed]
        is_default = rows["label"] == (case.task.classes.index(join.default) if case.task.classes else join.default)
    hours = charts.hours(Track(f"held-events:{case.name}", store.home))
    traffic = np.array([(start, start + times.HOUR, count, False, 0, 0) for start, count in hours.items()], TRAFFIC)
    total = states.total() - states["filtered"] - states[rules.REPEAT] - states[rules.CONFLICT]
    window = about_window(_between(rows[~is_default], *question.span), join, states, question.window)
    return _section(case, question, Basis(rows, traffic, total, False)) | {"window": window}


def _section(case: Casework, question: Question, basis: Basis) -> Figures:
    rows, classes = _between(basis.rows, *question.span), case.task.classes or []
    whole = _figures(case, basis, rows, *question.span)
    curves = [
        {"label": classes[target], **curve(rows, column, target, question.precision)}
        for column, target in enumerate(case.columns.curves)
    ]
    has_times = len(rows) and not case.session.config.events.is_row_ordered()
    every = (question.every or _period(rows)) if has_times else None
    return whole | {
        "curves": curves,
        "period_seconds": every and every / times.SECOND,
        "periods": _periods(case, question, basis, rows, every) if every else [],
        "groups": _groups(case, rows, whole["coverage"]) if case.by else [],
    }


def _between(rows: Evidence, since: float, until: float) -> Evidence:
    return rows[(rows["time"] >= since) & (rows["time"] < until)]


def _figures(case: Casework, basis: Basis, rows: Evidence, since: float, until: float) -> Figures:
    inside = overlap(basis.traffic, since, until)
    events = inside * basis.traffic["events"]
    total = events.sum()
    if math.isinf(since) and math.isinf(until):
        total = max(total, basis.total) if basis.is_by_round else basis.total
    sampled = events[basis.traffic["covered"]].sum() if basis.is_by_round else rows["weight"].sum()
    # A figure covers no event that production said nothing of, nor a skipped one whose error could be anything.
    is_judged = ~np.isnan(rows["prediction"] + (rows["label"] if case.task.numeric else 0))
    judged = np.average(is_judged, weights=rows["weight"]) if len(rows) and case.task.production_fields() else 1
    coverage = min(1.0, float(sampled / total)) * float(judged) if total else None
    return {"coverage": coverage, **quality(case.task, rows, control(rows, basis.traffic, inside == 1))}


def _period(rows: Evidence) -> int:
    """The shortest that gives few enough periods, each with enough labels to say something."""
    most = min(_USUAL_PERIODS, max(2, len(rows) // _LEAST_PER_PERIOD))
    return next((period for period in _PERIODS if np.ptp(rows["time"]) < most * period), _PERIODS[-1])


def _periods(case: Casework, question: Question, basis: Basis, rows: Evidence, every: int) -> list[Figures]:
    origin, (since, until) = _MONDAY if every % (7 * times.DAY) == 0 else 0, question.span
    starts, parts = _split(rows, rows["time"] - (rows["time"] - origin) % every)
    if len(starts) > _MAX_PERIODS:
        raise InputError(f"periods of {times.span(every)} would number {len(starts):,}; the limit is {_MAX_PERIODS:,}")
    return [
        {"start": times.iso(start), **_figures(case, basis, part, max(since, start), min(until, start + every))}
        for start, part in zip(starts, parts, strict=True)
    ]


def _groups(case: Casework, rows: Evidence, coverage: float | None) -> list[Figures]:
    names, total = list(case.columns.groups), rows["weight"].sum()
    found = sorted(zip(*_split(rows, rows["group"]), strict=True), key=lambda group: -group[1]["weight"].sum())
    return [
        {"value": names[code], "coverage": coverage and coverage * float(part["weight"].sum() / total)}
        | quality(case.task, part)
        for code, part in found
    ]


def _split(rows: Evidence, keys: np.ndarray) -> tuple[list[int], list[Evidence]]:
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return distinct.tolist(), np.split(rows[order], firsts)[1:]
