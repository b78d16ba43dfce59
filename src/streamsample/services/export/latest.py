"""Finds each event's current label, from the journal and from output rows that come in any order and with repeats."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from streamsample.core.rows import ANSWER, DEFAULTED, FUNCTION, WITHDRAWN, LabelledRow, decode_rows, keep_latest
from streamsample.joining.rules import Rules
from streamsample.labelling.fold import JournalFold
from streamsample.labelling.functions import FunctionConsensus, Pattern
from streamsample.labelling.journal import JournalEntry
from streamsample.labelling.votes import with_consensus
from streamsample.services.export.point_in_time import as_of
from streamsample.services.export.spool import Spool
from streamsample.services.results import open_queue, written
from streamsample.services.session import Session
from streamsample.store import stages


class Latest:
    """Iterates over one row per labelled event of a task, in no useful order. With a `moment`, as things stood then.

    Rows are grouped on disk. People's answers are few, and stay in memory, since their consensus needs them all.
    """

    def __init__(self, session: Session, name: str, sources: Collection[str], moment: int | None = None) -> None:
        self._session = session
        self._name = name
        self._moment = moment
        self._task = session.config.task(name)
        self._sources = set(sources) - set(self._task.exclude)
        self._rules = Rules(self._task, self._task.feedback) if self._task.feedback else None
        self._generation = session.store.generation(stages.task(name))
        self._answers: dict[str, LabelledRow] = {}
        self._patterns: Counter[Pattern] = Counter()

    def __iter__(self) -> Iterator[LabelledRow]:
        if self._task.queue:
            open_queue(self._session, self._name)  # writes the rows of answers that no process has applied yet
        with Spool((row.id, row) for row in self._read()) as spool:
            answer_rows = list(filter(None, map(self._at_moment, self._answers.values())))
            answers = {row.id: row for row in with_consensus(self._task, answer_rows)}
            function_consensus = FunctionConsensus(self._patterns, self._task.classes or [])
            for event_id, event_rows in groupby(spool, attrgetter("id")):
                by_source = self._latest_by_source(event_rows)
                if event_id in answers:
                    by_source[ANSWER] = answers.pop(event_id)
                function_row = by_source.pop(FUNCTION, None)
                if by_source:
                    yield _merged(*by_source.values())
                elif function_row and (pattern := self._pattern(function_row)):
                    label, probability = function_consensus.label(pattern)
                    yield replace(function_row, label=label, label_probability=probability)
        yield from answers.values()

    def _read(self) -> Iterator[LabelledRow]:
        """Returns the rows of the join and of labelling functions. On the way, collects answers and vote patterns."""
        for row in decode_rows(written(self._session, "labelled"), LabelledRow):
            if row.task != self._name or row.source not in self._sources:
                continue
            if row.source == ANSWER:  # answers outlive a reset, so their generation does not matter
                keep_latest(self._answers, row.id, row)
                continue
            self._generation = max(self._generation, row.generation or 0)  # Redis may have been wiped
            if row.source == FUNCTION and self._at_moment(row):
                self._patterns[self._pattern(row)] += 1
            yield row
        if ANSWER in self._sources:
            self._read_journal()

    def _read_journal(self) -> None:
        """Collects the answers in the journal, which is kept for longer than labelled rows are."""
        fold = JournalFold(self._name)
        for entry in decode_rows(self._session.output.read("journal"), JournalEntry):
            fold.add([entry])
        for answer in fold.answers.values():
            if row := answer.row_or_withdrawal():
                keep_latest(self._answers, row.id, row)

    def _latest_by_source(self, event_rows: Iterable[LabelledRow]) -> dict[str, LabelledRow]:
        latest: dict[str, LabelledRow] = {}
        for row in event_rows:
            if (row.generation or 0) == self._generation:
                keep_latest(latest, row.source, row)
        return {row.source: row for row in map(self._at_moment, latest.values()) if row}

    def _at_moment(self, row: LabelledRow) -> LabelledRow | None:
        """Returns the row as it stood at the chosen moment, or None if it gave no label then."""
        if self._moment is not None:
            return as_of(row, self._moment, self._rules)
        return None if row.state == WITHDRAWN else row

    def _pattern(self, row: LabelledRow) -> Pattern:
        """Returns the row's votes, without those of excluded functions or for classes that the task no longer has."""
        classes = self._task.classes or ()
        return tuple(
            (vote.annotator or "", vote.label)
            for vote in row.votes or ()
            if vote.annotator not in self._task.exclude and vote.label is not None and vote.label in classes
        )


def _merged(*rows: LabelledRow) -> LabelledRow:
    """Merges an event's rows from several sources: the latest label wins, though any label wins over a default.

    The probability is the highest of them, since the event would be in the export by that source alone.
    """
    if len(rows) == 1:
        return rows[0]
    winner = max(rows, key=lambda row: (row.state != DEFAULTED, row.label_time))
    return replace(winner, probability=max(row.probability or 0 for row in rows))
