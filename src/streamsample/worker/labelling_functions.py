"""The stage that puts events to a task's labelling functions."""

from collections import Counter

from msgspec import UNSET, Raw

from streamsample.config.pipeline import Config
from streamsample.core.rows import FUNCTION, OBSERVED, LabelledRow, Vote
from streamsample.core.times import iso
from streamsample.core.values import loads
from streamsample.decoding.decoder import Decoded
from streamsample.labelling.functions import Functions
from streamsample.labelling.votes import majority
from streamsample.store import outbox
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.shards import Store
from streamsample.worker.stages import Commits


class LabellingFunctionStage:
    def __init__(self, config: Config, name: str, store: Store) -> None:
        self._name, self._task = name, config.tasks[name]
        self.checkpoints = [Checkpoint(f"functions:{name}", store.home)]
        self._functions = Functions(self._task.functions, self._task.classes or [], config.resolve("."))
        self._generation = store.generation(f"task:{name}")
        self._needs_whole_events = any(own.python for own in self._task.functions.values())

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        commit, batch = commits[checkpoint := self.checkpoints[0]], decoded.batch.where(self._task.where)
        events = map(loads, batch.payloads) if self._needs_whole_events else batch.records
        rows, counts, voted = [], Counter(filtered=len(decoded.batch) - len(batch)), Counter[str]()
        for at, pattern in enumerate(map(self._functions.votes, events)):
            counts[("uncovered", "agreed", "in_conflict")[min(2, len({label for _, label in pattern}))]] += 1
            voted.update(name for name, _ in pattern)
            if pattern:
                time = iso(batch.times.item(at))
                votes = [Vote("answer", label, name, FUNCTION, time) for name, label in pattern]
                rows.append(self._row(batch.ids[at], time, votes, batch.payloads[at]))
        outbox.send(commit, "labelled", rows)
        commit.count(checkpoint.stage, counts)
        commit.count(f"{checkpoint.stage}:votes", voted)
        checkpoint.note(commit, self._functions.failures)

    def _row(self, event_id: str, time: str, votes: list[Vote], event: bytes) -> LabelledRow:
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
