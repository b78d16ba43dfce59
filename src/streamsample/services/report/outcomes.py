"""A task's natural labels, from rows in any order and with repeats, in bounded memory."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.core.rows import DEFAULTED, WITHDRAWN, LabelledRow
from streamsample.core.times import from_iso_column
from streamsample.core.values import Floats, Mask
from streamsample.decoding.parsing import BatchParser
from streamsample.stats.evidence import Evidence, EvidenceBuilder

MAX_ROWS = 500_000  # of defaults, and as many of other labels. Past that, a random share of them stands for the rest
_VERSION = np.dtype([("record", "u8"), ("rank", "i8"), ("is_default", "?")])


class Outcomes:
    def __init__(self, columns: EvidenceBuilder) -> None:
        self._columns, self._parser = columns, BatchParser(columns.fields)
        self._parts = [(np.zeros(0, columns.dtype), np.zeros(0, _VERSION))]
        self._rates = np.ones(2)  # at which other labels, and defaults, are kept

    def add(self, rows: Sequence[LabelledRow]) -> None:
        versions = np.zeros(len(rows), _VERSION)
        versions["record"] = [xxh3_64_intdigest(b"%b%b%b" % (r.id.encode(), r.time.encode(), r.event)) for r in rows]
        versions["rank"] = [2 * row.revision + (row.state == WITHDRAWN) for row in rows]
        versions["is_default"] = [row.state == DEFAULTED for row in rows]
        is_kept = self._draws(versions) < self._rate(versions)
        rows = [rows[at] for at in np.flatnonzero(is_kept).tolist()]
        payloads, times = [row.event for row in rows], from_iso_column([row.time for row in rows])
        evidence = self._columns.evidence(
            self._parser.parse_strict(payloads),
            [row.label for row in rows],
            time=times,
            weight=[1 / (row.probability or 1) for row in rows],
            delay=from_iso_column([row.label_time for row in rows]) - times,
        )
        self._parts.append((evidence, versions[is_kept]))
        if sum(len(part) for part, _ in self._parts[1:]) > MAX_ROWS:
            self._compact()

    def standing(self) -> tuple[Evidence, Mask]:
        """The latest outcome of each event, and whether that is a default."""
        self._compact()
        [(evidence, versions)] = self._parts
        has_label = ~np.isnan(evidence["label"])
        evidence, versions = evidence[has_label], versions[has_label]
        evidence["weight"] /= self._rate(versions)
        return evidence, versions["is_default"]

    def _compact(self) -> None:
        evidence, versions = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        order = np.lexsort((-versions["rank"], versions["record"]))
        latest = order[np.unique(versions["record"][order], return_index=True)[1]]
        evidence, versions = evidence[latest], versions[latest]
        draws = self._draws(versions)  # in rising order
        for is_default in (False, True):
            if len(own := draws[versions["is_default"] == is_default]) > MAX_ROWS:
                # Defaults are never kept at the higher rate, so whatever overrules a kept one is kept too.
                self._rates[int(is_default) :] = np.minimum(self._rates[int(is_default) :], own[MAX_ROWS])
        is_kept = draws < self._rate(versions)
        self._parts = [(evidence[is_kept], versions[is_kept])]

    def _rate(self, versions: np.ndarray) -> Floats:
        return np.take(self._rates, versions["is_default"].astype(np.int64))

    @staticmethod
    def _draws(versions: np.ndarray) -> Floats:
        return np.asarray((versions["record"] >> np.uint64(11)) / 2.0**53)
