"""Compares a sample's latest events with earlier ones."""

import math

import numpy as np

from streamsample.core import times
from streamsample.core.rows import SampleRow
from streamsample.core.values import loads
from streamsample.sampling.design import Design
from streamsample.services import results
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.stats.drift import drift
from streamsample.stats.quality import Figures

_MAX_ROWS = 5000  # of the reference, and as many of the current rows


def sample_drift(session: Session, name: str, reference: int | None = None) -> Figures:
    """Returns the drift of each field of a sample.

    In a sample with windows, the newest is compared with the one that holds the time `reference`, by default the
    oldest. Otherwise the last quarter of the rows is compared with those before `reference`, by default the first half.
    """
    settings = session.config.sample(name)
    window_starts = []
    if settings.every:
        window_starts = StoredSample(session.store, Design(name, settings, session.config.seed)).windows()
    if settings.every and len(window_starts) > 1:
        reference_start = _reference_window(window_starts, reference)
        current_start = window_starts[-1]
        reference_rows = results.sample(session, name, reference_start, reference_start + settings.every)
        current_rows = results.sample(session, name, current_start, current_start + settings.every)
    else:
        reference_rows, current_rows = _split_by_time(results.sample(session, name), reference)
    reference_rows = [row for row in reference_rows if row.probability]
    current_rows = [row for row in current_rows if row.probability]
    return {
        "sample": name,
        "windows": list(map(times.iso, window_starts)),
        "reference": _summary(reference_rows),
        "current": _summary(current_rows),
        "fields": _compare(session, reference_rows, current_rows, with_label=bool(settings.of)),
    }


def _reference_window(window_starts: list[int], reference: int | None) -> int:
    """Returns the start of the window to compare with the newest."""
    if not reference:
        return window_starts[0]
    return max((start for start in window_starts[:-1] if start <= reference), default=window_starts[0])


def _split_by_time(rows: list[SampleRow], reference: int | None) -> tuple[list[SampleRow], list[SampleRow]]:
    """Returns the reference rows and the current ones. `rows` are in time order."""
    current_start = len(rows) - len(rows) // 4
    reference_end = len(rows) // 2
    if reference is not None:
        reference_time = times.iso(reference)
        reference_end = sum(row.time < reference_time for row in rows)
    return rows[: min(reference_end, current_start)], rows[current_start:]


def _compare(
    session: Session, reference_rows: list[SampleRow], current_rows: list[SampleRow], with_label: bool
) -> list[Figures]:
    if not reference_rows or not current_rows:
        return []
    reference_rows = _thinned(reference_rows)
    rows = results.without_fields(session.config.hidden_fields(), reference_rows + _thinned(current_rows))
    records = [loads(row.event) for row in rows]
    if with_label:
        for record, row in zip(records, rows, strict=True):
            record["label"] = row.label
    weights = np.array([1 / (row.probability or 1) for row in rows])
    is_current = np.arange(len(rows)) >= len(reference_rows)
    events = session.config.events
    always_changing = {*events.id, events.time or ""}
    return drift(records, weights, is_current, ignored=always_changing)


def _thinned(rows: list[SampleRow]) -> list[SampleRow]:
    """Returns at most _MAX_ROWS of the rows, evenly spaced."""
    return rows[:: math.ceil(len(rows) / _MAX_ROWS)]


def _summary(rows: list[SampleRow]) -> Figures:
    if not rows:
        return {"rows": 0, "first": None, "last": None}
    return {"rows": len(rows), "first": rows[0].time, "last": rows[-1].time}
