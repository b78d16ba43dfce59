"""The training log: a bounded sample of a task's labelled rows, from which a starting worker rebuilds its model."""

import math
from collections.abc import Sequence

import msgspec

from streamsample.config.pipeline import Config
from streamsample.config.samples import Sample
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow, in_time_order
from streamsample.joining.matching import Change
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import Reservoir, merge
from streamsample.services.samples import StoredSample
from streamsample.store.shards import Commit, Store

STRATUM_SIZE = 2000
_MAX_STRATA = 2000
_MAX_IMBALANCE = 20  # between classes, that a model can still learn from
_DEFAULTS_PER_STEP = 200
_decode_row = msgspec.json.Decoder(LabelledRow).decode


class TrainingLog:
    """It is stratified by source and class, and favours recent rows."""

    def __init__(self, config: Config, task: str, store: Store) -> None:
        settings = {
            "of": task,
            "size": STRATUM_SIZE,
            "by": ["source"] if config.tasks[task].numeric else ["source", "label"],
            "half_life": "7d",
            "max_strata": _MAX_STRATA,
        }
        self._sample = StoredSample(store, Design(f"training/{task}", Sample.parse(settings), config.seed))

    def revise(self, commit: Commit, changes: Sequence[Change]) -> None:
        self._sample.revise(commit, changes)

    def rows(self) -> list[LabelledRow]:
        """Returns the rows to train on, oldest first.

        Stratifying evens out the classes. So the join's labels are cut back to the class shares that the traffic had,
        though no class to less than 1 / _MAX_IMBALANCE of the largest.
        """
        reservoirs = merge(self._sample.parts(), STRATUM_SIZE, _MAX_STRATA).values()
        strata = [
            (reservoir, [_decode_row(entry.body) for entry in reservoir.entries])
            for reservoir in reservoirs
            if reservoir.entries
        ]
        newest = max((entry.log_weight for reservoir, _ in strata for entry in reservoir.entries), default=0.0)

        def recent_traffic(reservoir: Reservoir) -> float:
            return sum(
                math.exp(entry.log_weight - newest) / reservoir.probability(entry) for entry in reservoir.entries
            )

        largest = max(
            (recent_traffic(reservoir) for reservoir, rows in strata if rows[0].source == FEEDBACK), default=0
        )
        kept = []
        for reservoir, rows in strata:
            share = 1.0
            if largest and rows[0].source == FEEDBACK:
                share = max(recent_traffic(reservoir) / largest, 1 / _MAX_IMBALANCE)
            kept += rows[: math.ceil(share * STRATUM_SIZE)]
        return in_time_order(kept)


def with_fewer_defaults(rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    """Returns the rows with only every nth default, if there are far more defaults than other labels."""
    defaults = [row for row in rows if row.state == DEFAULTED]
    others = [row for row in rows if row.state != DEFAULTED]
    limit = max(_DEFAULTS_PER_STEP, _MAX_IMBALANCE * len(others))
    stride = max(1, math.ceil(len(defaults) / limit))
    return others + defaults[::stride]
