"""The stage that applies a task's labelling functions to each event."""

from collections import Counter

from msgspec import UNSET, Raw

from streamsample.config.pipeline import Config
from streamsample.core.rows import FUNCTION, OBSERVED, LabelledRow, Vote
from streamsample.core.times import iso
from streamsample.core.values import loads
from streamsample.decoding.decoder import Decoded
from streamsample.labelling.functions import Functions, Pattern
from streamsample.labelling.votes import majority
from streamsample.store import outbox, stages
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.shards import Store
from streamsample.worker.stages import Commits


class LabellingFunctionStage:
    def __init__(self, config: Config, name: str, store: Store) -> None:
        self.checkpoints = [Checkpoint(stages.functions(name), store.home)]
        self._name = name
        self._task = config.tasks[name]
        self._functions = Functions(self._task.functions, self._task.classes or [], config.resolve("."))
        self._generation = store.generation(stages.task(name))
        self._needs_whole_events = any(function.python for function in self._task.functions.values())

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        [checkpoint] = self.checkpoints
        commit = commits[checkpoint]
        batch = decoded.batch.where(self._task.where)
        events = map(loads, batch.payloads) if self._needs_whole_events else batch.records
        patterns = list(map(self._functions.votes, events))
        rows = [
            self._row(batch.ids[index], iso(batch.times.item(index)), pattern, batch.payloads[index])
            for index, pattern in enumerate(patterns)
            if pattern
        ]
        outbox.send(commit, "labelled", rows)
        outcomes = Counter(map(_outcome, patterns))
        outcomes["filtered"] = len(decoded.batch) - len(batch)
        commit.count(checkpoint.stage, outcomes)
        commit.count(stages.function_votes(self._name), Counter(name for votes in patterns for name, _ in votes))
        checkpoint.note(commit, self._functions.failures)

    def _row(self, event_id: str, time: str, pattern: Pattern, event: bytes) -> LabelledRow:
        """Returns a row with the majority's label. An export replaces that with the functions' consensus."""
        votes = [Vote("answer", label, name, FUNCTION, time) for name, label in pattern]
        return LabelledRow(
            id=event_id,
            time=time,
            task=self._name,
            label=majority(votes).label,
            state=OBSERVED,
            revision=len(votes),
            label_time=time,
            source=FUNCTION,
            votes=votes,
            probability=1.0,
            generation=self._generation or UNSET,
            event=Raw(event),
        )


def _outcome(pattern: Pattern) -> str:
    if not pattern:
        return "uncovered"
    return "agreed" if len({label for _, label in pattern}) == 1 else "in_conflict"
