"""Passes a task's labelled rows on to its samples and to every worker's model."""

from collections.abc import Sequence

from streamsample.config.pipeline import Config
from streamsample.core.labels import NUMBER_LIMIT
from streamsample.core.rows import ANSWER, FEEDBACK
from streamsample.core.values import Label, number
from streamsample.decoding.parsing import BatchParser
from streamsample.joining.matching import Change
from streamsample.labelling.votes import reconsidered
from streamsample.learning.learner import Learner
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import merge
from streamsample.services.samples import StoredSample
from streamsample.services.training_log import STRATUM_SIZE, replay, training_design, worth_learning
from streamsample.store import training_examples
from streamsample.store.shards import Commit, Store
from streamsample.store.training_examples import Subscription, TrainingExample


class LabelPublisher:
    def __init__(self, config: Config, task: str, store: Store) -> None:
        self._task, self._store = task, store
        self._samples = [
            StoredSample(store, Design(name, sample, config.seed))
            for name, sample in config.samples.items()
            if sample.of == task
        ]
        self._log = StoredSample(store, training_design(task, config.seed, not config.tasks[task].numeric))
        self._settings, self._has_model = config.tasks[task], config.has_model(task)
        self._classes = self._settings.classes or []
        self._parser = BatchParser(config.events.features, config.events.features, config.events.categorical)
        self._subscription: Subscription | None = None

    def publish(self, commit: Commit, source: str, changes: Sequence[Change]) -> None:
        if not changes:
            return
        for sample in self._samples:
            sample.revise(commit, changes)
        if self._has_model or source == ANSWER:  # a model that is switched on later must get what was paid for
            self._log.revise(commit, changes)
            known = {row.id: row.label for row in reconsidered(self._settings, [c.before for c in changes if c.before])}
            rows = reconsidered(self._settings, [change.after for change in changes if change.after])
            news = [row for row in rows if row.id not in known or known[row.id] != row.label]
            taught = [TrainingExample(row.id, bytes(row.event), row.label) for row in worth_learning(news)]
            taught += (TrainingExample(gone, b"{}", None) for gone in known.keys() - {row.id for row in rows})
            training_examples.publish(commit, self._task, source, taught)

    def catch_up(self, learner: Learner) -> None:
        """The first call rebuilds the model from the training log; later ones teach it what is new."""
        if not self._has_model:
            return
        if not self._subscription:
            self._subscription = Subscription(self._store, self._task)
            rows = replay(merge(self._log.parts(), STRATUM_SIZE, self._log.design.settings.max_strata))
            rows = reconsidered(self._settings, rows)
            for source in (FEEDBACK, ANSWER):
                self._teach(
                    learner,
                    source,
                    [TrainingExample(r.id, bytes(r.event), r.label) for r in rows if r.source == source],
                )
        for source, fresh in self._subscription.fresh():
            self._teach(learner, source, fresh)

    def _fits(self, label: Label) -> bool:
        """Tells whether the task would take a stored label today. Answers outlive a reset with other classes."""
        return label in self._classes if self._classes else abs(number(label)) < NUMBER_LIMIT

    def _teach(self, learner: Learner, source: str, given: Sequence[TrainingExample]) -> None:
        given = [one for one in given if one.label is None or self._fits(one.label)]
        records = self._parser.parse_strict([one.event for one in given])
        learner.learn(records, [one.label for one in given], [one.id for one in given], source)
