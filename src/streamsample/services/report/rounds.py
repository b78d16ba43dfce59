"""Turns the answered part of a queue's rounds into evidence for the estimators."""

from collections.abc import Mapping

import numpy as np

from streamsample.core import times
from streamsample.core.values import Label, loads
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import Round
from streamsample.stats.breakdown import Basis, late_weights
from streamsample.stats.evidence import ROUNDS, EvidenceBuilder, Timeline


def basis_of_rounds(
    builder: EvidenceBuilder, history: AnnotationHistory, natural: Mapping[str, Label], timeline: Timeline
) -> Basis:
    """Returns the weighted picks that people have worked through. `natural` labels answer their items too."""
    drawn = history.sample(natural)
    rounds = [picks[0].round for picks in history.rounds.values() if picks]
    places = {closed.start: place for place, closed in enumerate(rounds)}
    sampled_starts = {row.pick.round.start for row in drawn}
    rows = builder.evidence(
        [loads(row.pick.item.event) for row in drawn],
        [row.label for row in drawn],
        time=[times.from_iso(row.pick.item.time) for row in drawn],
        weight=[row.weight for row in drawn],
        round=[places[row.pick.round.start] for row in drawn],
    )
    table = np.array([_as_row(closed, closed.start in sampled_starts) for closed in rounds], ROUNDS)
    table["late_weight"] = late_weights(rows, table)
    return Basis(builder, rows, timeline, table)


def _as_row(closed: Round, is_sampled: bool) -> tuple[float, ...]:
    """Returns a round's values in the order of ROUNDS, with no late weight yet."""
    end = min(closed.end, closed.newest + 1)
    return closed.start, end, is_sampled, closed.events, closed.confidence_sum, closed.confidence_count, closed.late, 0
