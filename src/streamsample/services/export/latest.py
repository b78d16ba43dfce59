"""The label that stands for each event, from the journal, and the output's rows in any order and with repeats."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from streamsample.core.rows import ANSWER, DEFAULTED, FUNCTION, WITHDRAWN, LabelledRow, decoded, keep_latest, withdrawn
from streamsample.joining.rules import Rules
from streamsample.labelling.functions import FunctionConsensus, Pattern
from streamsample.labelling.journal import Answer, JournalEntry, Pick
from streamsample.labelling.votes import reconsidered
from streamsample.services.export.point_in_time import as_of
from streamsample.services.export.spool import Spool
from streamsample.services.results import open_queue, written
from streamsample.services.session import Session
from streamsample.store import stages


class Latest:
    """People's answers are few, and stay in memory, since the consensus needs them all."""

    def __init__(self, session: Session, name: str, sources: Collection[str], moment: int | None = None) -> None:
        self._session, self._name, self._moment = session, name, moment
        self._task = task = session.config.task(name)
        self._sources, self._rules = (
            set(sources) - set(task.exclude),
            Rules(task, task.feedback) if task.feedback else None,
        )
        self._generation = session.store.generation(stages.task(name))
        self._answers: dict[str, LabelledRow] = {}
        self._patterns: Counter[Pattern] = Counter()

    def __iter__(self) -> Iterator[LabelledRow]:
        """In no useful order."""
        if self._task.queue:
            open_queue(self._session, self._name)
        with Spool((row.id, row) for row in self._read()) as spool:
            given = filter(None, map(self._then, self._answers.values()))
            answers = {row.id: row for row in reconsidered(self._task, list(given))}
            weighing = FunctionConsensus(self._patterns, self._task.classes or [])
            for event_id, group in groupby(spool, attrgetter("id")):
                rows = self._standing(group)
                if event_id in answers:
                    rows[ANSWER] = answers.pop(event_id)
                weak = rows.pop(FUNCTION, None)
                if rows:
                    yield _merged(*rows.values())
                elif weak and (pattern := self._pattern(weak)):
                    label, chance = weighing.label(pattern)
                    yield replace(weak, label=label, label_probability=chance)
        yield from answers.values()

    def _read(self) -> Iterator[LabelledRow]:
        for row in decoded(written(self._session, "labelled"), LabelledRow):
            if row.task != self._name or row.source not in self._sources:
                continue
            if row.source == ANSWER:  # which outlive a reset
                keep_latest(self._answers, row.id, row)
                continue
            self._generation = max(self._generation, row.generation or 0)  # Redis may have been wiped
            if row.source == FUNCTION and self._then(row):
                self._patterns[self._pattern(row)] += 1
            yield row
        for row in self._journalled_answers() if ANSWER in self._sources else ():
            keep_latest(self._answers, row.id, row)

    def _journalled_answers(self) -> Iterator[LabelledRow]:
        """The latest row of each answered item, made from the journal, which outlives the labelled rows."""
        answers: dict[str, Answer] = {}
        rows: dict[str, LabelledRow] = {}
        probabilities: dict[str, float | None] = {}
        for entry in decoded(self._session.output.read("journal"), JournalEntry):
            if isinstance(entry, Pick) and entry.item.task == self._name:
                probabilities.setdefault(entry.id, entry.item.probability)
            elif isinstance(entry, Answer) and entry.item.task == self._name:
                known = answers.get(entry.id) or replace(entry, votes=entry.votes[:-1])
                answer = answers[entry.id] = entry.after(known)
                if row := answer.row():
                    rows[entry.id] = row
                elif undone := known.row():
                    rows[entry.id] = replace(withdrawn(undone), revision=len(answer.votes), votes=answer.votes)
        for row in rows.values():  # a flagged item gets its probability when its round picks it
            yield replace(row, probability=row.probability or probabilities.get(row.id))

    def _standing(self, rows: Iterable[LabelledRow]) -> dict[str, LabelledRow]:
        """By source."""
        latest: dict[str, LabelledRow] = {}
        for row in rows:
            if (row.generation or 0) == self._generation:
                keep_latest(latest, row.source, row)
        return {source: then for source, row in latest.items() if (then := self._then(row))}

    def _then(self, row: LabelledRow) -> LabelledRow | None:
        if self._moment is not None:
            return as_of(row, self._moment, self._rules)
        return None if row.state == WITHDRAWN else row

    def _pattern(self, row: LabelledRow) -> Pattern:
        votes = (vote for vote in row.votes or () if vote.annotator not in self._task.exclude)
        return tuple(
            (v.annotator or "", v.label) for v in votes if v.label is not None and v.label in (self._task.classes or ())
        )


def _merged(*rows: LabelledRow) -> LabelledRow:
    """The later label stands, and a default always yields. The event would be here by the likelier route alone."""
    if len(rows) == 1:
        return rows[0]
    standing = max(rows, key=lambda row: (row.state != DEFAULTED, row.label_time))
    return replace(standing, probability=max(row.probability or 0 for row in rows))
