"""Runs the labelling loop once over labelled examples, as a stream or as a pool, and returns its learning curve."""

import math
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

_HELD_OUT_SHARE = 0.25
_MAX_HELD_OUT_ROWS = 20_000
_MIN_ROUNDS = 10
_EXPECTED_ERROR_LOSSES: dict[str, Literal["0/1", "log"]] = {"expected_error": "0/1", "expected_log_loss": "log"}


class Point(NamedTuple):
    """A point of a learning curve."""

    labels: int
    error: float


class Trial:
    """The examples, split by one seed into a stream and a held-out quarter. Both are arrays of row numbers.

    The stream is shuffled unless `in_order` is set. `options` are passed to every `Learner`.
    """

    def __init__(self, examples: LabelledTable, seed: int, in_order: bool = False, **options: Any) -> None:
        self.examples = examples
        self.seed = seed
        self.in_order = in_order
        self.targets = examples.targets

        labelled_rows = np.flatnonzero(~np.isnan(self.targets))
        shuffled = np.random.default_rng(seed).permutation(labelled_rows)
        held_out_count = round(_HELD_OUT_SHARE * len(shuffled))
        self.held_out = np.sort(shuffled[:held_out_count][:_MAX_HELD_OUT_ROWS])
        self.stream = shuffled[held_out_count:]
        if in_order:
            self.stream.sort()

        task = {"classes": examples.classes} if examples.classes else {"numeric": True}
        self.options: Mapping[str, Any] = {"features": examples.features, "seed": seed, **task, **options}
        self._features_by_rows: dict[bytes, Features] = {}

    def learner(self, strategy: Any = "default") -> Learner:
        """Returns a new, untrained learner."""
        return Learner(strategy=strategy, **self.options)

    def features(self, rows: Ints) -> Features:
        """Returns the features of these rows. They are cached, because every strategy meets the same batches."""
        key = rows.tobytes()
        if key not in self._features_by_rows:
            records = [self.examples.rows[row] for row in rows.tolist()]
            self._features_by_rows[key] = self._encoding_learner.features(records)
        return self._features_by_rows[key]

    def train(self, learner: Learner, rows: Ints) -> None:
        """Gives the learner the true labels of these rows."""
        examples = self.examples.take(rows.tolist())
        learner.learn(examples.rows, examples.labels)

    def losses(self, learner: Learner, rows: Ints) -> Floats:
        """Returns each row's loss: 1 for a wrong class and 0 for the right one, or the absolute error of a number."""
        beliefs = learner.beliefs(self.features(rows))
        if self.examples.classes:
            return np.asarray(beliefs.choices != self.targets[rows], np.float64)
        return np.asarray(np.abs(beliefs.probabilities[:, 0] - self.targets[rows]))

    def error(self, learner: Learner) -> float:
        """Returns the mean loss on the held-out rows."""
        return float(self.losses(learner, self.held_out).mean())

    def held_out_between(self, first_row: int, last_row: int) -> Ints:
        """Returns the held-out rows that lie between two rows of the stream."""
        start, stop = np.searchsorted(self.held_out, [first_row, last_row])
        return self.held_out[start:stop]

    @cached_property
    def _encoding_learner(self) -> Learner:
        return self.learner()


def replay(trial: Trial, strategy: Any, budget: int, delay: int = 0, with_curve: bool = True) -> list[Point]:
    """Spends the budget on the stream as the daemon would. Returns the error after each round, or only after the last.

    A round's labels are learned `delay` rounds late. If the trial is in order, each held-out row is evaluated by the
    model of its time, and a point of the curve is the mean loss so far.
    """
    budget = min(budget, len(trial.stream))
    rounds = _round_count(budget)
    learner = trial.learner(strategy)
    round_weights = RoundWeights(learner.task, math.ceil(budget / rounds), trial.seed)
    round_starts = len(trial.stream) * np.arange(1, rounds) // rounds

    curve: list[Point] = []
    losses_so_far: list[float] = []  # only if the trial is in order
    awaiting_labels: deque[Ints] = deque()
    for round_number, rows in enumerate(np.split(trial.stream, round_starts)):
        if trial.in_order and learner.labels:
            losses_so_far += trial.losses(learner, trial.held_out_between(rows[0], rows[-1])).tolist()

        round_budget = budget * (round_number + 1) // rounds - budget * round_number // rounds
        awaiting_labels.append(_by_priority(trial, learner, round_weights, rows, round_number)[:round_budget])
        is_last = round_number + 1 == rounds
        while len(awaiting_labels) > (0 if is_last else delay):
            trial.train(learner, awaiting_labels.popleft())

        can_evaluate = bool(losses_so_far) if trial.in_order else learner.labels > 0
        if is_last or (with_curve and can_evaluate):
            error = float(np.mean(losses_so_far)) if losses_so_far else trial.error(learner)
            curve.append(Point(learner.labels, error))
    return curve


def replay_as_pool(trial: Trial, strategy: str, budget: int) -> list[Point]:
    """Spends the budget on the best rows of the whole stream in every round. Returns the error after each round."""
    examples = trial.examples.take(trial.stream.tolist())
    if strategy in _EXPECTED_ERROR_LOSSES:
        pool = Pool(examples.rows, strategy="default", **trial.options)
        query = queries.expected_error(_EXPECTED_ERROR_LOSSES[strategy])
    else:
        pool = Pool(examples.rows, strategy=strategy, **trial.options)
        query = queries.argmax(pool.learner.strategy.score)
    curve = []

    def add_point(pool: Pool) -> None:
        curve.append(Point(len(pool.asked), trial.error(pool.learner)))

    oracle = oracles.lookup(examples.labels)
    round_budget = math.ceil(budget / _round_count(budget))
    pool.run(selectors.unlabelled, query, oracle, budget=budget, batch=round_budget, callback=add_point)
    return curve


def _by_priority(trial: Trial, learner: Learner, round_weights: RoundWeights, rows: Ints, round_number: int) -> Ints:
    """Returns a round's rows in the order in which the queue's weighted sampling would pick them."""
    features = trial.features(rows)
    scores = learner.score(features)
    if learner.error:
        raise InputError(f"the model or the strategy fails: {learner.error}")
    production_confidence = np.full(len(rows), np.nan)  # A simulation has no production model.
    round_numbers = np.full(len(rows), round_number)
    log_weights = round_weights.log_weights(scores, production_confidence, round_numbers, features.table)
    id_hashes = digests(list(map(str, rows.tolist())))
    return rows[np.argsort(priority_keys(id_hashes, salt(trial.seed, "queue"), log_weights))]


def _round_count(budget: int) -> int:
    return min(budget, max(_MIN_ROUNDS, budget // USUAL_ROUND_ITEMS))
