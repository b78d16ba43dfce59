"""Follows the output for one task, reading only what is new each time."""

from streamsample.core import times
from streamsample.core.fields import overlaps_any
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow, decoded, keep_latest
from streamsample.core.values import Label, pages
from streamsample.core.watermarks import NEVER
from streamsample.errors import InputError
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import JournalEntry
from streamsample.labelling.rounds import Schedule
from streamsample.services.coverage import CoverageHistory, Windows, windows
from streamsample.services.report.outcomes import Outcomes
from streamsample.services.results import flush
from streamsample.services.session import Session
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.store import stages
from streamsample.store.queues import QueueStore
from streamsample.transport.base import Bookmark

_STEP = 2000


class ReportReader:
    def __init__(self, session: Session, name: str, by: str | None = None) -> None:
        self.session, self.name, self.by = session, name, by
        self.task = session.config.task(name)
        if by and overlaps_any(by, session.config.events.drop):
            raise InputError(f'by = "{by}" would show a field that events.drop removes')
        self.has_times = not session.config.events.is_row_ordered()
        self.columns = EvidenceBuilder(self.task, by)
        self._start(0)

    def _start(self, generation: int) -> None:
        self._generation = generation
        self.annotation_history, self.outcomes = AnnotationHistory(self.name, self.task), Outcomes(self.columns)
        self.windows = Windows([], NEVER)
        self.coverage = CoverageHistory(self.name, generation)
        self._journal, self._labelled = Bookmark(), Bookmark()
        self._observed: dict[str, LabelledRow] = {}  # of the picks, and of events that may yet be picked

    def catch_up(self) -> None:
        if (generation := self.session.store.generation(stages.task(self.name))) != self._generation:
            self._start(generation)
        try:
            self._read_journal()
            if self.task.feedback and FEEDBACK not in self.task.exclude:
                self.windows = windows(self.session, self.name, self.coverage)
                flush(self.session)
                self._read_feedback()
        except BaseException:
            self._start(generation)  # the bookmarks may be past rows that were not taken in
            raise

    def natural_labels(self) -> dict[str, Label]:
        return {item_id: row.label for item_id, row in self._observed.items() if row.label is not None}

    def _read_journal(self) -> None:
        for entry in decoded(self.session.output.read("journal", self._journal), JournalEntry):
            self.annotation_history.add([entry])
            self.coverage.add(entry)

    def _read_feedback(self) -> None:
        self._observed = {row.id: row for row in self._of_possible_picks(list(self._observed.values()))}
        rows = (
            row
            for row in decoded(self.session.output.read("labelled", self._labelled), LabelledRow)
            if (row.task, row.source, row.generation or 0) == (self.name, FEEDBACK, self._generation)
        )
        for step in pages(rows, _STEP):
            self.outcomes.add(step)
            for row in self._of_possible_picks([row for row in step if row.state != DEFAULTED]):
                keep_latest(self._observed, row.id, row)

    def _of_possible_picks(self, rows: list[LabelledRow]) -> list[LabelledRow]:
        """The rows of events that a round has picked, or may still pick."""
        if not (settings := self.task.queue):
            return []
        picked, rounds = self.annotation_history.picked, self.annotation_history.rounds
        recent = times.iso(Schedule.of(settings).late_before(max(rounds))) if rounds and self.has_times else ""
        older = {row.id for row in rows if row.time < recent and row.id not in picked}
        # A late event may be a candidate all the same, and then its label has closed it.
        older -= QueueStore(self.session.store, self.name, settings).are_closed(older)
        return [row for row in rows if row.id not in older]
