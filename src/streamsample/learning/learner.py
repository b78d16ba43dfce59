"""A task's model, with what stands in for it while it is cold or broken."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.config.sources import Events
from streamsample.config.tasks import Task
from streamsample.errors import RecordError
from streamsample.learning.features import Encoder
from streamsample.learning.production import production_scores, top_and_margin
from streamsample.records.labels import LabelReader
from streamsample.records.values import Floats, Ints, Mask, Record, shown
from streamsample.sampling.hashing import salt

if TYPE_CHECKING:
    from streamsample.learning.models import Model

WARM_AFTER = 20


@dataclass(frozen=True, slots=True)
class Scores:
    """Per event; NaN where nothing is known."""

    uncertainty: Floats  # 1 minus the margin between the two likeliest classes
    confidence: Floats  # the probability of the likeliest class
    version: str
    guesses: Ints | None = None  # the index of the likeliest class, where the model itself scored

    def keep(self, mask: Mask) -> "Scores":
        guesses = None if self.guesses is None else self.guesses[mask]
        return Scores(self.uncertainty[mask], self.confidence[mask], self.version, guesses)


class Learner:
    """Learns a task online and scores events, with no server.

    `features` and `categorical` are as in [events], and the other options as in [tasks.NAME], except that
    `model` may also be a river classifier itself.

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
        model: Any = "default",
        seed: int = 0,
        folder: Path | None = None,
        task: Task | None = None,
        **options: Any,
    ) -> None:
        self.task = task or Task.parse(options)
        events = Events.parse({"features": features, "categorical": categorical})
        self._classes = self.task.classes or []
        self._read = LabelReader(self.task.classes)
        self._encoder = Encoder(events.features, events.categorical, salt(seed, "features"))
        self._source, self._seed, self._folder = model, seed, folder or Path.cwd()
        self.has_model = bool(self._classes and events.features and model != "production")
        self.labels = 0
        self.error: str | None = None
        self._targets_seen: set[int] = set()
        if self.has_model and model != "default":
            _ = self._model  # a wrong name should fail at the start

    @classmethod
    def of(cls, config: Config, name: str) -> "Learner":
        task, events = config.tasks[name], config.events
        return cls(
            task=task,
            seed=config.seed,
            folder=config.resolve("."),
            features=events.features,
            categorical=events.categorical,
            model=task.model,
        )

    @cached_property
    def _model(self) -> "Model":
        from streamsample.learning.models import build  # importing river takes seconds

        return build(self._source, self._encoder, self._classes, self._seed, self._folder)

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
            return f"warming up ({self.labels} labels; it needs {WARM_AFTER}, of two classes): {stand_in}"
        return f"learned from {self.labels:,} labels"

    def learn(self, records: Sequence[Record], labels: Iterable[Any]) -> None:
        """If the model throws, `error` says so and nothing is raised."""
        if not self.has_model or not records:
            return
        targets = [self._target(label) for label, _ in zip(labels, records, strict=True)]
        try:
            self._model.learn(records, targets)
        except Exception as error:
            self._fail(error)
            return
        self.error = None
        self.labels += len(targets)
        self._targets_seen.update(targets)

    def predict(self, records: Sequence[Record]) -> Floats:
        """The model's probabilities: a row per record, a column per class."""
        odds = self._model.predict(records)
        totals = odds.sum(axis=1, keepdims=True)
        if not np.isfinite(totals).all() or (odds < 0).any():
            raise ValueError("the model's probabilities are negative or not finite")
        probabilities = np.full_like(odds, 1 / len(self._classes))
        np.divide(odds, totals, out=probabilities, where=totals > 0)
        return probabilities

    def score(self, records: Sequence[Record]) -> Scores:
        if self.is_warm and not self.error and records:
            try:
                confidence, margin = top_and_margin(probabilities := self.predict(records))
                return Scores(1 - margin, confidence, f"river-{self.labels}", probabilities.argmax(axis=1))
            except Exception as error:
                self._fail(error)
        if self.task.has_production_scores and not self.error:
            confidence, margin = production_scores(self.task, records)
            return Scores(1 - margin, (1 + margin) / 2 if self.task.score else confidence, "production")
        unknown = np.full(len(records), np.nan)
        return Scores(unknown, unknown, "uniform")

    def _target(self, label: Any) -> int:
        try:
            return self._classes.index(self._read(label))
        except RecordError as error:
            raise RecordError(f"the label {shown(label)} {error}") from None

    def _fail(self, error: Exception) -> None:
        """The model is tried again with the next labels."""
        self.error = f"{type(error).__name__}: {error}"[:200]
