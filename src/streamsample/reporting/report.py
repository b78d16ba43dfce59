"""`report`: production's quality by people's answers and by natural labels, as docs/report.md describes it."""

import numpy as np

from streamsample.errors import InputError
from streamsample.estimation.breakdown import Basis, Question, between, breakdown
from streamsample.estimation.delays import about_window
from streamsample.estimation.evidence import TRAFFIC
from streamsample.estimation.quality import Figures
from streamsample.joining import clocks, rules
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import about_annotators
from streamsample.records import times
from streamsample.reporting.casework import Casework
from streamsample.store import charts
from streamsample.store.positions import Track


def report(case: Casework, question: Question) -> Figures:
    if not case.has_times and (question.since, question.until, question.every) != (None,) * 3:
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
        "answers": task.queue and _answers_section(case, question),
        "feedback": task.feedback and _feedback_section(case, question, Rules(task, task.feedback)),
        "annotators": task.queue and about_annotators(task, votes),
    }
    if case.by and list(case.columns.groups)[1:] == [None]:
        raise InputError(f'no labelled event has a value for "{case.by}"; is that its name?')
    return found


def _answers_section(case: Casework, question: Question) -> Figures:
    counts = case.session.store.counts(f"queue:{case.name}")
    basis = Basis.of_rounds(case.columns, case.logbook, case.natural_labels(), counts["scored"] + counts["too_late"])
    return breakdown(basis, question, case.has_times)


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
    window = about_window(between(rows[~is_default], *question.span), join, states, question.window)
    return breakdown(Basis(case.columns, rows, traffic, total, False), question, case.has_times) | {"window": window}
