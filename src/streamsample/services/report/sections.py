"""`report`: production's quality by people's answers and by natural labels, as docs/report.md describes it."""

import math

from streamsample.config.feedback import Feedback
from streamsample.core import times, watermarks
from streamsample.errors import InputError
from streamsample.joining import rules
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import about_annotators
from streamsample.services.report.reader import ReportReader
from streamsample.services.report.rounds import basis_of_rounds
from streamsample.services.results import labels_complete_until
from streamsample.stats.breakdown import Basis, Question, between, breakdown
from streamsample.stats.delays import about_window, cut_off
from streamsample.stats.evidence import Timeline
from streamsample.stats.quality import Figures
from streamsample.store import stages, time_series
from streamsample.store.checkpoints import Checkpoint


def report(case: ReportReader, question: Question) -> Figures:
    if not case.has_times and (question.since, question.until, question.every) != (None,) * 3:
        raise InputError("the events have no times to cut them by; set events.time")
    if not case.task.queue and not case.task.feedback:
        raise InputError(f'the task "{case.name}" gets no labels to report on; give it feedback or a queue')
    case.catch_up()
    task, votes = case.task, [answer.votes for answer in case.annotation_history.answers.values()]
    found = {
        "task": case.name,
        "by": case.by,
        "has_predictions": bool(task.production_fields()),
        "wanted_precision": question.precision,
        "answers": task.queue and _answers_section(case, question),
        "feedback": task.feedback and _feedback_section(case, question, task.feedback),
        "annotators": task.queue and about_annotators(task, votes),
    }
    if case.by and list(case.columns.groups)[1:] == [None]:
        raise InputError(f'no labelled event has a value for "{case.by}"; is that its name?')
    return found


def _answers_section(case: ReportReader, question: Question) -> Figures:
    counts = case.session.store.counts(stages.queue(case.name))
    timeline = _timeline(case, counts["scored"] + counts["filtered"] + counts["too_late"])
    basis = basis_of_rounds(case.columns, case.annotation_history, case.natural_labels(), timeline)
    return breakdown(basis, question, case.has_times)


def _feedback_section(case: ReportReader, question: Question, feedback: Feedback) -> Figures:
    join, store, task = Rules(case.task, feedback), case.session.store, case.task
    if question.window and question.window > join.window + join.late:
        reach = times.span(join.window + join.late)
        raise InputError(f"no label later than window + late = {reach} is seen, so a longer window cannot be judged")
    rows, is_default = case.outcomes.standing()
    states = store.counts(stages.join_events(case.name))
    clock = labels_complete_until(case.session, case.name, int(rows["time"][is_default].max(initial=watermarks.NEVER)))
    default = task.classes.index(join.default) if task.classes and join.default is not None else join.default
    is_covered, is_open = case.windows.are_covered(rows["time"]), case.windows.are_open(rows["time"])
    arrived = between(rows[is_covered & (rows["label"] != default)], *question.span)
    window = about_window(arrived, join.window, join.late, clock, question.window)
    is_counted = is_covered & ~is_open if join.needs_whole_windows else ~is_open
    timeline = _timeline(case, states.total() - states[rules.REPEAT] - states[rules.CONFLICT])
    is_in_states = rows["time"] >= timeline.complete_since
    window["cut_off"] = cut_off(states, rows[is_in_states & ~is_counted & ~is_default], join.window)
    left_out = {"open": 0, "uncovered": 0}
    if join.needs_whole_windows:
        left_out["open"] = len(between(rows[is_open], *question.span))
        left_out["uncovered"] = len(between(rows[~is_open & ~is_covered], *question.span))
        rows = rows[is_counted]
    found = breakdown(Basis(case.columns, rows, timeline), question, case.has_times)
    return found | {"left_out": left_out, "window": window}


def _timeline(case: ReportReader, total: int) -> Timeline:
    """All of the pipeline's events, of which the task has been given `total`."""
    checkpoint = Checkpoint(stages.EVENTS, case.session.store.home)
    positions = checkpoint.read().values()
    span = watermarks.earliest(positions) or watermarks.NEVER, watermarks.newest(positions)
    complete_since = watermarks.complete_since(positions) if case.coverage.was_rebuilt else -math.inf
    return Timeline(time_series.hours(checkpoint), time_series.minutes(checkpoint), span, total, complete_since)
