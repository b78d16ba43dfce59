"""Reads and changes the Label Studio tasks that belong to one queue. The project's other tasks are left alone."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from time import monotonic_ns
from urllib.parse import quote, unquote

from msgspec import Struct

from streamsample.core import times
from streamsample.core.values import Record, pages
from streamsample.label_studio.api import LabelStudioClient

REREAD_MARGIN = times.MINUTE  # a change may become visible this much later than its timestamp says
PAGE_SIZE = 100
# The keys in a task's data that tie it to a queue and an item.
_QUEUE_KEY = "streamsample_queue"
_ITEM_KEY = "streamsample_id"
ASKED_AGAIN_KEY = "streamsample_asked_again"


class Annotation(Struct):
    """An annotation, as Label Studio's API gives it."""

    id: int
    updated_at: datetime
    was_cancelled: bool = False  # a skip
    result: list[Record] | None = None
    created_username: str = ""  # "FULL NAME EMAIL, USER ID", or empty once the account is gone

    @property
    def annotator(self) -> str | None:
        """The author's email address."""
        name_and_email = self.created_username.rsplit(", ", 1)[0]
        return name_and_email.rpartition(" ")[2] or None


class Task(Struct):
    """A task, as Label Studio's API gives it. One item may have several."""

    id: int
    data: Record
    created_at: datetime
    updated_at: datetime
    annotations: list[Annotation]
    is_labeled: bool = False
    draft_exists: bool = False  # the field `drafts` would list only those of the token's owner

    @property
    def item_id(self) -> str:
        return unquote(str(self.data[_ITEM_KEY]))

    @property
    def is_asked_again(self) -> bool:
        """Whether the task was sent after an audit had reopened its item."""
        return ASKED_AGAIN_KEY in self.data

    @property
    def is_untouched(self) -> bool:
        return not self.annotations and not self.draft_exists


class _TaskPage(Struct):
    tasks: list[Task]
    total: int


class _DeletionReply(Struct):
    processed_items: int


class ProjectTasks:
    """One queue's tasks in a project, with a cursor so that each poll reads only what has changed."""

    def __init__(self, client: LabelStudioClient, project_id: int, queue_name: str) -> None:
        self.project_id = project_id
        self._client = client
        self._queue_name = queue_name
        self._task_ids_by_item: dict[str, tuple[int, ...]] = {}
        # Both cursors are times by Label Studio's clock.
        self._cursor = 0
        self._next_cursor = 0

    def has_task_for(self, item_id: str) -> bool:
        return item_id in self._task_ids_by_item

    def poll(self, watched_items: Iterable[str]) -> dict[str, list[Task]]:
        """Returns all tasks, oldest first, of each item that is watched or has changed since the cursor.

        The first poll returns every item. Later ones return the same changes again until `advance_cursor` is called.
        """
        started_ns = monotonic_ns()
        is_changed = _filter("updated_at", "greater_or_equal", "Datetime", times.iso(self._cursor))
        tasks = {task.id: task for task in self._fetch([is_changed])}
        # A task may change just after its page was read, and yet before a task on a later page does. So the cursor
        # also stays behind by as long as this read took.
        margin = REREAD_MARGIN + (monotonic_ns() - started_ns) // 1000
        self._next_cursor = max([self._cursor, *(times.micros(task.updated_at) - margin for task in tasks.values())])

        item_ids = {*watched_items, *(task.item_id for task in tasks.values())}
        known_task_ids = {task_id for item_id in item_ids for task_id in self._task_ids_by_item.get(item_id, ())}
        for unread_ids in pages(sorted(known_task_ids - tasks.keys()), PAGE_SIZE):
            tasks |= {task.id: task for task in self._fetch([], unread_ids)}

        tasks_by_item = defaultdict(list)
        for _, task in sorted(tasks.items()):
            tasks_by_item[task.item_id].append(task)
        for item_id in item_ids - tasks_by_item.keys():
            self._task_ids_by_item.pop(item_id, None)
        for item_id, item_tasks in tasks_by_item.items():
            self._task_ids_by_item[item_id] = tuple(task.id for task in item_tasks)
        return dict(tasks_by_item)

    def advance_cursor(self) -> None:
        """Marks the changes that the last poll returned as handled."""
        self._cursor = self._next_cursor

    def add(self, new_tasks_by_item: Mapping[str, Record]) -> None:
        """Imports tasks. They count as present only once a poll shows them: some editions import in the background."""
        body = [
            task | {"data": task["data"] | {_QUEUE_KEY: self._queue_name, _ITEM_KEY: quote(item_id)}}
            for item_id, task in new_tasks_by_item.items()
        ]
        self._client.call("POST", f"/api/projects/{self.project_id}/import", dict, body)

    def rewrite(self, task: Task, data: Record) -> bool:
        """Replaces what a task shows, and keeps its annotations and drafts. Returns whether anything changed."""
        data = data | {key: task.data[key] for key in (_QUEUE_KEY, _ITEM_KEY, ASKED_AGAIN_KEY) if key in task.data}
        if data == task.data:
            return False
        self._client.call("PATCH", f"/api/tasks/{task.id}/", dict, {"data": data})
        return True

    def remove_untouched(self, task_ids: Collection[int]) -> int:
        """Deletes those of the tasks that Label Studio still finds untouched. Returns how many it deleted."""
        if not task_ids:  # to Label Studio, an empty selection means every task
            return 0
        is_untouched = [
            _filter("total_annotations", "equal", "Number", 0),
            _filter("cancelled_annotations", "equal", "Number", 0),
            _filter("draft_exists", "equal", "Boolean", False),
        ]
        query = self._query(is_untouched, task_ids)
        reply = self._client.call(
            "POST", "/api/dm/actions/", _DeletionReply, query, id="delete_tasks", project=self.project_id
        )
        return reply.processed_items

    def _fetch(self, filters: list[Record], task_ids: Collection[int] = ()) -> Iterator[Task]:
        """Yields the tasks that pass the filters. It pages by task id, since numbered pages shift as tasks change."""
        options = {"project": self.project_id, "fields": "all", "resolve_uri": "false", "page_size": PAGE_SIZE}
        last_id = 0
        while True:
            query = self._query([*filters, _filter("id", "greater", "Number", last_id)], task_ids)
            page = self._client.call("GET", "/api/tasks/", _TaskPage, None, query=json.dumps(query), **options)
            yield from (task for task in page.tasks if self._belongs_to_queue(task))
            if not page.tasks or len(page.tasks) >= page.total:
                return
            last_id = page.tasks[-1].id

    def _belongs_to_queue(self, task: Task) -> bool:
        return task.data.get(_QUEUE_KEY) == self._queue_name and task.data.get(_ITEM_KEY) is not None

    def _query(self, filters: list[Record], task_ids: Collection[int]) -> Record:
        """Returns a Data Manager query for this queue's tasks, narrowed to `task_ids` if there are any."""
        is_in_queue = _filter(f"data.{_QUEUE_KEY}", "equal", "String", self._queue_name)
        query: Record = {"filters": {"conjunction": "and", "items": [is_in_queue, *filters]}, "ordering": ["tasks:id"]}
        if task_ids:
            query["selectedItems"] = {"all": False, "included": list(task_ids)}
        return query


def _filter(column: str, operator: str, value_type: str, value: object) -> Record:
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": value_type, "value": value}
