"""`report`: production's quality by people's answers and by natural labels, as docs/report.md describes it."""

from collections.abc import Iterable

from streamsample.config.feedback import DELAY, Feedback
from streamsample.errors import InputError
from streamsample.estimation.breakdown import Basis, Question, between, breakdown
from streamsample.estimation.delays import about_window, cut_off
from streamsample.estimation.evidence import Timeline
from streamsample.estimation.quality import Figures
from streamsample.joining import clocks, rules
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import about_annotators
from streamsample.pipeline.results import labels_complete_until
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
        "feedback": task.feedback and _feedback_section(case, question, task.feedback),
        "annotators": task.queue and about_annotators(task, votes),
    }
    if case.by and list(case.columns.groups)[1:] == [None]:
        raise InputError(f'no labelled event has a value for "{case.by}"; is that its name?')
    return found


def _answers_section(case: Casework, question: Question) -> Figures:
    timeline = _timeline(Track(f"queue:{case.name}", case.session.store.home), ("scored", "too_late"))
    basis = Basis.of_rounds(case.columns, case.logbook, case.natural_labels(), timeline)
    return breakdown(basis, question, case.has_times)


def _feedback_section(case: Casework, question: Question, feedback: Feedback) -> Figures:
    join, store, task = Rules(case.task, feedback), case.session.store, case.task
    if question.window and question.window > join.window + join.late:
        reach = times.span(join.window + join.late)
        raise InputError(f"no label later than window + late = {reach} is seen, so a longer window cannot be judged")
    (rows, is_default), events = case.outcomes.standing(), Track(f"held-events:{case.name}", store.home)
    states = store.counts(events.stage)
    clock = labels_complete_until(case.session, case.name, int(rows["time"][is_default].max(initial=clocks.NEVER)))
    default = task.classes.index(join.default) if task.classes and join.default is not None else join.default
    window = about_window(between(rows[rows["label"] != default], *question.span), join, clock, question.window)
    # An open window has a row only if its label came quickly.
    is_open = (rows["time"] + join.window > clock) & bool(states[rules.WAITING])
    if join.default is not None or feedback.label == DELAY:
        rows = rows[~is_open]
    timeline = _timeline(events, states.keys() - {"filtered", rules.REPEAT, rules.CONFLICT})
    found = breakdown(Basis(case.columns, rows, timeline), question, case.has_times)
    return found | {"window": window | {"cut_off": cut_off(states, int(is_open.sum()))}}


def _timeline(track: Track, outcomes: Iterable[str]) -> Timeline:
    positions, counts = track.read().values(), track.shard.store.counts(track.stage)
    total = sum(counts[outcome] for outcome in outcomes)
    return Timeline(charts.hours(track), clocks.earliest(positions), clocks.newest(positions), total)
