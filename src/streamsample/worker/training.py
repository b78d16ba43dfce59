"""Trains a worker's copy of a task's model on the labels that services/publishing.py has published."""

from collections.abc import Sequence

from streamsample.config.pipeline import Config
from streamsample.core.labels import NUMBER_LIMIT
from streamsample.core.rows import ANSWER, FEEDBACK
from streamsample.core.values import Label, to_float
from streamsample.decoding.parsing import BatchParser
from streamsample.labelling.votes import with_consensus
from streamsample.learning.learner import Learner
from streamsample.services.training_log import TrainingLog
from streamsample.store.shards import Store
from streamsample.store.training_examples import Subscription, TrainingExample


class Trainer:
    """Models are not stored. Each worker rebuilds one from the training log, and then follows the new examples."""

    def __init__(self, config: Config, task: str, store: Store, learner: Learner) -> None:
        self._config = config
        self._name = task
        self._task = config.tasks[task]
        self._store = store
        self._learner = learner
        self._has_model = config.has_model(task)
        self._parser = BatchParser(config.events.features, config.events.features, config.events.categorical)
        self._subscription: Subscription | None = None

    def learn_new_examples(self) -> None:
        """Trains the model on the examples that were published since the last call."""
        if not self._has_model:
            return
        if self._subscription is None:
            self._subscription = Subscription(self._store, self._name)  # before the log is read, so nothing is missed
            self._learn_training_log()
        for source, examples in self._subscription.read_new():
            self._learn(source, examples)

    def _learn_training_log(self) -> None:
        rows = with_consensus(self._task, TrainingLog(self._config, self._name, self._store).rows())
        for source in (FEEDBACK, ANSWER):
            examples = [TrainingExample(row.id, bytes(row.event), row.label) for row in rows if row.source == source]
            self._learn(source, examples)

    def _learn(self, source: str, examples: Sequence[TrainingExample]) -> None:
        usable = [example for example in examples if example.label is None or self._is_valid(example.label)]
        records = self._parser.parse_accepted([example.event for example in usable])
        labels = [example.label for example in usable]
        ids = [example.id for example in usable]
        self._learner.learn(records, labels, ids, source)

    def _is_valid(self, label: Label) -> bool:
        """Tells whether the task would take a stored label today. Answers outlive a reset to other classes."""
        if self._task.classes:
            return label in self._task.classes
        return abs(to_float(label)) < NUMBER_LIMIT
