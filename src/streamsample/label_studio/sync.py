"""Records a project's annotations as votes, and keeps the project supplied with items from the queue.

Label Studio and the journal hold all the state that matters, so the process may be killed at any point.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from streamsample.config.servers import LabelStudio
from streamsample.core import times
from streamsample.core.rows import QueueRow
from streamsample.core.values import Record, for_message
from streamsample.errors import ConfigError
from streamsample.label_studio.annotations import VIA_LABEL_STUDIO, AnnotationTracker
from streamsample.label_studio.api import LabelStudioClient
from streamsample.label_studio.project import open_project
from streamsample.label_studio.tasks import ASKED_AGAIN_KEY, ProjectTasks, Task
from streamsample.services import flushing, lifecycle
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.session import Session
from streamsample.store.import_markers import ImportMarkers

log = logging.getLogger(__name__)
IMPORT_TIMEOUT = 2 * times.MINUTE  # an import that has not shown by then counts as lost, and is sent again
_OUTCOME_OF_ACTION = {"answer": "answered", "skip": "skipped", "undo": "undone"}

TasksByItem = Mapping[str, Sequence[Task]]


class ProjectSync:
    """Syncs one queue with one project. To the queue, all of Label Studio is one annotator, which holds a lease."""

    def __init__(self, session: Session, task_name: str, settings: LabelStudio, client: LabelStudioClient) -> None:
        self._session = session
        self._settings = settings
        project_id, self._mapping = open_project(client, session.config, settings, task_name)
        self._project_tasks = ProjectTasks(client, project_id, f"{session.config.name}/{task_name}")
        self._import_markers = ImportMarkers(session.store, task_name, project_id)
        self._annotation_writer = AnnotationWriter(session, task_name)
        self._queue = self._annotation_writer.queue
        self._tracker = AnnotationTracker(self._mapping, task_name, session.output.read("journal"))
        self._watched_items: set[str] = set()  # their tasks are read at each poll, even if they have not changed
        self._needs_flush = True  # an earlier process may have left rows in the outbox
        self._needs_rewrite = True

    def step(self) -> Counter[str]:
        """Syncs once in both directions. Returns counts of what it did, such as {"answered": 2, "sent": 2}."""
        # 1. Catch up with the pipeline. A wiped Redis must stop us here, since every item would look expired.
        lifecycle.verify(self._session)
        self._annotation_writer.refresh_queue()

        # 2. Read the tasks that have changed, and record their annotations.
        tasks_by_item: TasksByItem = self._project_tasks.poll(self._watched_items)
        counts = self._record_annotations(tasks_by_item)

        # 3. Bring old tasks into line with the config. Once is enough: the first poll returns every task, and the
        #    config is read only at the start.
        if self._needs_rewrite:
            counts["rewritten"] = self._rewrite_outdated_tasks(tasks_by_item)
            self._needs_rewrite = False

        # 4. Renew the lease and top it up. The cursor moves only now, so a failure above reads the changes again.
        tasks_by_item = self._without_superseded_tasks(tasks_by_item)
        leased_items = self._claim_backlog(tasks_by_item)
        waiting_items = {
            item_id for item_id, tasks in tasks_by_item.items() if any(task.is_untouched for task in tasks)
        }
        self._watched_items = leased_items.keys() | waiting_items
        self._project_tasks.advance_cursor()

        # 5. Remove the tasks that nobody should answer any more.
        counts["removed"] = self._project_tasks.remove_untouched(self._needless_task_ids(tasks_by_item, leased_items))

        # 6. Send the leased items that have no task, or only superseded ones.
        unsent_items = [
            item
            for item in leased_items.values()
            if not self._project_tasks.has_task_for(item.id) or tasks_by_item.get(item.id) == []
        ]
        counts["sent"] = self._send(unsent_items)
        return Counter({outcome: count for outcome, count in counts.items() if count})

    def _record_annotations(self, tasks_by_item: TasksByItem) -> Counter[str]:
        """Writes new, edited and deleted annotations to the journal as votes. Returns counts by outcome."""
        item_votes = [
            (item_id, vote)
            for item_id, tasks in tasks_by_item.items()
            for vote in self._tracker.new_votes(item_id, tasks)
        ]
        counts = Counter[str]()
        if item_votes:
            self._needs_flush = True
            vote_results = self._annotation_writer.record(item_votes)
            for (item_id, vote), (status, prevailing_vote) in zip(item_votes, vote_results, strict=True):
                if status == "no_such_item":
                    counts["not recorded, as the queue never had them"] += 1
                elif status == "recorded":
                    counts[_OUTCOME_OF_ACTION[vote.action]] += 1
                    if prevailing_vote:
                        message = "the answer of %s is kept, but gives no label: others had answered %s first"
                        log.warning(message, vote.annotator, for_message(item_id))
            self._tracker.remember(item_votes)
        if self._needs_flush:  # no worker may be running to write the labelled rows to the output
            flushing.flush(self._session)
            self._needs_flush = False
        return counts

    def _rewrite_outdated_tasks(self, tasks_by_item: TasksByItem) -> int:
        """Rewrites the tasks that were sent under another `mask`, `show` or layout. Returns how many."""
        answers = self._annotation_writer.look_up(set(tasks_by_item))
        rewritten = 0
        for item_id, tasks in tasks_by_item.items():
            item = answers[item_id].item if item_id in answers else None
            for task in tasks:
                if self._project_tasks.rewrite(task, self._mapping.updated_task_data(task.data, item)):
                    rewritten += 1
        return rewritten

    def _without_superseded_tasks(self, tasks_by_item: TasksByItem) -> TasksByItem:
        """Leaves out the tasks that were answered before an audit reopened their items."""
        reopened = self._reopened_by_audit(tasks_by_item)
        return {
            item_id: [task for task in tasks if item_id not in reopened or task.is_asked_again or not task.annotations]
            for item_id, tasks in tasks_by_item.items()
        }

    def _reopened_by_audit(self, item_ids: Iterable[str]) -> set[str]:
        return {item_id for item_id, answer in self._queue.answers(item_ids).items() if answer.is_reopened}

    def _claim_backlog(self, tasks_by_item: TasksByItem) -> dict[str, QueueRow]:
        """Leases enough items for `backlog` of them to be waiting in Label Studio. Returns them by id.

        An item stays open if its annotations gave no usable label. Label Studio regards its task as finished and shows
        it to nobody again, so it does not count towards the backlog.
        """
        finished = {item_id for item_id, tasks in tasks_by_item.items() if any(task.is_labeled for task in tasks)}
        count = self._settings.backlog
        while True:
            leased_items = {item.id: item for item in self._queue.claim(VIA_LABEL_STUDIO, count, whole=True).items}
            needed = self._settings.backlog + len(finished & leased_items.keys())
            if needed <= count:
                return leased_items
            count = needed

    def _needless_task_ids(self, tasks_by_item: TasksByItem, leased_items: Collection[str]) -> list[int]:
        """Returns the untouched tasks that are duplicates, or whose items are no longer Label Studio's to answer."""
        needless_ids = []
        for item_id, tasks in tasks_by_item.items():
            untouched_ids = [task.id for task in tasks if task.is_untouched]
            are_all_untouched = bool(tasks) and len(untouched_ids) == len(tasks)
            if are_all_untouched and (item_id in leased_items or self._is_reopened_by_undo(item_id)):
                del untouched_ids[0]  # the item still needs one task, and the oldest stays
            needless_ids += untouched_ids
        return needless_ids

    def _is_reopened_by_undo(self, item_id: str) -> bool:
        """Returns whether an item with votes from Label Studio is open. Their author may be about to answer again."""
        if not self._tracker.has_votes(item_id):
            return False
        return bool(self._queue.items([item_id])) and not self._queue.outcome(item_id)

    def _send(self, items: Sequence[QueueRow]) -> int:
        """Imports a task for each item. Returns how many it sent.

        Each item first gets an expiring marker in Redis, so that no process repeats an import that is under way.
        """
        reopened = self._reopened_by_audit(item.id for item in items)
        marked = [item for item in items if self._import_markers.acquire(item.id, item.id in reopened, IMPORT_TIMEOUT)]
        if marked:
            try:
                self._project_tasks.add({item.id: self._new_task(item, item.id in reopened) for item in marked})
            except ConfigError:  # a refused import changed nothing, so it may be sent again at once
                self._import_markers.release((item.id, item.id in reopened) for item in marked)
                raise
        return len(marked)

    def _new_task(self, item: QueueRow, is_asked_again: bool) -> Record:
        data = self._mapping.task_data(item)
        if is_asked_again:
            data[ASKED_AGAIN_KEY] = True
        predictions = self._mapping.predictions(item) if self._settings.prefill else []
        return {"data": data, "predictions": predictions}
