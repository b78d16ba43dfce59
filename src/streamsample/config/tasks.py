"""The settings of one task: what is predicted, and how it is learned."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamsample.config.base import AnyLabel, Fields, Name, Section, SettingError, Where, suggest_choices
from streamsample.config.feedback import DELAY, Feedback
from streamsample.config.functions import Function
from streamsample.config.queues import Queue
from streamsample.core.labels import LabelReader
from streamsample.core.values import Label
from streamsample.errors import RecordError

_STRATEGIES_FOR_CLASSES = ("default", "margin", "least_confidence", "entropy", "committee", "random")
_STRATEGIES_FOR_NUMBERS = ("default", "spread", "random")


class Task(Section):
    """`[tasks.NAME]`: one thing that production predicts, with its sources of labels and its online model."""

    classes: Annotated[list[AnyLabel], Field(min_length=2, max_length=1000)] | None = None
    numeric: bool = False
    positive: AnyLabel | None = None
    where: Where = {}

    # The fields with production's output: `score`, or `probabilities`, or `prediction` and perhaps `confidence`.
    score: str | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    probabilities: str | None = None
    prediction: str | None = None
    confidence: str | None = None

    # The online model, and the active-learning strategy that scores events for the queue.
    model: str = "default"
    strategy: str = "default"
    sharpness: Annotated[float, Field(gt=0, le=20)] | None = None  # an event's weight is its score to this power
    balanced: bool = False
    loss: Literal["log", "focal"] = "log"
    costs: dict[str, dict[str, Annotated[float, Field(ge=0, le=1e12)]]] = {}
    warm_start: Path | None = None
    warm_label: str = "label"

    # The sources of labels.
    exclude: Fields = []  # annotators, functions and other sources whose labels are left out
    functions: dict[Name, Function] = {}
    feedback: Feedback | None = None
    queue: Queue | None = None

    @property
    def is_binary(self) -> bool:
        return len(self.classes or ()) == 2

    @property
    def positive_index(self) -> int:
        """The index of the positive class in `classes`. Without `positive`, it is the second class."""
        return 1 if self.positive is None or not self.classes else self.classes.index(self.positive)

    @property
    def has_production_scores(self) -> bool:
        """Whether events say how sure production was, and not just what it predicted."""
        return bool(self.score or self.probabilities or self.confidence)

    def production_fields(self) -> list[str]:
        """Returns the fields that hold production's output."""
        return [field for field in (self.score, self.probabilities, self.prediction, self.confidence) if field]

    def fields(self) -> list[str]:
        """Returns the fields that the task reads from events, apart from the features."""
        fields = list(self.where)
        fields += [function.field for function in self.functions.values() if function.field]
        fields += self.production_fields()
        if self.feedback:
            fields += self.feedback.event_fields()
        return fields

    def cost_matrix(self) -> list[list[float]] | None:
        """Returns `costs` with a row per true class and a column per predicted class, or None if it is not set.

        A mistake that `costs` leaves out costs 1.
        """
        classes = self.classes
        if not self.costs or not classes:
            return None
        matrix = [[0.0 if actual == predicted else 1.0 for predicted in classes] for actual in classes]
        for actual, costs in self.costs.items():
            for predicted, cost in costs.items():
                row = classes.index(self._as_label("costs", actual))
                column = classes.index(self._as_label("costs", predicted))
                matrix[row][column] = cost
        return matrix

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        """Checks the settings against each other, and replaces each label in them with the class that it spells."""
        if self.numeric == bool(self.classes):
            raise SettingError("classes", "or numeric = true is required, but not both")
        try:
            LabelReader(self.classes)
        except ValueError as error:
            raise SettingError("classes", str(error), self.classes) from None
        if self.positive is not None:
            self.positive = self._as_label("positive", self.positive)
        elif self.numeric or set(self.classes or ()) == {False, True}:
            self.positive = self._as_label("positive", 1)
        self._check_scores()
        self._check_learning()
        if self.feedback:
            self._check_feedback(self.feedback)
        return self

    def _as_label(self, key: str, value: Label) -> Label:
        """Returns the class or number that a setting's value spells, or raises a SettingError for `key`."""
        try:
            return LabelReader(self.classes)(value)
        except RecordError as error:
            raise SettingError(key, str(error), value) from None

    def _check_scores(self) -> None:
        keys = [key for key in ("score", "probabilities", "prediction") if getattr(self, key)]
        if len(keys) > 1:
            raise SettingError(keys[1], f"cannot go with {keys[0]}; choose one", getattr(self, keys[1]))
        if self.score and not self.is_binary:
            raise SettingError("score", "needs two classes; use probabilities or prediction", self.score)
        if self.score and self.positive is None:
            raise SettingError("positive", "is required: name the class that score is the probability of")
        if self.confidence and not self.prediction:
            raise SettingError("confidence", "needs prediction", self.confidence)
        if self.numeric and self.has_production_scores:
            raise SettingError("numeric", "has no class probabilities; name only prediction", True)
        if self.model == "production" and not self.has_production_scores:
            raise SettingError("model", "needs score, probabilities, or prediction with confidence", self.model)

    def _check_learning(self) -> None:
        if self.model not in ("default", "production") and ":" not in self.model:
            raise SettingError(
                "model", 'should be "default", "production" or "module:name" of a river estimator', self.model
            )
        known = _STRATEGIES_FOR_NUMBERS if self.numeric else _STRATEGIES_FOR_CLASSES
        if self.strategy not in known and ":" not in self.strategy:
            kind = "numbers" if self.numeric else "classes"
            problem = (
                f'is not a strategy for a stream of {kind}; {suggest_choices(self.strategy, known)}, or "module:name"'
            )
            raise SettingError("strategy", problem, self.strategy)
        for key in ("balanced", "costs", "loss", "functions"):
            if self.numeric and getattr(self, key) != Task.model_fields[key].default:
                raise SettingError(key, "needs classes")
        if self.loss != "log" and self.model != "default":
            raise SettingError("loss", "applies to the default model only", self.loss)
        self.cost_matrix()  # raises if `costs` names an unknown class
        for name, function in self.functions.items():
            for label in function.labels():
                self._as_label(f"functions.{name}.label", label)

    def _check_feedback(self, feedback: Feedback) -> None:
        if feedback.default is not None:
            feedback.default = self._as_label("feedback.default", feedback.default)
        if feedback.label is None and self.positive is None:
            raise SettingError("feedback.label", "is required, or else positive, the class that a record means")
        if feedback.label == DELAY and not self.numeric:
            raise SettingError("feedback.label", "needs numeric = true", DELAY)
        if feedback.combine == "sum" and not self.numeric:
            raise SettingError("feedback.combine", "needs numeric = true; choices: first, last, max", "sum")
