"""The stage that scores events with a task's model, and offers them to their rounds as candidates for the queue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from streamsample.core import times, watermarks
from streamsample.core.batch import Batch
from streamsample.core.hashing import salt
from streamsample.core.rows import QueueRow
from streamsample.core.values import Floats, Ints, Label, LazyColumn, Mask, factorize_sorted
from streamsample.decoding.decoder import Decoded
from streamsample.decoding.production import production_scores
from streamsample.labelling.weights import RoundWeights
from streamsample.learning.learner import Learner, Scores
from streamsample.sampling.design import Draw, priority_keys
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.services.session import Session
from streamsample.store.queues import Progress, Tally
from streamsample.store.shards import Commit
from streamsample.worker.queue_manager import QueueManager
from streamsample.worker.stages import Commits
from streamsample.worker.training import Trainer
from streamsample.worker.warm_start import warm_start


@dataclass(frozen=True, slots=True)
class ScoredEvents:
    task: str
    classes: Sequence[Label]
    batch: Batch
    scores: Scores
    round_starts: Ints

    def item(self, index: int) -> QueueRow:
        """Returns an event as a flagged item. A round that picks it sets the reason and the probability."""
        guesses = self.scores.guesses
        return QueueRow(
            id=self.batch.ids[index],
            time=times.iso(self.batch.times.item(index)),
            task=self.task,
            probability=None,
            uncertainty=self.scores.uncertainty.item(index),
            confidence=self.scores.confidence.item(index),
            guess=None if guesses is None else self.classes[guesses.item(index)],
            model_version=self.scores.version,
            reason="flagged",
            window=times.iso(self.round_starts.item(index)),
            event=msgspec.Raw(self.batch.payloads[index]),
        )


class ScoringStage:
    def __init__(self, session: Session, queue_manager: QueueManager) -> None:
        config = session.config
        self._name = queue_manager.task
        self._task = config.tasks[self._name]
        self._settings = config.queue(self._name)
        self._clock = session.clock
        self._queue = queue_manager.queue
        self._schedule = queue_manager.schedule
        self._checkpoint = self._queue.checkpoint
        self.checkpoints = [self._checkpoint]
        self._learner = Learner.of(config, self._name)
        if self._task.warm_start:
            warm_start(self._learner, config, self._name)
        self._trainer = Trainer(config, self._name, session.store, self._learner)
        self._salt = salt(config.seed, f"queue/{self._name}")
        self._weights = RoundWeights(self._task, self._schedule.capacity, config.seed)
        self._thresholds = ThresholdCache(self._schedule.capacity, max_strata=1)
        session.store.on_invalidation(self._thresholds.forget)

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        commit = commits[self._checkpoint]
        events = decoded.batch.where(self._task.where)
        self._trainer.learn_new_examples()
        features = self._learner.features(events.records)
        scores = self._learner.score(features)
        commit.count(self._checkpoint.stage, {"scored": len(events), "filtered": len(decoded.batch) - len(events)})
        self._checkpoint.note(commit, {"model": self._learner.state})

        # The commit fails if a round is sealed before it. So this is read after the slow part.
        progress = self._queue.progress()
        self._queue.expect(commit, progress, "open_from")
        moments = np.full(len(events), self._clock()) if self._schedule.by_arrival else events.times
        is_new = ~self._were_offered(events.times, moments, progress)
        if not is_new.any():
            return
        if not is_new.all():
            events = events.keep(is_new)
            features = self._learner.features(events.records)
            scores = scores.keep(is_new)
            moments = moments[is_new]
        unordered_since = self._schedule.unordered_since(moments)
        if unordered_since is not None:
            self._queue.note_disorder(commit, unordered_since, self._clock())
        if scores.version == "production":
            self._checkpoint.note(commit, {"unusable_scores": int(np.isnan(scores.uncertainty).all())})

        starts = self._schedule.starts(moments, progress.open_from)
        scored = ScoredEvents(self._name, self._task.classes or [], events, scores, starts)
        confidence, _ = production_scores(self._task, events.records)
        table = features.table if self._learner.has_model else None
        log_weights = self._weights.log_weights(scores, confidence, starts, table)
        self._offer(commit, scored, log_weights)
        is_late = moments < self._schedule.late_before(progress.open_from)
        self._add_to_tallies(commit, starts, np.exp(log_weights), confidence, is_late)
        if self._settings.flag_below is not None:
            self._flag(commit, scored, self._settings.flag_below)

    def train_while_idle(self) -> None:
        """Trains the model while no event comes, so that it misses no example and `status` shows its state."""
        state_before = self._learner.state
        self._trainer.learn_new_examples()
        if self._learner.state != state_before:
            commit = Commit(self._checkpoint.shard)
            self._checkpoint.note(commit, {"model": self._learner.state})
            commit.apply()

    def _were_offered(self, event_times: Ints, moments: Ints, progress: Progress) -> Mask:
        """Tells which events are being read again because Redis lost their rounds, which the journal has restored."""
        is_in_closed_round = self._schedule.by_arrival | (moments < progress.open_from)
        were_offered: Mask = is_in_closed_round & (event_times <= progress.restored_until)
        if were_offered.any() and watermarks.confirmed(self._checkpoint.read().values()) > progress.restored_at:
            return np.zeros_like(were_offered)  # the rereading is over, so these are new events that come late
        return were_offered

    def _offer(self, commit: Commit, scored: ScoredEvents, log_weights: Floats) -> None:
        keys = priority_keys(scored.batch.digests, self._salt, log_weights)
        items = LazyColumn(len(scored.batch), lambda index: msgspec.json.encode(scored.item(index)))
        draw = Draw(replace(scored.batch, payloads=items), keys, log_weights, scored.round_starts)
        self._queue.candidates.offer(commit, self._thresholds, draw)

    def _add_to_tallies(self, commit: Commit, starts: Ints, weights: Floats, confidence: Floats, is_late: Mask) -> None:
        """Adds the events to their rounds' totals, from which the report weights the picks."""
        distinct_starts, round_indices = factorize_sorted(starts)

        def sums(values: Floats | Mask | None) -> list[Any]:
            return list(np.bincount(round_indices, values).tolist())

        has_confidence = confidence >= 0
        columns = sums(None), sums(weights), sums(np.nan_to_num(confidence)), sums(has_confidence), sums(is_late)
        for start, tally in zip(distinct_starts, map(Tally, *columns), strict=True):
            self._queue.add_to_tally(commit, start, tally)

    def _flag(self, commit: Commit, scored: ScoredEvents, flag_below: float) -> None:
        """Queues the least confident events at once, up to each round's limit."""
        confidence = scored.scores.confidence
        unsure = np.flatnonzero(confidence < flag_below)
        unsure = unsure[np.argsort(confidence[unsure], kind="stable")]
        starts = scored.round_starts[unsure]
        for start in np.unique(starts).tolist():
            limit = self._schedule.flag_limit(start)
            items = [scored.item(index) for index in unsure[starts == start][:limit].tolist()]
            self._queue.flag(commit, start, limit, self._clock() + self._settings.expire, items)
