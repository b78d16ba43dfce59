"""The stage that scores events and offers them to their rounds."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamsample.config.pipeline import Config
from streamsample.core import times, watermarks
from streamsample.core.batch import Batch
from streamsample.core.hashing import salt
from streamsample.core.rows import QueueRow
from streamsample.core.values import Floats, Ints, Label, Lazy, Mask, grouped
from streamsample.decoding.decoder import Decoded
from streamsample.decoding.production import production_scores
from streamsample.labelling.weights import RoundWeights
from streamsample.learning.learner import Learner, Scores
from streamsample.sampling.design import Draw, priority_keys
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.services.publishing import LabelPublisher
from streamsample.services.queue.manager import QueueManager
from streamsample.store.queues import Progress, Tally
from streamsample.store.shards import Commit
from streamsample.worker.stages import Commits
from streamsample.worker.warm_start import warm_start


class ScoringStage:
    def __init__(self, config: Config, task: str, queue_manager: QueueManager, publisher: LabelPublisher) -> None:
        self._task, self._queue_manager, self._publisher = config.tasks[task], queue_manager, publisher
        self.checkpoints = [queue_manager.queue.checkpoint]
        self._learner = Learner.of(config, task)
        if self._task.warm_start:
            warm_start(self._learner, config, task)
        self._salt, self._weigher = (
            salt(config.seed, f"queue/{task}"),
            RoundWeights(self._task, queue_manager.schedule.capacity, config.seed),
        )
        self._gate = ThresholdCache(queue_manager.schedule.capacity, max_strata=1)
        queue_manager.queue.shard.store.on_invalidation(self._gate.forget)

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        queue, schedule = self._queue_manager.queue, self._queue_manager.schedule
        commit = commits[queue.checkpoint]
        wanted = decoded.batch.where(self._task.where)
        self._publisher.catch_up(self._learner)
        scores = self._learner.score(features := self._learner.features(wanted.records))
        progress = queue.progress()  # after the slow part, so that it is seldom out of date
        queue.expect(commit, progress, "open_from")
        moments = (
            np.full(len(wanted), self._queue_manager.queue.shard.store.clock()) if schedule.by_arrival else wanted.times
        )
        is_new = ~self._were_offered(wanted.times, moments, progress)
        batch, scores, moments = wanted.keep(is_new), scores.keep(is_new), moments[is_new]
        commit.count(queue.checkpoint.stage, {"scored": len(wanted), "filtered": len(decoded.batch) - len(wanted)})
        if (since := schedule.unordered_since(moments)) is not None:
            queue.note_disorder(commit, since, self._queue_manager.queue.shard.store.clock())
        queue.checkpoint.note(commit, {"model": self._learner.state})
        if scores.version == "production" and len(batch):
            queue.checkpoint.note(commit, {"unusable_scores": int(np.isnan(scores.uncertainty).all())})
        if not len(batch):
            return
        starts = schedule.starts(moments, progress.open_from)
        items = Items(self._queue_manager.task, self._task.classes or [], batch, scores, starts)
        confidence, _ = production_scores(self._task, batch.records)
        features = features if batch is wanted else self._learner.features(batch.records)
        table = features.table if self._learner.has_model else None
        log_weights = self._weigher.log_weights(scores, confidence, starts, table)
        keys = priority_keys(batch.digests, self._salt, log_weights)
        as_items = replace(batch, payloads=Lazy(len(batch), lambda row: msgspec.json.encode(items.row(row))))
        queue.candidates.offer(commit, self._gate, Draw(as_items, keys, log_weights, starts))
        self._tally(commit, np.exp(log_weights), confidence, starts, moments < schedule.late_before(progress.open_from))
        self._flag(commit, items, scores, starts)

    def catch_up(self) -> None:
        """While no event comes, so that the model misses no lesson and `status` tells how it stands."""
        before = self._learner.state
        self._publisher.catch_up(self._learner)
        if self._learner.state != before:
            commit = Commit((checkpoint := self.checkpoints[0]).shard)
            checkpoint.note(commit, {"model": self._learner.state})
            commit.apply()

    def _were_offered(self, event_times: Ints, moments: Ints, progress: Progress) -> Mask:
        """Which events are being read again, after their rounds came back from the journal."""
        is_in_closed_round = self._queue_manager.schedule.by_arrival | (moments < progress.open_from)
        found: Mask = is_in_closed_round & (event_times <= progress.restored_until)
        has_caught_up = found.any() and watermarks.confirmed(self.checkpoints[0].read().values()) > progress.restored_at
        return np.zeros_like(found) if has_caught_up else found

    def _tally(self, commit: Commit, weights: Floats, confidence: Floats, starts: Ints, is_late: Mask) -> None:
        rounds, places = grouped(starts)
        summed = None, weights, np.nan_to_num(confidence), confidence >= 0, is_late
        for start, *sums in zip(rounds, *(np.bincount(places, own).tolist() for own in summed), strict=True):
            self._queue_manager.queue.add_to_tally(commit, start, Tally(*sums))

    def _flag(self, commit: Commit, items: "Items", scores: Scores, starts: Ints) -> None:
        settings = self._queue_manager.settings
        if settings.flag_below is None:
            return
        unsure = np.flatnonzero(scores.confidence < settings.flag_below)
        unsure = unsure[np.argsort(scores.confidence[unsure], kind="stable")]
        for start in np.unique(starts[unsure]).tolist():
            limit = self._queue_manager.schedule.flag_limit(start)
            flagged = [items.row(row) for row in unsure[starts[unsure] == start][:limit].tolist()]
            self._queue_manager.queue.flag(
                commit, start, limit, self._queue_manager.queue.shard.store.clock() + settings.expire, flagged
            )


class Items:
    """The queue row that each event would get."""

    def __init__(self, task: str, classes: Sequence[Label], batch: Batch, scores: Scores, starts: Ints) -> None:
        self._task, self._classes, self._batch, self._scores, self._starts = task, classes, batch, scores, starts

    def row(self, row: int) -> QueueRow:
        """As a flagged item; a round that picks it sets the reason and the probability."""
        return QueueRow(
            id=self._batch.ids[row],
            time=times.iso(self._batch.times.item(row)),
            task=self._task,
            probability=None,
            uncertainty=self._scores.uncertainty.item(row),
            confidence=self._scores.confidence.item(row),
            guess=None if self._scores.guesses is None else self._classes[self._scores.guesses.item(row)],
            model_version=self._scores.version,
            reason="flagged",
            window=times.iso(self._starts.item(row)),
            event=msgspec.Raw(self._batch.payloads[row]),
        )
