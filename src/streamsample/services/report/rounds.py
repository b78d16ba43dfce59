"""Turns the answered part of a queue's rounds into a weighted sample for the estimators."""

from collections.abc import Mapping

import numpy as np

from streamsample.core import times
from streamsample.core.values import Label, loads
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import Round
from streamsample.stats.breakdown import LabelledSample
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.stats.rounds import ROUND_DTYPE, late_weights
from streamsample.stats.traffic import TrafficCounts


def sample_of_rounds(
    builder: EvidenceBuilder, history: AnnotationHistory, natural_labels: Mapping[str, Label], traffic: TrafficCounts
) -> LabelledSample:
    """Returns the weighted picks that people have worked through. A natural label answers its item too."""
    sampled = history.sample(natural_labels)
    rounds = [picks[0].round for picks in history.rounds.values() if picks]
    round_indexes = {closed.start: index for index, closed in enumerate(rounds)}
    rows = builder.build(
        [loads(row.pick.item.event) for row in sampled],
        [row.label for row in sampled],
        time=[times.from_iso(row.pick.item.time) for row in sampled],
        weight=[row.weight for row in sampled],
        round=[round_indexes[row.pick.round.start] for row in sampled],
    )
    sampled_starts = {row.pick.round.start for row in sampled}
    table = np.array([_table_row(closed, closed.start in sampled_starts) for closed in rounds], ROUND_DTYPE)
    table["late_weight"] = late_weights(rows, table)
    return LabelledSample(builder, rows, traffic, table)


def _table_row(closed: Round, is_sampled: bool) -> tuple[float, ...]:
    """Returns a round's values in the order of ROUND_DTYPE, with no late weight yet."""
    end = min(closed.end, closed.newest + 1)  # a round that closed early took no events after its newest
    return closed.start, end, is_sampled, closed.events, closed.confidence_sum, closed.confidence_count, closed.late, 0
