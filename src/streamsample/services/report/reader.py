"""Follows the journal and the labelled rows of one task, reading only what is new each time."""

from streamsample.core import times
from streamsample.core.fields import overlaps_any
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow, decode_rows, keep_latest
from streamsample.core.values import Label, pages
from streamsample.core.watermarks import NEVER
from streamsample.errors import InputError
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import JournalEntry
from streamsample.labelling.rounds import Schedule
from streamsample.services.coverage import CoverageHistory, Windows, windows
from streamsample.services.flushing import flush
from streamsample.services.report.natural_labels import MAX_ROWS, NaturalLabels
from streamsample.services.session import Session
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.store import stages
from streamsample.store.queues import QueueStore
from streamsample.transport.base import Bookmark

_PAGE_ROWS = 2000


class ReportReader:
    """What a task's reports are made from, as of the last `catch_up`.

    `name` is the task's, and `by` is the event field to group by. Past `max_rows` defaults, or as many other natural
    labels, a random share of them stands for the rest.
    """

    def __init__(self, session: Session, name: str, by: str | None = None, max_rows: int = MAX_ROWS) -> None:
        self.session = session
        self.name = name
        self.by = by
        self.task = session.config.task(name)
        if by and overlaps_any(by, session.config.events.drop):
            raise InputError(f'by = "{by}" would show a field that events.drop removes')
        self.has_times = not session.config.events.is_row_ordered()
        self.builder = EvidenceBuilder(self.task, by)
        self._max_rows = max_rows
        self._start_over(generation=0)

    def _start_over(self, generation: int) -> None:
        """Forgets all that has been read. A task's generation goes up each time that it is reset."""
        self._generation = generation
        self.annotation_history = AnnotationHistory(self.name, self.task)
        self.natural_labels = NaturalLabels(self.builder, self._max_rows)
        self.windows = Windows([], NEVER)
        self.coverage = CoverageHistory(self.name, generation)
        self._journal_bookmark = Bookmark()
        self._labelled_bookmark = Bookmark()
        # By id, the naturally labelled rows of the queue's picks, and of the events that it may yet pick.
        self._rows_of_picks: dict[str, LabelledRow] = {}

    def catch_up(self) -> None:
        """Reads what has been written since the last call, or everything if the task has been reset meanwhile."""
        generation = self.session.store.generation(stages.task(self.name))
        if generation != self._generation:
            self._start_over(generation)
        try:
            self._read_journal()
            if self.task.feedback and FEEDBACK not in self.task.exclude:
                # The windows are read first, so that none that counts as closed can lack its row.
                self.windows = windows(self.session, self.name, self.coverage)
                flush(self.session)
                self._read_feedback()
        except BaseException:
            self._start_over(generation)  # the bookmarks may be past rows that were not taken in
            raise

    def natural_labels_of_picks(self) -> dict[str, Label]:
        """Returns, by id, the natural labels of the events that the queue has picked or may yet pick."""
        return {item_id: row.label for item_id, row in self._rows_of_picks.items() if row.label is not None}

    def _read_journal(self) -> None:
        for entry in decode_rows(self.session.output.read("journal", self._journal_bookmark), JournalEntry):
            self.annotation_history.add([entry])
            self.coverage.add(entry)

    def _read_feedback(self) -> None:
        still_needed = self._of_possible_picks(list(self._rows_of_picks.values()))
        self._rows_of_picks = {row.id: row for row in still_needed}
        new_rows = (
            row
            for row in decode_rows(self.session.output.read("labelled", self._labelled_bookmark), LabelledRow)
            if row.task == self.name and row.source == FEEDBACK and (row.generation or 0) == self._generation
        )
        for page in pages(new_rows, _PAGE_ROWS):
            self.natural_labels.add(page)
            for row in self._of_possible_picks([row for row in page if row.state != DEFAULTED]):
                keep_latest(self._rows_of_picks, row.id, row)

    def _of_possible_picks(self, rows: list[LabelledRow]) -> list[LabelledRow]:
        """Returns the rows whose events a round has picked, or may still pick."""
        queue = self.task.queue
        if not queue:
            return []
        history = self.annotation_history
        if not history.rounds or not self.has_times:
            return rows
        late_before = times.iso(Schedule.of(queue).late_before(max(history.rounds)))
        too_old = {row.id for row in rows if row.time < late_before and row.id not in history.picked}
        # An old event that came late may be a candidate all the same. If so, its label has closed it in the queue.
        too_old -= QueueStore(self.session.store, self.name, queue).closed_ids(too_old)
        return [row for row in rows if row.id not in too_old]
