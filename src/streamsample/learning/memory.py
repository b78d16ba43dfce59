"""The labels that a model is fitted to."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np

from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import Floats, Record, loads

CAPACITY = 4000  # per source, so that a flood from one never pushes out another's
_HALF_LIFE = 1500  # in later labels from the same source


class Memory:
    def __init__(self) -> None:
        self._sources: dict[str, dict[Hashable, tuple[Record | bytes, float]]] = defaultdict(dict)

    def add(self, source: str, ids: Sequence[Hashable], records: Sequence[Record], targets: Floats) -> int:
        """A lesson replaces any with its id; one whose target is NaN only takes that back. Returns how many it did."""
        own, replaced = self._sources[source], 0
        compact: Sequence[Record | bytes] = records.payloads if isinstance(records, JsonColumns) else records
        for key, record, target in zip(ids, compact, targets.tolist(), strict=True):
            replaced += own.pop(key, None) is not None
            if target == target:
                own[key] = record, target
        for key in list(islice(own, max(0, len(own) - CAPACITY))):
            del own[key]
        return replaced

    def is_contradicted(self, source: str, ids: Sequence[Hashable], targets: Floats) -> bool:
        """Whether any of these labels takes an earlier one back, or changes one that is remembered."""
        remembered = self._sources.get(source, {})
        pairs = zip(ids, targets.tolist(), strict=True)
        return bool(np.isnan(targets).any()) or any(
            key in remembered and remembered[key][1] != new for key, new in pairs
        )

    def recall(self) -> tuple[list[Record], Floats, Floats]:
        """The records, their targets and their weights."""
        lessons = [lesson for own in self._sources.values() for lesson in own.values()]
        ages = np.concatenate([np.arange(len(own))[::-1] for own in self._sources.values()])
        return (
            [loads(record) if isinstance(record, bytes) else record for record, _ in lessons],
            np.array([target for _, target in lessons]),
            0.5 ** (ages / _HALF_LIFE),
        )
