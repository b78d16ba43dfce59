"""A sample's latest events against earlier ones."""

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

_MOST_ROWS = 5000  # of each side


def sample_drift(session: Session, name: str, reference: int | None = None) -> Figures:
    """With windows: the newest, against the one that holds `reference`, by default the oldest.
    Without: the last quarter of the rows, against those before `reference`, by default the first half."""
    config, settings = session.config, session.config.sample(name)
    windows = StoredSample(session.store, Design(name, settings, config.seed)).windows() if settings.every else []
    if len(windows) > 1 and settings.every:
        first = max((start for start in windows[:-1] if reference and start <= reference), default=windows[0])
        sides = [results.sample(session, name, start, start + settings.every) for start in (first, windows[-1])]
    else:
        rows = results.sample(session, name)
        latest = len(rows) - len(rows) // 4
        earlier = len(rows) // 2 if reference is None else sum(row.time < times.iso(reference) for row in rows)
        sides = [rows[: min(earlier, latest)], rows[latest:]]
    sides = [[row for row in side if row.probability] for side in sides]
    found = {"sample": name, "windows": list(map(times.iso, windows)), "reference": _about(sides[0])}
    found["current"] = _about(sides[1])
    if not all(sides):
        return found | {"fields": []}
    earlier_rows, current = (side[:: -(-len(side) // _MOST_ROWS)] for side in sides)
    rows = results.without_fields(config.hidden_fields(), earlier_rows + current)
    records = [loads(row.event) | ({"label": row.label} if settings.of else {}) for row in rows]
    weights = np.array([1 / (row.probability or 1) for row in rows])
    return found | {"fields": drift(records, weights, np.arange(len(rows)) >= len(earlier_rows), _keys(session))}


def _keys(session: Session) -> set[str]:
    """Ids and times always move."""
    return {*session.config.events.id, session.config.events.time or ""}


def _about(rows: list[SampleRow]) -> Figures:
    return {"rows": len(rows), "first": rows[0].time if rows else None, "last": rows[-1].time if rows else None}
