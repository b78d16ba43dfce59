"""The bounded log that a model is rebuilt from: a sample of labelled rows, stratified by source and class."""

import math
from collections.abc import Sequence

import msgspec

from streamsample.config.samples import Sample
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow, in_time_order
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import Cells, Reservoir

STRATUM_SIZE = 2000
_MAX_IMBALANCE = 20
_DEFAULTS_PER_STEP = 200
_decode_row = msgspec.json.Decoder(LabelledRow).decode


def training_design(task: str, seed: int, has_classes: bool) -> Design:
    options = {
        "of": task,
        "size": STRATUM_SIZE,
        "by": ["source", "label"] if has_classes else ["source"],
        "half_life": "7d",
        "max_strata": 2000,
    }
    return Design(f"training/{task}", Sample.parse(options), seed)


def worth_learning(rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    """All of the rows, except that a flood of defaults is thinned evenly."""
    defaults = [row for row in rows if row.state == DEFAULTED]
    others = [row for row in rows if row.state != DEFAULTED]
    room = max(_DEFAULTS_PER_STEP, _MAX_IMBALANCE * len(others))
    return others + defaults[:: -(-len(defaults) // room) or 1]


def replay(log: Cells) -> list[LabelledRow]:
    """The rows to rebuild from, oldest first. Stratifying evens out the classes, so feedback is cut back to
    the shares that it had, down to the imbalance that a model can still learn from."""
    strata = [(part, [_decode_row(entry.body) for entry in part.entries]) for part in log.values() if part.entries]
    newest = max((entry.log_weight for part, _ in strata for entry in part.entries), default=0.0)

    def traffic(part: Reservoir) -> float:
        return sum(math.exp(entry.log_weight - newest) / part.probability(entry) for entry in part.entries)

    most = max((traffic(part) for part, rows in strata if rows[0].source == FEEDBACK), default=0.0)
    kept = []
    for part, rows in strata:
        share = max(traffic(part) / most, 1 / _MAX_IMBALANCE) if most and rows[0].source == FEEDBACK else 1
        kept += rows[: math.ceil(share * STRATUM_SIZE)]
    return in_time_order(kept)
