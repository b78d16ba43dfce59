"""Makes the report of production's quality, with one section for people's answers and one for natural labels."""

import math

from streamsample.config.feedback import Feedback
from streamsample.core import times, watermarks
from streamsample.errors import InputError
from streamsample.joining import rules
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import about_annotators
from streamsample.services.report.reader import ReportReader
from streamsample.services.report.rounds import sample_of_rounds
from streamsample.services.results import labels_complete_until
from streamsample.stats.breakdown import LabelledSample, ReportOptions, breakdown
from streamsample.stats.delays import cut_off_share, window_figures
from streamsample.stats.evidence import Evidence, between
from streamsample.stats.quality import Figures
from streamsample.stats.traffic import TrafficCounts
from streamsample.store import stages, time_series
from streamsample.store.checkpoints import Checkpoint


def report(reader: ReportReader, question: ReportOptions) -> Figures:
    """Brings the reader up to date, and returns what `streamsample report --json` prints."""
    task = reader.task
    needs_times = any(option is not None for option in (question.since, question.until, question.every))
    if needs_times and not reader.has_times:
        raise InputError("the events have no times to cut them by; set events.time")
    if not task.queue and not task.feedback:
        raise InputError(f'the task "{reader.name}" gets no labels to report on; give it feedback or a queue')
    reader.catch_up()
    votes = [answer.votes for answer in reader.annotation_history.answers.values()]
    figures = {
        "task": reader.name,
        "by": reader.by,
        "has_predictions": bool(task.production_fields()),
        "wanted_precision": question.precision,
        "answers": _answers_section(reader, question) if task.queue else None,
        "feedback": _feedback_section(reader, question, task.feedback) if task.feedback else None,
        "annotators": about_annotators(task, votes) if task.queue else None,
    }
    if reader.builder.has_seen_only_missing_values():
        raise InputError(f'no labelled event has a value for "{reader.by}"; is that its name?')
    return figures


def _answers_section(reader: ReportReader, question: ReportOptions) -> Figures:
    """Returns the figures from the queue's picks, as far as people have worked through them."""
    counts = reader.session.store.counts(stages.queue(reader.name))
    traffic = _traffic(reader, counts["scored"] + counts["filtered"] + counts["too_late"])
    sample = sample_of_rounds(reader.builder, reader.annotation_history, reader.natural_labels_of_picks(), traffic)
    return breakdown(sample, question, reader.has_times)


def _feedback_section(reader: ReportReader, question: ReportOptions, feedback: Feedback) -> Figures:
    """Returns the figures from natural labels and defaults, and those on what the join's window misses."""
    join = Rules(reader.task, feedback)
    if question.window and question.window > join.window + join.late:
        longest = times.format_duration(join.window + join.late)
        raise InputError(f"no label later than window + late = {longest} is seen, so a longer window cannot be judged")
    rows, is_default = reader.natural_labels.latest()
    state_counts = reader.session.store.counts(stages.join_events(reader.name))
    traffic = _traffic(reader, state_counts.total() - state_counts[rules.REPEAT] - state_counts[rules.CONFLICT])
    is_covered = reader.windows.are_covered(rows["time"])
    is_open = reader.windows.are_open(rows["time"])

    # Where a label depends on its whole window, an open or uncovered window favours the labels that come early.
    is_counted = ~is_open
    counted_rows = rows
    left_out = {"open": 0, "uncovered": 0}
    if join.needs_whole_windows:
        is_counted &= is_covered
        counted_rows = rows[is_counted]
        left_out["open"] = len(between(rows[is_open], *question.span))
        left_out["uncovered"] = len(between(rows[~is_open & ~is_covered], *question.span))

    newest_default = int(rows["time"][is_default].max(initial=watermarks.NEVER))
    window = _window_section(reader, question, join, rows[is_covered], newest_default)
    is_in_state_counts = rows["time"] >= traffic.complete_since
    window["cut_off"] = cut_off_share(state_counts, rows[is_in_state_counts & ~is_counted & ~is_default], join.window)

    figures = breakdown(LabelledSample(reader.builder, counted_rows, traffic), question, reader.has_times)
    return figures | {"left_out": left_out, "window": window}


def _window_section(
    reader: ReportReader, question: ReportOptions, join: Rules, covered_rows: Evidence, newest_default: int
) -> Figures:
    """Returns the figures on the delays of the labels that differ from the default."""
    encoded_default = join.default
    if reader.task.classes and join.default is not None:
        encoded_default = reader.task.classes.index(join.default)
    rows = between(covered_rows[covered_rows["label"] != encoded_default], *question.span)
    watermark = labels_complete_until(reader.session, reader.name, newest_default)
    return window_figures(rows, join.window, join.late, watermark, question.window)


def _traffic(reader: ReportReader, total: int) -> TrafficCounts:
    """Returns the counts of all the pipeline's events over time. The task has been given `total` of them."""
    checkpoint = Checkpoint(stages.EVENTS, reader.session.store.home)
    positions = checkpoint.read().values()
    first_time = watermarks.earliest(positions) or watermarks.NEVER
    last_time = watermarks.newest(positions)
    # A rebuild counts only the events that the source still had.
    complete_since = watermarks.complete_since(positions) if reader.coverage.was_rebuilt else -math.inf
    hours = time_series.hours(checkpoint)
    minutes = time_series.minutes(checkpoint)
    return TrafficCounts(hours, minutes, (first_time, last_time), total, complete_since)
