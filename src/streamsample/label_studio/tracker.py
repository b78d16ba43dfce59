"""Turns annotations into votes, by comparing them with those that Label Studio has given before."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from streamsample.core import times
from streamsample.core.rows import Vote, decode_rows
from streamsample.errors import RecordError
from streamsample.label_studio.board import Annotation, Task
from streamsample.label_studio.form import Form
from streamsample.labelling.journal import Answer, JournalEntry
from streamsample.labelling.names import name_key
from streamsample.services.queue.annotations import ItemVote

log = logging.getLogger(__name__)
VIA = "label-studio"


class AnnotationTracker:
    def __init__(self, form: Form, task: str, journal: Iterable[bytes]) -> None:
        self._form = form
        self._last: dict[str, dict[str, Vote]] = {}  # by item and `name_key`
        self._misfits: set[tuple[int, datetime]] = set()
        answers = (e for e in decode_rows(journal, JournalEntry) if isinstance(e, Answer) and e.item.task == task)
        self.note((answer.id, answer.votes[-1]) for answer in answers if answer.votes[-1].via == VIA)

    def note(self, ballots: Iterable[ItemVote]) -> None:
        for item_id, vote in ballots:
            self._last.setdefault(item_id, {})[name_key(vote.annotator)] = vote

    def has(self, item_id: str) -> bool:
        return item_id in self._last

    def news(self, item_id: str, tasks: Sequence[Task]) -> Iterator[Vote]:
        """From all of an item's tasks. An annotator's latest annotation is their word."""
        last = self._last.get(item_id, {})
        annotations = sorted((own for task in tasks for own in task.annotations), key=lambda own: own.updated_at)
        latest = {name_key(annotation.annotator): annotation for annotation in annotations}
        # A deletion leaves no trace but the task's time.
        made, changed = _iso(tasks[0].created_at), _iso(max(task.updated_at for task in tasks))
        asked_again = next((_iso(task.created_at) for task in tasks if task.is_asked_again), "")
        for key, old in last.items():
            # A vote from before the task was given on an earlier one, and deleting a task takes nothing back.
            if key not in latest and old.action != "undo" and old.time >= made:
                yield Vote("undo", None, old.annotator, VIA, max(changed, old.time))
        for vote in filter(None, map(self._vote, latest.values())):
            before = last.get(name_key(vote.annotator))
            if before is None or before.time < asked_again <= vote.time:
                yield vote
            elif (before.action, before.label) != (vote.action, vote.label):
                # It is older if its author's later annotation was deleted.
                yield vote if vote.time >= before.time else replace(vote, time=max(changed, before.time))

    def _vote(self, annotation: Annotation) -> Vote | None:
        annotator, time = annotation.annotator, _iso(annotation.updated_at)
        if annotation.was_cancelled:
            return Vote("skip", None, annotator, VIA, time)
        try:
            return Vote("answer", self._form.label(annotation.result or []), annotator, VIA, time)
        except RecordError as error:
            if (version := (annotation.id, annotation.updated_at)) not in self._misfits:
                self._misfits.add(version)
                log.warning("not recorded: annotation %d by %s %s", annotation.id, annotator, error)
            return None


def _iso(moment: datetime) -> str:
    return times.iso(times.micros(moment))
