"""One run of the labelling loop over labelled examples."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from streamsample.core.hashing import salt
from streamsample.core.values import Floats, Ints, digests
from streamsample.errors import InputError
from streamsample.formats.labelled_table import LabelledTable
from streamsample.labelling.rounds import USUAL_ROUND_ITEMS
from streamsample.labelling.weights import RoundWeights
from streamsample.learning.features import Features
from streamsample.learning.learner import Learner
from streamsample.sampling.design import priority_keys
from streamsample.simulation import oracles, queries, selectors
from streamsample.simulation.pool import Pool

HELD_OUT = 0.25
_LEAST_ROUNDS = 10
_EXPECTED_ERRORS: dict[str, Literal["0/1", "log"]] = {"expected_error": "0/1", "expected_log_loss": "log"}
_MOST_HELD_OUT = 20_000


class Point(NamedTuple):
    labels: int
    error: float


class Trial:
    """The examples, split by one seed into a stream and a held-out quarter. `options` are a Learner's."""

    def __init__(self, examples: LabelledTable, seed: int, in_order: bool = False, **options: Any) -> None:
        self.examples, self.seed, self.in_order, self.targets = examples, seed, in_order, examples.targets
        order = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(self.targets)))
        cut = round(HELD_OUT * len(order))
        self.held_out, self.stream = np.sort(order[:cut][:_MOST_HELD_OUT]), order[cut:]
        if in_order:
            self.stream.sort()
        kind = {"classes": examples.classes} if examples.classes else {"numeric": True}
        self.options: Mapping[str, Any] = {"features": examples.features, "seed": seed, **kind, **options}
        self._encoded: dict[bytes, Features] = {}

    def learner(self, strategy: Any = "default") -> Learner:
        return Learner(strategy=strategy, **self.options)

    def features(self, places: Ints) -> Features:
        """Every strategy meets the same rows, so they are encoded once."""
        if (key := places.tobytes()) not in self._encoded:
            self._encoded[key] = self._encoder.features([self.examples.rows[at] for at in places.tolist()])
        return self._encoded[key]

    @cached_property
    def _encoder(self) -> Learner:
        return self.learner()

    def teach(self, learner: Learner, places: Ints) -> None:
        chosen = self.examples.take(places.tolist())
        learner.learn(chosen.rows, chosen.labels)

    def losses(self, learner: Learner, places: Ints) -> Floats:
        """Per example: 1 for a wrong class, or the absolute error."""
        beliefs = learner.beliefs(self.features(places))
        said = beliefs.choices if self.examples.classes else beliefs.probabilities[:, 0]
        errors: Floats = np.abs(said - self.targets[places])
        return errors.clip(max=1) if self.examples.classes else errors

    def error(self, learner: Learner) -> float:
        return float(self.losses(learner, self.held_out).mean())


def replay(trial: Trial, strategy: Any, budget: int, delay: int = 0, with_curve: bool = True) -> list[Point]:
    """The error after each round, or only at the end. A round's answers are learned `delay` rounds late.

    In order, each held-out row is judged by the model of its time, and a point is the error so far.
    """
    learner, rounds = trial.learner(strategy), _rounds(budget := min(budget, len(trial.stream)))
    weigher, salted = RoundWeights(learner.task, -(-budget // rounds), trial.seed), salt(trial.seed, "queue")
    curve, losses, pending = list[Point](), list[float](), deque[Ints]()
    for number, part in enumerate(np.split(trial.stream, len(trial.stream) * np.arange(1, rounds) // rounds)):
        if trial.in_order and learner.labels:
            losses += trial.losses(
                learner, trial.held_out[slice(*np.searchsorted(trial.held_out, part[[0, -1]]))]
            ).tolist()
        scores = learner.score(features := trial.features(part))
        if learner.error:
            raise InputError(f"the model or the strategy fails: {learner.error}")
        log_weights = weigher.log_weights(
            scores, np.full(len(part), np.nan), np.full(len(part), number), features.table
        )
        order = np.argsort(priority_keys(digests(list(map(str, part.tolist()))), salted, log_weights))
        pending.append(part[order[: budget * (number + 1) // rounds - budget * number // rounds]])
        is_last = number + 1 == rounds
        while len(pending) > (0 if is_last else delay):
            trial.teach(learner, pending.popleft())
        if is_last or (with_curve and (losses if trial.in_order else learner.labels)):
            curve.append(Point(learner.labels, float(np.mean(losses)) if losses else trial.error(learner)))
    return curve


def from_pool(trial: Trial, strategy: str, budget: int) -> list[Point]:
    """The same with the whole stream on offer in every round, and the very best of it taken."""
    stream, loss = trial.examples.take(trial.stream.tolist()), _EXPECTED_ERRORS.get(strategy)
    pool = Pool(stream.rows, strategy="default" if loss else strategy, **trial.options)
    query, curve = queries.expected_error(loss) if loss else queries.argmax(pool.learner.strategy.score), []

    def note(pool: Pool) -> None:
        curve.append(Point(len(pool.asked), trial.error(pool.learner)))

    batch = -(-budget // _rounds(budget))
    pool.run(selectors.unlabelled, query, oracles.lookup(stream.labels), budget=budget, batch=batch, callback=note)
    return curve


def _rounds(budget: int) -> int:
    return min(budget, max(_LEAST_ROUNDS, budget // USUAL_ROUND_ITEMS))
