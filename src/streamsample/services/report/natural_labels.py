"""Keeps the latest natural label of each of a task's events, in bounded memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamsample.core.rows import DEFAULTED, WITHDRAWN, LabelledRow
from streamsample.core.times import from_iso_column
from streamsample.core.values import Floats, Mask
from streamsample.decoding.parsing import BatchParser
from streamsample.stats.evidence import Evidence, EvidenceBuilder

MAX_ROWS = 500_000  # of defaults, and as many of other labels

_Versions = NDArray[np.void]  # for each row of evidence, which event it is about and how recent it is
_VERSION_DTYPE = np.dtype(
    [
        ("event_hash", "u8"),
        ("precedence", "i8"),  # of an event's rows, the one with the highest stands
        ("is_default", "?"),
    ]
)


class NaturalLabels:
    """Reduces a task's labelled rows, which may come in any order and with repeats, to one per event.

    Past `max_rows` defaults, or as many other labels, it keeps a random share of them and scales up their weights. An
    event's hash decides whether it is kept, so that all of its rows are treated alike.
    """

    def __init__(self, builder: EvidenceBuilder, max_rows: int = MAX_ROWS) -> None:
        self._builder = builder
        self._parser = BatchParser(builder.event_fields)
        self._max_rows = max_rows
        # The first chunk has one row per event. The others have been added since, and are not yet compacted.
        self._evidence_chunks = [np.zeros(0, builder.dtype)]
        self._version_chunks = [np.zeros(0, _VERSION_DTYPE)]
        self._default_keep_rate = 1.0
        self._label_keep_rate = 1.0

    def add(self, rows: Sequence[LabelledRow]) -> None:
        versions = _versions_of(rows)
        is_kept = _uniform_draws(versions) < self._keep_rates(versions)
        rows = [rows[index] for index in np.flatnonzero(is_kept).tolist()]
        event_times = from_iso_column([row.time for row in rows])
        evidence = self._builder.build(
            self._parser.parse_accepted([row.event for row in rows]),
            [row.label for row in rows],
            time=event_times,
            weight=[1 / (row.probability or 1) for row in rows],
            delay=from_iso_column([row.label_time for row in rows]) - event_times,
        )
        self._evidence_chunks.append(evidence)
        self._version_chunks.append(versions[is_kept])
        if sum(map(len, self._evidence_chunks[1:])) > self._max_rows:
            self._compact()

    def latest(self) -> tuple[Evidence, Mask]:
        """Returns the latest row of each event that has a label, and whether each of those labels is a default."""
        self._compact()
        [evidence] = self._evidence_chunks
        [versions] = self._version_chunks
        has_label = ~np.isnan(evidence["label"])
        evidence = evidence[has_label]
        versions = versions[has_label]
        evidence["weight"] /= self._keep_rates(versions)
        return evidence, versions["is_default"]

    def _compact(self) -> None:
        """Drops the rows that later ones have replaced, and thins the rest if there are still too many."""
        evidence = np.concatenate(self._evidence_chunks)
        versions = np.concatenate(self._version_chunks)
        order = np.lexsort((-versions["precedence"], versions["event_hash"]))
        _, first_of_each_event = np.unique(versions["event_hash"][order], return_index=True)
        latest = order[first_of_each_event]
        evidence = evidence[latest]
        versions = versions[latest]

        draws = _uniform_draws(versions)  # in rising order, since the rows are sorted by hash
        is_default = versions["is_default"]
        self._label_keep_rate = min(self._label_keep_rate, self._rate_that_fits(draws[~is_default]))
        # Defaults are never kept at the higher rate, so a label that replaces a kept default is kept too.
        self._default_keep_rate = min(
            self._default_keep_rate, self._rate_that_fits(draws[is_default]), self._label_keep_rate
        )
        is_kept = draws < self._keep_rates(versions)
        self._evidence_chunks = [evidence[is_kept]]
        self._version_chunks = [versions[is_kept]]

    def _rate_that_fits(self, sorted_draws: Floats) -> float:
        return float(sorted_draws[self._max_rows]) if len(sorted_draws) > self._max_rows else 1.0

    def _keep_rates(self, versions: _Versions) -> Floats:
        return np.where(versions["is_default"], self._default_keep_rate, self._label_keep_rate)


def _versions_of(rows: Sequence[LabelledRow]) -> _Versions:
    versions = np.zeros(len(rows), _VERSION_DTYPE)
    versions["event_hash"] = [
        xxh3_64_intdigest(b"%b%b%b" % (row.id.encode(), row.time.encode(), row.event)) for row in rows
    ]
    # A withdrawal outranks the row that it withdraws, but not the next revision.
    versions["precedence"] = [2 * row.revision + (1 if row.state == WITHDRAWN else 0) for row in rows]
    versions["is_default"] = [row.state == DEFAULTED for row in rows]
    return versions


def _uniform_draws(versions: _Versions) -> Floats:
    """Returns a number in [0, 1) for each row, from the top 53 bits of its event's hash."""
    return np.asarray((versions["event_hash"] >> np.uint64(11)) / 2.0**53)
