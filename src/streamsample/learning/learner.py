"""Learns one task's labels and scores its events, with fallbacks while the model is warming up or failing."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsample.config.base import SettingError, import_object
from streamsample.config.pipeline import Config
from streamsample.config.sources import Events
from streamsample.config.tasks import Task
from streamsample.core.labels import LabelReader
from streamsample.core.values import Floats, Ints, Mask, Record, as_list, canonical_strings, for_message
from streamsample.decoding.production import production_probabilities, production_scores
from streamsample.errors import ConfigError, RecordError
from streamsample.learning.features import Encoder, Features
from streamsample.learning.strategies import COMMITTEE_SIZE, STRATEGIES, Beliefs, Strategy

if TYPE_CHECKING:  # River is slow to import, so the modules that use it are imported only when a model is built.
    from streamsample.learning.committee import Committee

WARM_AFTER = 20  # labels
_MAX_ERROR_LENGTH = 200

Records = Sequence[Record] | Features


@dataclass(frozen=True, slots=True)
class Scores:
    """What the queue needs to know of a batch: a value per event, or NaN where nothing is known."""

    uncertainty: Floats  # the strategy's score
    confidence: Floats  # the probability of the likeliest class
    version: str  # what gave the scores: "river-LABELS", "production" or "uniform"
    sharpness: float = 1
    guesses: Ints | None = None  # the index of the class that the model itself would predict

    def keep(self, mask: Mask) -> "Scores":
        """Returns the scores of the events that the mask selects."""
        guesses = None if self.guesses is None else self.guesses[mask]
        return Scores(self.uncertainty[mask], self.confidence[mask], self.version, self.sharpness, guesses)


class Learner:
    """Learns a task online and scores events, with no server.

    `features` and `categorical` are as in [events], and the other options as in [tasks.NAME], except that
    `model` may also be a river estimator itself, and `strategy` a function.

    >>> learner = Learner(classes=["ham", "spam"], features="text")
    >>> learner.learn([{"text": "win cash now"}, {"text": "see you at six"}] * 10, ["spam", "ham"] * 10)
    >>> sure, unsure = learner.score([{"text": "win cash"}, {"text": "hello there"}]).uncertainty
    >>> bool(sure < unsure)
    True
    """

    def __init__(
        self,
        *,
        features: str | Sequence[str] = (),
        categorical: str | Sequence[str] = (),
        model: Any = None,
        strategy: Any = None,
        seed: int = 0,
        folder: Path | None = None,
        task: Task | None = None,
        **options: Any,
    ) -> None:
        if task is None:
            if isinstance(strategy, str):
                options["strategy"] = strategy
            task = Task.parse(options)
        if model is None:
            model = task.model
        folder = folder or Path.cwd()
        self._events = Events.parse({"features": features, "categorical": categorical})

        self.task = task
        self.strategy = _resolve_strategy(task, strategy or task.strategy, folder)
        self.has_model = bool(self._events.features) and model != "production"
        self.error: str | None = None

        self._seed = seed
        self._encoder = Encoder.from_seed(self._events.features, self._events.categorical, seed)
        self._read_label = LabelReader(task.classes)
        self._class_targets = {name: float(index) for index, name in enumerate(task.classes or ())}
        self._targets_seen: set[float] = set()  # only until there are two
        cost_matrix = task.cost_matrix()
        self._costs = None if cost_matrix is None else np.array(cost_matrix)

        self._estimator: Committee | None = None
        if model not in ("default", "production"):
            template = _resolve_model(model, folder)
            if self.has_model:
                self._estimator = self._user_estimator(template, str(model))

    @classmethod
    def of(cls, config: Config, name: str) -> "Learner":
        """Returns the learner of the named task."""
        return cls(
            task=config.tasks[name],
            features=config.events.features,
            categorical=config.events.categorical,
            seed=config.seed,
            folder=config.resolve("."),
        )

    @property
    def estimator(self) -> "Committee":
        """The model: an `OnlineClassifier` or an `OnlineRegressor`, or else a wrapper around the user's estimator."""
        if not self.has_model:
            raise ConfigError('there is no model: it needs features, and a model other than "production"')
        if self._estimator is None:
            self._estimator = self._default_estimator()
        return self._estimator

    @property
    def labels(self) -> int:
        """The number of labels learned, less those replaced or undone."""
        return 0 if self._estimator is None else self._estimator.labels

    @property
    def is_warm(self) -> bool:
        """Whether the model has enough labels to score events."""
        return self.labels >= WARM_AFTER and len(self._targets_seen) > 1

    @property
    def state(self) -> str:
        """A description of the model's state, for `status`."""
        fallback = "production's probabilities score events" if self.task.has_production_scores else "picks are uniform"
        if not self.has_model:
            return f"none: {fallback}"
        if self.error:
            return f"failing, so picks are uniform: {self.error}"
        if not self.is_warm:
            return f"warming up ({self.labels} labels; it needs {WARM_AFTER}, and not all alike): {fallback}"
        return f"learned from {self.labels:,} labels"

    def features(self, records: Records) -> Features:
        """Returns the records in a form that `predict` and `score` encode only once, however often they are given."""
        return records if isinstance(records, Features) else Features(self._encoder, _as_sequence(records))

    def learn(
        self, records: Sequence[Record], labels: Iterable[Any], ids: Sequence[Hashable] | None = None, source: str = ""
    ) -> None:
        """Learns a label per record. If the model throws, nothing is raised and `error` says why.

        With `ids`, a label replaces the earlier one of its id and source, and None undoes that one.
        """
        records = _as_sequence(records)
        if not self.has_model or not records:
            return
        labels = list(labels)
        # As text, 603 and "603" are one id, and no id equals the serial number of a record that has none.
        text_ids = None if ids is None else canonical_strings(list(ids))
        _check_lengths(records, labels, text_ids)
        can_undo = ids is not None
        targets = [math.nan if label is None and can_undo else self._target(label) for label in labels]

        self.error = None
        try:
            self.estimator.learn_batch(records, np.array(targets), text_ids, source)
        except Exception as error:
            self._record_failure(error)
        if len(self._targets_seen) < 2:
            self._targets_seen.update(target for target in targets if not math.isnan(target))

    def beliefs(self, records: Records) -> Beliefs:
        """Returns the predictions of every member of the committee, as a strategy is given them."""
        if not self.labels:
            raise ConfigError("the model has learned no label yet")
        features = self.features(records)
        return Beliefs(features.records, self.estimator.predict_batch(features), self._costs)

    def predict(self, records: Records) -> Floats:
        """Returns a row per record and a column of probabilities per class. For a numeric task, returns the numbers."""
        probabilities = self.beliefs(records).probabilities
        return probabilities if self.task.classes else probabilities[:, 0]

    def score(self, records: Records) -> Scores:
        """Scores events by the model if it is warm, else by production's probabilities, else not at all.

        If the model or the strategy throws, nothing is raised: the scores are NaN, and `error` says why.
        """
        features = self.features(records)
        if features.records and not self.error:
            try:
                if self.is_warm:
                    return self._score_by_model(features)
                if self.task.has_production_scores:
                    return self._score_by_production(features.records)
            except Exception as error:
                self._record_failure(error)
        unknown = np.full(len(features.records), np.nan)
        return Scores(unknown, unknown, "uniform")

    def _score_by_model(self, features: Features) -> Scores:
        beliefs = self.beliefs(features)
        if self.task.classes:
            confidence = beliefs.probabilities.max(axis=1)
            guesses = beliefs.choices
        else:
            confidence = np.full(len(features.records), np.nan)
            guesses = None
        return Scores(self._uncertainty(beliefs), confidence, f"river-{self.labels}", self.strategy.sharpness, guesses)

    def _score_by_production(self, records: Sequence[Record]) -> Scores:
        confidence, margin = production_scores(self.task, records)
        if self.task.score:  # A score has a confidence of 0.5 at its threshold, wherever that is.
            confidence = (1 + margin) / 2
        probabilities = production_probabilities(self.task, records)
        if probabilities is None or self.strategy.members > 1:  # The strategy cannot be applied, so use the margin.
            return Scores(1 - margin, confidence, "production", STRATEGIES["margin"].sharpness)

        costs = self._costs
        if costs is None and self.task.score:
            costs = _costs_implied_by_threshold(self.task)
        is_scored = ~np.isnan(margin)
        scored_records = [records[row] for row in np.flatnonzero(is_scored).tolist()]
        uncertainty = np.full(len(records), np.nan)
        uncertainty[is_scored] = self._uncertainty(Beliefs(scored_records, probabilities[None, is_scored], costs))
        return Scores(uncertainty, confidence, "production", self.strategy.sharpness)

    def _uncertainty(self, beliefs: Beliefs) -> Floats:
        """Runs the strategy, and checks its result."""
        scores = np.asarray(self.strategy.score(beliefs), np.float64)
        if scores.shape != (len(beliefs.events),) or not (np.isfinite(scores) & (scores > -1e-9)).all():
            raise ValueError("the strategy should give one finite score per event, 0 or more")
        return scores.clip(0)

    def _target(self, label: Any) -> float:
        """Returns the index of the label's class, or the label as a number."""
        try:
            value = self._read_label(label)
        except RecordError as error:
            raise RecordError(f"the label {for_message(label)} {error}") from None
        return self._class_targets[value] if self._class_targets else float(value)

    def _record_failure(self, error: Exception) -> None:
        """Sets `error`, which makes picks uniform until the next labels give the model another try."""
        self.error = f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]

    def _default_estimator(self) -> "Committee":
        from streamsample.learning.estimators import OnlineClassifier, OnlineRegressor

        shared: dict[str, Any] = {
            "features": self._events.features,
            "categorical": self._events.categorical,
            "n_models": self.strategy.members,
            "seed": self._seed,
        }
        if self.task.numeric:
            return OnlineRegressor(**shared)
        return OnlineClassifier(self.task.classes, loss=self.task.loss, balanced=self.task.balanced, **shared)

    def _user_estimator(self, template: Any, name: str) -> "Committee":
        from streamsample.learning.user_model import UserCommittee

        try:
            return UserCommittee(self.task, template, self._encoder, self.strategy.members, self._seed)
        except ConfigError as error:
            raise ConfigError(f'model = "{name}" cannot be used: {error}') from error
        except Exception as error:
            raise ConfigError(f'model = "{name}" cannot be built: {type(error).__name__}: {error}') from error


def _as_sequence(records: Sequence[Record]) -> Sequence[Record]:
    return records if isinstance(records, Sequence) else as_list(records)


def _check_lengths(records: Sequence[Record], labels: Sequence[Any], ids: Sequence[Hashable] | None) -> None:
    if len(labels) == len(records) and (ids is None or len(ids) == len(records)):
        return
    counts = f"{len(records):,} records, {len(labels):,} labels"
    if ids is not None:
        counts += f" and {len(ids):,} ids"
    raise RecordError(f"each record needs one label and id, but there are {counts}")


def _costs_implied_by_threshold(task: Task) -> Floats:
    """Returns the cost matrix under which production's threshold is the best one."""
    positive = task.positive_index
    negative = 1 - positive
    costs = np.zeros((2, 2))
    costs[negative, positive] = task.threshold
    costs[positive, negative] = 1 - task.threshold
    return costs


def _resolve_model(model: Any, folder: Path) -> Any:
    """Imports a model that is given as "module:name". Any other object is returned as it is."""
    if not isinstance(model, str):
        return model
    if ":" not in model:
        raise SettingError("model", 'should be "default", "production" or "module:name"', model)
    return import_object("model", model, folder)


def _resolve_strategy(task: Task, choice: Any, folder: Path) -> Strategy:
    """Returns the strategy for a name, a "module:name" or a function, with the task's sharpness if it sets one."""
    if choice == "default":
        choice = "spread" if task.numeric else "margin"
    if isinstance(choice, str):
        choice = STRATEGIES.get(choice) or import_object("strategy", choice, folder)
    if isinstance(choice, Strategy):
        strategy = choice
    else:
        custom = Strategy(choice, members=COMMITTEE_SIZE if task.numeric else 1)
        strategy = next((built_in for built_in in STRATEGIES.values() if built_in.score is choice), custom)
    return strategy._replace(sharpness=task.sharpness or strategy.sharpness)
