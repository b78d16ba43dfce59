"""Follows the output for one task, reading only what is new each time."""

from streamsample.estimation.evidence import Columns
from streamsample.labelling.journal import JournalEntry
from streamsample.labelling.logbook import Logbook
from streamsample.labelling.rounds import Schedule
from streamsample.pipeline.results import flush
from streamsample.pipeline.session import Session
from streamsample.records import times
from streamsample.records.rows import DEFAULTED, FEEDBACK, LabelledRow, decoded, keep_latest
from streamsample.records.values import Label, pages
from streamsample.reporting.outcomes import Outcomes
from streamsample.transport.base import Bookmark

_STEP = 2000


class Casework:
    def __init__(self, session: Session, name: str, by: str | None = None) -> None:
        self.session, self.name, self.by = session, name, by
        self.task = session.config.task(name)
        self.has_times = not session.config.events.is_row_ordered()
        self.columns = Columns(self.task, by)
        self._start(0)

    def _start(self, generation: int) -> None:
        self._generation = generation
        self.logbook, self.outcomes = Logbook(self.name, self.task), Outcomes(self.columns)
        self._journal, self._labelled = Bookmark(), Bookmark()
        self._observed: dict[str, LabelledRow] = {}  # of the picks, and of events that may yet be picked

    def catch_up(self) -> None:
        flush(self.session)
        if (generation := self.session.store.generation(f"task:{self.name}")) != self._generation:
            self._start(generation)
        try:
            if self.task.queue:
                self.logbook.add(decoded(self.session.output.read("journal", self._journal), JournalEntry))
            if self.task.feedback and FEEDBACK not in self.task.exclude:
                self._read_feedback()
        except BaseException:
            self._start(generation)  # the bookmarks may be past rows that were not taken in
            raise

    def natural_labels(self) -> dict[str, Label]:
        return {item_id: row.label for item_id, row in self._observed.items() if row.label is not None}

    def _read_feedback(self) -> None:
        open_from = self._open_from()
        self._observed = {i: r for i, r in self._observed.items() if i in self.logbook.picked or r.time >= open_from}
        rows = (
            row
            for row in decoded(self.session.output.read("labelled", self._labelled), LabelledRow)
            if (row.task, row.source, row.generation or 0) == (self.name, FEEDBACK, self._generation)
        )
        for step in pages(rows, _STEP):
            self.outcomes.add(step)
            for row in step if self.task.queue else ():
                if row.state != DEFAULTED and (row.id in self.logbook.picked or row.time >= open_from):
                    keep_latest(self._observed, row.id, row)

    def _open_from(self) -> str:
        """The time of the earliest event that a round may still pick."""
        if not self.task.queue or not self.logbook.rounds or not self.has_times:
            return ""
        return times.iso(Schedule.of(self.task.queue).earliest_welcome(max(self.logbook.rounds)))
