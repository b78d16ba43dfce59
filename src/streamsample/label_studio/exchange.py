"""Takes a project's annotations as votes, and keeps it supplied from the queue.

Label Studio and the journal hold all that matters, so the feed may be killed at any point.
"""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing

from streamsample.config.servers import LabelStudio
from streamsample.core import times
from streamsample.core.rows import QueueRow
from streamsample.core.values import Record, for_message
from streamsample.errors import ConfigError, UnavailableError
from streamsample.label_studio.api import Api
from streamsample.label_studio.board import ASKED_AGAIN, Board, Task
from streamsample.label_studio.project import open_project
from streamsample.label_studio.tracker import VIA, AnnotationTracker
from streamsample.services import lifecycle, results
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.session import Session
from streamsample.store.connection import redis_errors

log = logging.getLogger(__name__)
IMPORT_PATIENCE = 2 * times.MINUTE  # how long an import may take to show before it counts as lost
_DEEDS = {"answer": "answered", "skip": "skipped", "undo": "undone"}

Tasks = Mapping[str, Sequence[Task]]  # by item


def keep_exchanging(session: Session, task: str, stop: threading.Event, once: bool) -> None:
    config = session.config
    if not (settings := config.label_studio):
        raise ConfigError("the config needs a [label_studio] section, with url and token")
    pause = min(settings.poll, config.queue(task).lease // 2) / times.SECOND
    exchange, is_waiting = None, False
    with closing(Api(settings)) as api:
        while not stop.is_set():
            try:
                with redis_errors():
                    exchange = exchange or Exchange(session, task, settings, api)
                    deeds = exchange.step()
            except UnavailableError as error:
                # Nobody would start the private Redis again.
                if once or (not config.redis.url and str(error).startswith("Redis")):
                    raise
                if not is_waiting:
                    log.warning("waiting: %s", error)
                is_waiting = True
            else:
                if deeds or is_waiting:
                    summary = ", ".join(f"{count:,} {deed}" for deed, count in deeds.items())
                    log.info("%s in Label Studio: %s", task, summary or "up to date")
                is_waiting = False
            if once:
                return
            stop.wait(pause)


class Exchange:
    def __init__(self, session: Session, task: str, settings: LabelStudio, api: Api) -> None:
        self._session, self._settings = session, settings
        project, self._form = open_project(api, session.config, settings, task)
        self._board = Board(api, project, f"{session.config.name}/{task}")
        self._annotation_writer = AnnotationWriter(session, task)
        self._queue = self._annotation_writer.queue
        self._ledger = AnnotationTracker(self._form, task, session.output.read("journal"))
        self._watched: set[str] = set()  # the items whose tasks are read even if they have not changed
        self._owes_rows = True
        self._has_refreshed = False

    def step(self) -> Counter[str]:
        """One exchange. Returns what it did."""
        lifecycle.verify(self._session)  # to a wiped Redis, every item looks expired
        self._annotation_writer.keep_up()
        tasks: Tasks = self._board.read(self._watched)
        deeds = self._record(tasks)
        if not self._has_refreshed:  # the first read gives every task, and the config is read only at the start
            deeds["rewritten"] = self._refresh(tasks)
            self._has_refreshed = True
        tasks = self._current(tasks)
        held = self._claim(tasks)
        self._watched = {*held, *(item for item, own in tasks.items() if any(task.is_untouched for task in own))}
        self._board.advance()
        deeds["removed"] = self._board.remove(self._needless(tasks, held))
        unasked = [item for item in held.values() if not self._board.has(item.id) or tasks.get(item.id) == []]
        deeds["sent"] = self._send(unasked)
        return +deeds

    def _record(self, tasks: Tasks) -> Counter[str]:
        ballots = [(item, vote) for item, own in tasks.items() for vote in self._ledger.news(item, own)]
        deeds = Counter[str]()
        if ballots:
            self._owes_rows = True
            for (item_id, vote), (status, prevailing) in zip(
                ballots, self._annotation_writer.record(ballots), strict=True
            ):
                deeds[_DEEDS[vote.action]] += status == "recorded"
                deeds["not recorded, as the queue never had them"] += status == "no_such_item"
                if prevailing and status == "recorded":
                    message = "the answer of %s is kept, but gives no label: others had answered %s first"
                    log.warning(message, vote.annotator, for_message(item_id))
            self._ledger.note(ballots)
        if self._owes_rows:
            results.flush(self._session)
            self._owes_rows = False
        return deeds

    def _refresh(self, tasks: Tasks) -> int:
        """Rewrites the tasks that were sent under another `mask`, `show` or layout. Returns how many."""
        items = {item_id: answer.item for item_id, answer in self._annotation_writer.look_up(set(tasks)).items()}
        return sum(
            self._board.rewrite(task, self._form.refreshed(task.data, items.get(item_id)))
            for item_id, copies in tasks.items()
            for task in copies
        )

    def _current(self, tasks: Tasks) -> Tasks:
        """Leaves out the tasks that were answered before an audit had their items asked again."""
        audited = self._audited(tasks)
        return {
            item_id: [task for task in copies if item_id not in audited or task.is_asked_again or not task.annotations]
            for item_id, copies in tasks.items()
        }

    def _audited(self, ids: Iterable[str]) -> set[str]:
        """Returns those of the items that an audit has reopened."""
        return {item_id for item_id, answer in self._queue.answers(ids).items() if answer.is_reopened}

    def _claim(self, tasks: Tasks) -> dict[str, QueueRow]:
        """An item stays open if its annotations were no use. Nobody is shown it again, so it is no backlog."""
        finished = {item for item, own in tasks.items() if any(task.is_labeled for task in own)}
        count = backlog = self._settings.backlog
        while True:
            held = {item.id: item for item in self._queue.claim(VIA, count, whole=True).items}
            if (wanted := backlog + len(finished & held.keys())) <= count:
                return held
            count = wanted

    def _needless(self, tasks: Tasks, held: Collection[str]) -> list[int]:
        """The untouched tasks that are second copies, or whose items are no longer Label Studio's to answer."""
        needless = []
        for item, own in tasks.items():
            spare = [task.id for task in own if task.is_untouched]
            if spare and len(spare) == len(own) and (item in held or self._is_reopened(item)):
                del spare[0]
            needless += spare
        return needless

    def _is_reopened(self, item_id: str) -> bool:
        """By an undo, whose author may be about to answer again."""
        return self._ledger.has(item_id) and bool(self._queue.items([item_id])) and not self._queue.outcome(item_id)

    def _send(self, items: Sequence[QueueRow]) -> int:
        """Marks each item in Redis first, so that no process repeats an import that may still be under way."""
        client, patience = self._session.store.client, IMPORT_PATIENCE // 1000
        audited = self._audited(item.id for item in items)
        marks = {item.id: self._mark(item, item.id in audited) for item in items}
        due = [item for item in items if client.set(marks[item.id], 1, nx=True, px=patience)]
        if due:
            try:
                self._board.add({item.id: self._task(item, item.id in audited) for item in due})
            except ConfigError:
                client.delete(*(marks[item.id] for item in due))
                raise
        return len(due)

    def _mark(self, item: QueueRow, is_asked_again: bool) -> str:
        kind = "sent-again" if is_asked_again else "sent"
        return self._queue.shard.key(self._queue.checkpoint.stage, f"{kind}:{self._board.project}:{item.id}")

    def _task(self, item: QueueRow, is_asked_again: bool) -> Record:
        predictions = self._form.predictions(item) if self._settings.prefill else []
        data = self._form.data(item) | ({ASKED_AGAIN: True} if is_asked_again else {})
        return {"data": data, "predictions": predictions}
