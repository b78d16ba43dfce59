"""The tasks that one queue has in a project. Other tasks there are neither read nor touched."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from time import monotonic_ns
from urllib.parse import quote, unquote

from msgspec import Struct

from streamsample.core import times
from streamsample.core.values import Record, pages
from streamsample.label_studio.api import Api

OVERLAP = times.MINUTE  # a change may become visible later than its time says
PAGE = 100
# The keys of a task's data that say what it is for.
_QUEUE = "streamsample_queue"
_ITEM = "streamsample_id"
ASKED_AGAIN = "streamsample_asked_again"


class Annotation(Struct):
    id: int
    updated_at: datetime
    was_cancelled: bool = False
    result: list[Record] | None = None
    created_username: str = ""  # "Ann Lee ann@example.com, 7", or empty once the account is gone

    @property
    def annotator(self) -> str | None:
        return self.created_username.rsplit(", ", 1)[0].rpartition(" ")[2] or None


class Task(Struct):
    id: int
    data: Record
    created_at: datetime
    updated_at: datetime
    annotations: list[Annotation]
    is_labeled: bool = False
    draft_exists: bool = False  # `drafts` would list only those of the token's owner

    @property
    def item_id(self) -> str:
        return unquote(str(self.data[_ITEM]))

    @property
    def is_asked_again(self) -> bool:
        """Whether it was sent after an audit had reopened its item."""
        return ASKED_AGAIN in self.data

    @property
    def is_untouched(self) -> bool:
        return not self.annotations and not self.draft_exists


class _Page(Struct):
    tasks: list[Task]
    total: int


class _Deletion(Struct):
    processed_items: int


class Board:
    def __init__(self, api: Api, project: int, queue: str) -> None:
        self._api, self.project, self._queue = api, project, queue
        self._task_ids: dict[str, tuple[int, ...]] = {}  # by item
        self._since = self._read_until = 0  # by Label Studio's clock

    def has(self, item_id: str) -> bool:
        return item_id in self._task_ids

    def read(self, watched: Iterable[str]) -> dict[str, list[Task]]:
        """All tasks, oldest first, of the items that are watched or have changed. At first, that is every item."""
        began = monotonic_ns()
        changed = _filter("updated_at", "greater_or_equal", "Datetime", times.iso(self._since))
        tasks = {task.id: task for task in self._list([changed])}
        # A task may have changed just after its page was read, and yet before one on a later page did.
        margin = OVERLAP + (monotonic_ns() - began) // 1000
        self._read_until = max([self._since, *(times.micros(task.updated_at) - margin for task in tasks.values())])

        items = {*watched, *(task.item_id for task in tasks.values())}
        others = sorted({task_id for item in items for task_id in self._task_ids.get(item, ())} - tasks.keys())
        tasks |= {task.id: task for page in pages(others, PAGE) for task in self._list([], page)}
        by_item = defaultdict(list)
        for _, task in sorted(tasks.items()):
            by_item[task.item_id].append(task)
        for item in items - by_item.keys():
            self._task_ids.pop(item, None)
        self._task_ids |= {item: tuple(task.id for task in own) for item, own in by_item.items()}
        return dict(by_item)

    def advance(self) -> None:
        """What the last read gave has been dealt with."""
        self._since = self._read_until

    def add(self, tasks: Mapping[str, Record]) -> None:
        """By item. They count as there once a read shows them, since some editions import in the background."""
        body = [
            task | {"data": task["data"] | {_QUEUE: self._queue, _ITEM: quote(item_id)}}
            for item_id, task in tasks.items()
        ]
        self._api.call("POST", f"/api/projects/{self.project}/import", dict, body)

    def rewrite(self, task: Task, data: Record) -> bool:
        """Replaces what a task shows, and leaves its annotations and drafts. Returns whether that changed it."""
        data = data | {key: task.data[key] for key in (_QUEUE, _ITEM, ASKED_AGAIN) if key in task.data}
        if data == task.data:
            return False
        self._api.call("PATCH", f"/api/tasks/{task.id}/", dict, {"data": data})
        return True

    def remove(self, task_ids: Collection[int]) -> int:
        """Label Studio checks once more that they are untouched. Returns how many went."""
        if not task_ids:  # an empty selection means every task
            return 0
        untouched = [
            _filter("total_annotations", "equal", "Number", 0),
            _filter("cancelled_annotations", "equal", "Number", 0),
            _filter("draft_exists", "equal", "Boolean", False),
        ]
        query = self._query(untouched, task_ids)
        done = self._api.call("POST", "/api/dm/actions/", _Deletion, query, id="delete_tasks", project=self.project)
        return done.processed_items

    def _list(self, filters: list[Record], task_ids: Collection[int] = ()) -> Iterator[Task]:
        """Pages by id, since numbered pages shift when tasks change."""
        options = {"project": self.project, "fields": "all", "resolve_uri": "false", "page_size": PAGE}
        last = 0
        while True:
            query = self._query([*filters, _filter("id", "greater", "Number", last)], task_ids)
            page = self._api.call("GET", "/api/tasks/", _Page, None, query=json.dumps(query), **options)
            yield from (task for task in page.tasks if self._is_ours(task))
            if not 0 < len(page.tasks) < page.total:
                return
            last = page.tasks[-1].id

    def _is_ours(self, task: Task) -> bool:
        return task.data.get(_QUEUE) == self._queue and task.data.get(_ITEM) is not None

    def _query(self, filters: list[Record], task_ids: Collection[int]) -> Record:
        own = _filter(f"data.{_QUEUE}", "equal", "String", self._queue)
        query = {"filters": {"conjunction": "and", "items": [own, *filters]}, "ordering": ["tasks:id"]}
        return query | ({"selectedItems": {"all": False, "included": list(task_ids)}} if task_ids else {})


def _filter(column: str, operator: str, kind: str, value: object) -> Record:
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}
