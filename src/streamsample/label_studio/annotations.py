"""Turns Label Studio's annotations into votes, by comparing them with the votes recorded from it before."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from streamsample.core import times
from streamsample.core.rows import Vote, decode_rows
from streamsample.errors import RecordError
from streamsample.label_studio.mapping import ProjectMapping
from streamsample.label_studio.tasks import Annotation, Task
from streamsample.labelling.journal import AnnotatedItem, JournalEntry
from streamsample.labelling.names import name_key
from streamsample.services.queue.annotations import ItemVote

log = logging.getLogger(__name__)
VIA_LABEL_STUDIO = "label-studio"  # the `via` of its votes, and the name under which it leases items


class AnnotationTracker:
    """Knows each annotator's last recorded vote from Label Studio, so that it can tell what has changed there.

    Label Studio gives only the present state of a task, with no log of edits or deletions.
    """

    def __init__(self, mapping: ProjectMapping, task_name: str, journal: Iterable[bytes]) -> None:
        self._mapping = mapping
        self._recorded_votes: dict[str, dict[str, Vote]] = {}  # by item id, then by the annotator's `name_key`
        self._warned_about: set[tuple[int, datetime]] = set()  # unusable annotations, as (id, time of last edit)
        self.remember(
            (entry.id, entry.votes[-1])
            for entry in decode_rows(journal, JournalEntry)
            if isinstance(entry, AnnotatedItem)
            and entry.item.task == task_name
            and entry.votes[-1].via == VIA_LABEL_STUDIO
        )

    def remember(self, item_votes: Iterable[ItemVote]) -> None:
        """Notes votes as recorded, so that `new_votes` does not yield them again."""
        for item_id, vote in item_votes:
            self._recorded_votes.setdefault(item_id, {})[name_key(vote.annotator)] = vote

    def has_votes(self, item_id: str) -> bool:
        return item_id in self._recorded_votes

    def new_votes(self, item_id: str, tasks: Sequence[Task]) -> Iterator[Vote]:
        """Yields the votes that bring the journal into line with an item's tasks, given all of them, oldest first.

        Of each annotator's annotations, only the latest counts.
        """
        recorded_votes = self._recorded_votes.get(item_id, {})
        annotations = [annotation for task in tasks for annotation in task.annotations]
        annotations.sort(key=lambda annotation: annotation.updated_at)
        latest_annotations = {name_key(annotation.annotator): annotation for annotation in annotations}
        first_created = _iso(tasks[0].created_at)
        last_updated = _iso(max(task.updated_at for task in tasks))  # the only trace of when a deletion happened
        asked_again_time = next((_iso(task.created_at) for task in tasks if task.is_asked_again), "")

        # A deleted annotation becomes an undo. A deleted task undoes nothing, so a vote that is older than the item's
        # present tasks stays.
        for annotator_key, recorded in recorded_votes.items():
            is_deleted = annotator_key not in latest_annotations and recorded.time >= first_created
            if is_deleted and recorded.action != "undo":
                yield Vote("undo", None, recorded.annotator, VIA_LABEL_STUDIO, max(last_updated, recorded.time))

        for annotation in latest_annotations.values():
            vote = self._as_vote(annotation)
            if vote is None:
                continue
            previous = recorded_votes.get(name_key(vote.annotator))
            # After an audit has asked again, even the same label is a new vote.
            if previous is None or previous.time < asked_again_time <= vote.time:
                yield vote
            elif (previous.action, previous.label) != (vote.action, vote.label):
                if vote.time < previous.time:  # its author's later annotation was deleted, so this one counts again
                    vote = replace(vote, time=max(last_updated, previous.time))
                yield vote

    def _as_vote(self, annotation: Annotation) -> Vote | None:
        """Returns an annotation as a vote. If it has no usable label, warns once and returns None."""
        annotator = annotation.annotator
        time = _iso(annotation.updated_at)
        if annotation.was_cancelled:
            return Vote("skip", None, annotator, VIA_LABEL_STUDIO, time)
        try:
            label = self._mapping.label(annotation.result or [])
        except RecordError as error:
            version = (annotation.id, annotation.updated_at)
            if version not in self._warned_about:
                self._warned_about.add(version)
                log.warning("not recorded: annotation %d by %s %s", annotation.id, annotator, error)
            return None
        return Vote("answer", label, annotator, VIA_LABEL_STUDIO, time)


def _iso(moment: datetime) -> str:
    return times.iso(times.micros(moment))
