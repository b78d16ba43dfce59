"""Keeps the latest training examples, which a model is refitted to."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np

from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import Floats, Record, loads

CAPACITY = 4000  # per source of labels, so that a flood from one never pushes out another's
_HALF_LIFE = 1500  # in later labels from the same source

_Example = tuple[Record | bytes, float]  # a record or its JSON, and its target


class Memory:
    """Holds each source's examples by id, oldest first."""

    def __init__(self) -> None:
        self._by_source: dict[str, dict[Hashable, _Example]] = defaultdict(dict)

    def add(self, source: str, ids: Sequence[Hashable], records: Sequence[Record], targets: Floats) -> int:
        """Adds examples, and returns how many earlier ones they replaced. A target of NaN only removes its id."""
        examples = self._by_source[source]
        compact_records: Sequence[Record | bytes] = records.payloads if isinstance(records, JsonColumns) else records
        replaced = 0
        for example_id, record, target in zip(ids, compact_records, targets.tolist(), strict=True):
            if examples.pop(example_id, None) is not None:
                replaced += 1
            if target == target:  # not NaN; quicker than a call of isnan
                examples[example_id] = (record, target)
        surplus = max(0, len(examples) - CAPACITY)
        for example_id in list(islice(examples, surplus)):
            del examples[example_id]
        return replaced

    def is_contradicted(self, source: str, ids: Sequence[Hashable], targets: Floats) -> bool:
        """Tells whether any of these targets undoes a label, or differs from the one remembered for its id."""
        if np.isnan(targets).any():
            return True
        examples = self._by_source.get(source, {})
        return any(
            example_id in examples and examples[example_id][1] != target
            for example_id, target in zip(ids, targets.tolist(), strict=True)
        )

    def examples(self) -> tuple[list[Record], Floats, Floats]:
        """Returns the records, their targets, and weights that decay with age."""
        sources = self._by_source.values()
        examples = [example for source in sources for example in source.values()]
        records = [loads(record) if isinstance(record, bytes) else record for record, _ in examples]
        targets = np.array([target for _, target in examples])
        ages = np.concatenate([np.arange(len(source))[::-1] for source in sources])
        return records, targets, 0.5 ** (ages / _HALF_LIFE)
