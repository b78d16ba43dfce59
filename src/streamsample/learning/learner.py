"""A task's model, with what stands in for it while it is cold or broken."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from streamsample.config.base import SettingError, imported
from streamsample.config.pipeline import Config
from streamsample.config.sources import Events
from streamsample.config.tasks import Task
from streamsample.core.hashing import salt
from streamsample.core.labels import LabelReader
from streamsample.core.values import Floats, Ints, Mask, Record, as_list, shown, texts
from streamsample.decoding.production import production_probabilities, production_scores
from streamsample.errors import ConfigError, RecordError
from streamsample.learning.committee import Committee, Model
from streamsample.learning.features import Encoder, Features
from streamsample.learning.strategies import COMMITTEE_SIZE, STRATEGIES, Beliefs, Strategy

WARM_AFTER = 20
Records = Sequence[Record] | Features


@dataclass(frozen=True, slots=True)
class Scores:
    """Per event; NaN where nothing is known."""

    uncertainty: Floats  # the strategy's score
    confidence: Floats  # the probability of the likeliest class
    version: str
    sharpness: float = 1
    guesses: Ints | None = None  # the index of the class that the model itself would predict

    def keep(self, mask: Mask) -> "Scores":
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
        named = {"strategy": strategy} if isinstance(strategy, str) else {}
        self.task = task = Task.parse(options | named) if task is None else task
        events, folder = Events.parse({"features": features, "categorical": categorical}), folder or Path.cwd()
        self._read, self._seed = LabelReader(task.classes), seed
        self._targets = {name: float(index) for index, name in enumerate(task.classes or ())}
        self._encoder = Encoder(events.features, events.categorical, salt(seed, "features"))
        self.strategy = _strategy(task, strategy or task.strategy, folder)
        self._costs = None if (costs := task.cost_matrix()) is None else np.array(costs)
        source = task.model if model is None else model
        self._source = imported("model", source, folder) if isinstance(source, str) and ":" in source else source
        self.has_model = bool(events.features and source != "production")
        if isinstance(self._source, str) and source not in ("default", "production"):
            raise SettingError("model", 'should be "default", "production" or "module:name"', source)
        self._committee = Committee(task, self._encoder, self._models, seed, refits=source == "default")
        self.error: str | None = None
        self._targets_seen: set[float] = set()
        self._numbers = count()
        if self.has_model and source != "default":
            try:
                self._models()
            except Exception as error:
                raise ConfigError(f'model = "{source}" cannot be built: {type(error).__name__}: {error}') from error

    @classmethod
    def of(cls, config: Config, name: str) -> "Learner":
        events, task, folder = config.events, config.tasks[name], config.resolve(".")
        return cls(task=task, seed=config.seed, folder=folder, features=events.features, categorical=events.categorical)

    def _models(self) -> list[Model]:
        seeds = [salt(self._seed, f"model/{member}") % 2**32 for member in range(self.strategy.members)]
        if self._source == "default":
            from streamsample.learning.default_model import DefaultModel  # importing river takes a second

            return [DefaultModel(self.task, seed) for seed in seeds]
        from streamsample.learning.user_model import UserModel

        return [UserModel(self.task, seed, self._source) for seed in seeds]

    @property
    def labels(self) -> int:
        return self._committee.labels

    @property
    def is_warm(self) -> bool:
        return self.labels >= WARM_AFTER and len(self._targets_seen) > 1

    @property
    def state(self) -> str:
        """In words, for `status`."""
        stand_in = "production's probabilities score events" if self.task.has_production_scores else "picks are uniform"
        if not self.has_model:
            return f"none: {stand_in}"
        if self.error:
            return f"failing, so picks are uniform: {self.error}"
        if not self.is_warm:
            return f"warming up ({self.labels} labels; it needs {WARM_AFTER}, and not all alike): {stand_in}"
        return f"learned from {self.labels:,} labels"

    def features(self, records: Records) -> Features:
        """What `predict` and `score` make of records first. Keep it to score the same events again."""
        return records if isinstance(records, Features) else Features(self._encoder, _sequence(records))

    def learn(
        self, records: Sequence[Record], labels: Iterable[Any], ids: Sequence[Hashable] | None = None, source: str = ""
    ) -> None:
        """With `ids`, a label replaces the earlier one of its id and source, and None takes that back.
        If the model throws, `error` says so and nothing is raised."""
        records = _sequence(records)
        if not self.has_model or not records:
            return
        labels = list(labels)
        keys: Sequence[Hashable] = list(islice(self._numbers, len(records))) if ids is None else _spelled_ids(ids)
        if not len(records) == len(labels) == len(keys):
            given = f"{len(records):,} records, {len(labels):,} labels" + f" and {len(keys):,} ids" * (ids is not None)
            raise RecordError(f"each record needs one label and id, but there are {given}")
        targets = [np.nan if label is None and ids is not None else self._target(label) for label in labels]
        self.error = None
        try:
            self._committee.learn(source, keys, records, np.array(targets))
        except Exception as error:
            self._fail(error)
        if len(self._targets_seen) < 2:
            self._targets_seen.update(target for target in targets if target == target)

    def beliefs(self, records: Records) -> Beliefs:
        if not self.labels:
            raise ConfigError("the model has learned no label yet")
        features = self.features(records)
        return Beliefs(features.records, self._committee.predict(features), self._costs)

    def predict(self, records: Records) -> Floats:
        """A row per record and a column of probabilities per class; for a numeric task, the numbers."""
        probabilities = self.beliefs(records).probabilities
        return probabilities if self.task.classes else probabilities[:, 0]

    def score(self, records: Records) -> Scores:
        features = self.features(records)
        unknown = np.full(len(features.records), np.nan)
        try:
            if features.records and not self.error and self.is_warm:
                beliefs = self.beliefs(features)
                top, guesses = (
                    (beliefs.probabilities.max(axis=1), beliefs.choices) if self.task.classes else (unknown, None)
                )
                return Scores(self._uncertainty(beliefs), top, f"river-{self.labels}", self.strategy.sharpness, guesses)
            if features.records and not self.error and self.task.has_production_scores:
                return self._by_production(features.records)
        except Exception as error:
            self._fail(error)
        return Scores(unknown, unknown, "uniform")

    def _by_production(self, records: Sequence[Record]) -> Scores:
        task, (confidence, margin) = self.task, production_scores(self.task, records)
        confidence = (1 + margin) / 2 if task.score else confidence
        probabilities = production_probabilities(task, records)
        if probabilities is None or self.strategy.members > 1:
            return Scores(1 - margin, confidence, "production", STRATEGIES["margin"].sharpness)
        costs = self._costs
        if costs is None and task.score:  # a threshold says what production takes each mistake to cost
            costs = np.array([[0, task.threshold], [1 - task.threshold, 0]])[
                :: (way := 2 * task.positive_index - 1), ::way
            ]
        is_known, uncertainty = ~np.isnan(margin), np.full(len(records), np.nan)
        known = [records[at] for at in np.flatnonzero(is_known).tolist()]
        uncertainty[is_known] = self._uncertainty(Beliefs(known, probabilities[None, is_known], costs))
        return Scores(uncertainty, confidence, "production", self.strategy.sharpness)

    def _uncertainty(self, beliefs: Beliefs) -> Floats:
        scores = np.asarray(self.strategy.score(beliefs), np.float64)
        if scores.shape != (len(beliefs.events),) or not (np.isfinite(scores) & (scores > -1e-9)).all():
            raise ValueError("the strategy should give one finite score per event, 0 or more")
        return scores.clip(0)

    def _target(self, label: Any) -> float:
        try:
            read = self._read(label)
        except RecordError as error:
            raise RecordError(f"the label {shown(label)} {error}") from None
        return self._targets[read] if self._targets else float(read)

    def _fail(self, error: Exception) -> None:
        """The model is tried again with the next labels."""
        self.error = f"{type(error).__name__}: {error}"[:200]


def _sequence(records: Sequence[Record]) -> Sequence[Record]:
    return records if isinstance(records, Sequence) else as_list(records)


def _spelled_ids(ids: Iterable[Hashable]) -> list[str | None]:
    """As text, so that 603 and "603" are one id, and none is taken for the number given to a record without one."""
    return texts(list(ids))


def _strategy(task: Task, given: Any, folder: Path) -> Strategy:
    if given == "default":
        given = "spread" if task.numeric else "margin"
    if isinstance(given, str):
        given = STRATEGIES.get(given) or imported("strategy", given, folder)
    if not isinstance(given, Strategy):
        own = next((known for known in STRATEGIES.values() if known.score is given), None)
        given = own or Strategy(given, members=COMMITTEE_SIZE if task.numeric else 1)
    return given._replace(sharpness=task.sharpness or given.sharpness)  # type: ignore[no-any-return]
