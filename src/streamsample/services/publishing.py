"""Passes a task's labelled rows on to its samples, to its training log, and to the workers' models."""

from collections.abc import Sequence
from contextlib import suppress

from streamsample.config.pipeline import Config
from streamsample.core.rows import ANSWER
from streamsample.errors import StaleCommitError
from streamsample.joining.matching import Change
from streamsample.labelling.votes import with_consensus
from streamsample.sampling.design import Design
from streamsample.services.samples import StoredSample
from streamsample.services.training_log import TrainingLog, with_fewer_defaults
from streamsample.store import training_examples
from streamsample.store.shards import Commit, Store
from streamsample.store.training_examples import TrainingExample
from streamsample.store.unpublished_answers import UnpublishedAnswers


class LabelPublisher:
    def __init__(self, config: Config, task: str, store: Store) -> None:
        self._name = task
        self._task = config.tasks[task]
        self._store = store
        self._has_model = config.has_model(task)
        self._samples = [
            StoredSample(store, Design(name, sample, config.seed))
            for name, sample in config.samples.items()
            if sample.of == task
        ]
        self._training_log = TrainingLog(config, task, store)
        self._unpublished = UnpublishedAnswers(store, task)

    def publish(self, commit: Commit, source: str, changes: Sequence[Change]) -> None:
        """Adds to a commit the effects of changed labels, which are either the join's or people's answers."""
        if not changes:
            return
        for sample in self._samples:
            sample.revise(commit, changes)
        if self._has_model or source == ANSWER:  # answers are kept for a model that may be switched on later
            self._training_log.revise(commit, changes)
            training_examples.publish(commit, self._name, source, self._training_examples(changes))

    def publish_answers(self) -> None:
        """Publishes the answers that have been recorded since the last call, each exactly once and in order."""
        while offsets := self._unpublished.offsets():
            with suppress(StaleCommitError):
                for offset in offsets:
                    commit = Commit(self._store.home)
                    self.publish(commit, ANSWER, self._unpublished.take(commit, offset))
                    commit.apply()
                return

    def _training_examples(self, changes: Sequence[Change]) -> list[TrainingExample]:
        """Returns an example for each new or changed label, and one with no label for each that was withdrawn."""
        before = with_consensus(self._task, [change.before for change in changes if change.before])
        after = with_consensus(self._task, [change.after for change in changes if change.after])
        old_labels = {row.id: row.label for row in before}
        changed = [row for row in after if row.id not in old_labels or old_labels[row.id] != row.label]
        withdrawn_ids = old_labels.keys() - {row.id for row in after}
        examples = [TrainingExample(row.id, bytes(row.event), row.label) for row in with_fewer_defaults(changed)]
        return examples + [TrainingExample(event_id, b"{}", None) for event_id in withdrawn_ids]
