"""Makes the rows of `export`, one per event in time order and in bounded memory, and a record of how it did so."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from streamsample.core import fields, times
from streamsample.core.rows import ANSWER, DEFAULTED, FEEDBACK, FUNCTION, TRAIN, LabelledRow, decode_rows
from streamsample.core.values import canonical_string, canonical_strings, loads, pages
from streamsample.core.watermarks import FOREVER
from streamsample.dataset.splits import IN_GAP, Splitter
from streamsample.errors import InputError
from streamsample.joining.rules import Rules
from streamsample.labelling.history import AnnotationHistory
from streamsample.labelling.journal import JournalEntry
from streamsample.services.coverage import CoverageHistory, Windows, windows
from streamsample.services.export.latest import Latest
from streamsample.services.export.point_in_time import as_of
from streamsample.services.export.spool import Spool
from streamsample.services.export.task_audit import audit_rows
from streamsample.services.results import without_fields
from streamsample.services.session import Session
from streamsample.store import stages

_PAGE_ROWS = 500
_QUEUE = "queue"  # as a source: the rounds' picks, whether a person or a natural label answered them

# The states of an event's join window.
_OPEN = "open"
_UNCOVERED = "uncovered"  # some of its labels may be missing
_COMPLETE = "complete"


@dataclass(frozen=True, slots=True)
class Filters:
    """The options of an export. Times are in microseconds."""

    source: str | None = None  # a source of labels, or "queue"
    with_functions: bool = False  # whether labelling functions label the events that nothing else did
    as_of: int | None = None  # export what was known at this time
    since: int | None = None
    until: int | None = None
    drop_suspects: bool = False  # whether to leave out the labels that an audit finds suspect
    split: Sequence[float] = ()  # the shares of train and test, or of train, validation and test
    entity: str | None = None  # an event field, each of whose values stays in one split

    def __post_init__(self) -> None:
        if self.entity and not self.split:
            raise InputError("--entity needs --split")


class Export(AbstractContextManager["Export"]):
    """The training set of the task `name`.

    Making one selects the rows and sorts them on disk. Iterating splits and weighs them, and may be done as often as
    wanted. `counts` and `manifest` are complete after a full pass.
    """

    def __init__(self, session: Session, name: str, filters: Filters | None = None) -> None:
        self._session = session
        self._name = name
        self._filters = filters or Filters()
        self._task = session.config.task(name)
        self._rules = Rules(self._task, self._task.feedback) if self._task.feedback else None
        self._windows = self._read_windows()  # before the rows, so that no closed window can lack its row
        self._left_out_for_window: Counter[str] = Counter()
        self._suspects: set[str] = set()
        self.counts: dict[str, Counter[str]] = {}

        rows = self._select_rows()
        if self._filters.split:
            rows = self._without_incomplete_windows(rows)
        self._spool = Spool((row.time + row.id, row) for row in rows)
        if self._filters.drop_suspects:
            # Only the training rows are audited, so that no later label has a say in which are dropped.
            training_rows = (row for row in self if row.split in (UNSET, TRAIN))
            self._suspects = set(audit_rows(session.config, name, training_rows)["suspects"])

    def __exit__(self, *raised: object) -> None:
        self._spool.close()

    def __iter__(self) -> Iterator[LabelledRow]:
        self.counts = {key: Counter() for key in ("label", "source", "state", "split", "window", "left_out")}
        all_rows = self._split_rows() if self._filters.split else self._spool
        for page in pages(all_rows, _PAGE_ROWS):
            rows = [row for row in page if row.id not in self._suspects]
            self.counts["left_out"]["suspect"] += len(page) - len(rows)
            self._weigh(rows)
            self._count(rows)
            yield from without_fields(self._session.config.events.drop, rows)

    def manifest(self) -> dict[str, Any]:
        """Returns a record of how the export was made. It names no server, and so holds no secret."""
        config = self._session.config
        filters = asdict(self._filters)
        for key in ("as_of", "since", "until"):
            if filters[key] is not None:
                filters[key] = times.iso(filters[key])
        return {
            "streamsample": version("streamsample"),
            "made": times.iso(self._session.clock()),
            "task": self._name,
            "config": {
                "name": config.name,
                "seed": config.seed,
                "events": config.events.model_dump(mode="json", exclude_defaults=True),
                "task": self._task.model_dump(mode="json", exclude_defaults=True),
            },
            "filters": filters,
            "rows": self.counts["source"].total(),
            "counts": {key: dict(+counts) for key, counts in self.counts.items()},  # `+` drops the zeros
        }

    def _read_journal(self) -> Iterator[JournalEntry]:
        return decode_rows(self._session.output.read("journal"), JournalEntry)

    def _read_windows(self) -> Windows | None:
        """Returns the join's covered and closed windows, or None if a row counts whatever became of its window."""
        rules = self._rules
        if rules is None or not rules.needs_whole_windows or self._filters.source in (ANSWER, FUNCTION, _QUEUE):
            return None
        history = CoverageHistory(self._name, self._session.store.generation(stages.task(self._name)))
        for entry in self._read_journal():
            history.add(entry)
        current = windows(self._session, self._name, history)
        closed_by_then = (self._filters.as_of or FOREVER) - rules.window
        return Windows(current.covered, min(current.closed_until, closed_by_then))

    def _window_states(self, rows: Sequence[LabelledRow]) -> list[str]:
        """Returns _OPEN, _UNCOVERED or _COMPLETE for each row."""
        if self._windows is None:
            return [_COMPLETE] * len(rows)
        event_times = times.from_iso_column([row.time for row in rows])
        is_open = self._windows.are_open(event_times)
        is_uncovered = ~self._windows.are_covered(event_times)
        return list(np.select([is_open, is_uncovered], [_OPEN, _UNCOVERED], _COMPLETE).tolist())

    def _select_rows(self) -> Iterator[LabelledRow]:
        """Returns the row that stands for each event, from the wanted sources and between the wanted times."""
        filters = self._filters
        rows: Iterable[LabelledRow] = Latest(self._session, self._name, self._sources(), filters.as_of)
        if filters.source == _QUEUE:
            rows = self._weighted_picks(rows)
        since = None if filters.since is None else times.iso(filters.since)
        until = None if filters.until is None else times.iso(filters.until)
        return (row for row in rows if (since is None or row.time >= since) and (until is None or row.time < until))

    def _sources(self) -> list[str]:
        source = self._filters.source
        if source is not None and source != _QUEUE:
            return [source]
        if self._filters.with_functions:
            return [FEEDBACK, ANSWER, FUNCTION]
        return [FEEDBACK, ANSWER]

    def _weighted_picks(self, rows: Iterable[LabelledRow]) -> list[LabelledRow]:
        """Returns only the rows that the queue's rounds picked, each with its probability and weight as a pick."""
        history = AnnotationHistory(self._name, self._task)
        history.add(self._read_journal())
        if self._filters.as_of is not None:
            history.forget_votes_after(times.iso(self._filters.as_of))
        probabilities = {pick.id: pick.item.probability for picks in history.rounds.values() for pick in picks}
        picked = [row for row in rows if row.id in probabilities and row.state != DEFAULTED]
        natural_labels = {row.id: row.label for row in picked if row.source == FEEDBACK and row.label is not None}
        weights = history.weights(natural_labels)
        return [replace(row, probability=probabilities[row.id], sample_weight=weights.get(row.id)) for row in picked]

    def _without_incomplete_windows(self, rows: Iterator[LabelledRow]) -> Iterator[LabelledRow]:
        """Leaves out, and counts, the rows of open windows and the natural labels of uncovered ones.

        Such an event has a row only if its label has come, so these rows would skew a split towards that label.
        """
        for page in pages(rows, _PAGE_ROWS):
            for row, state in zip(page, self._window_states(page), strict=True):
                if state == _OPEN or (state == _UNCOVERED and row.source == FEEDBACK):
                    self._left_out_for_window[f"{state}_window"] += 1
                else:
                    yield row

    def _split_rows(self) -> Iterator[LabelledRow]:
        """Yields the rows that belong to a split, each with its `split` set, and counts those that are left out."""
        entity_field = self._filters.entity
        left_out = self.counts["left_out"]
        left_out.update(self._left_out_for_window)
        row_count = self._spool.count()
        gap = self._rules.window if self._rules else 0
        splitter = Splitter(self._filters.split, row_count, lambda index: times.from_iso(self._spool[index].time), gap)
        has_seen_entity = False
        for row in self._spool:
            time = times.from_iso(row.time)
            entity = canonical_string(fields.lookup(loads(row.event), entity_field)) if entity_field else None
            if entity:
                has_seen_entity = True
            split = splitter.assign(time, entity or None)
            if not split:
                continue
            # A label that came after the next split began was not there to train on.
            split_end = splitter.end(time) if row.source == FEEDBACK and row.revision else None
            known_row = row if split_end is None else as_of(row, int(split_end) - 1, self._rules)
            if known_row is None:
                left_out[IN_GAP] += 1
            else:
                known_row.split = split
                yield known_row
        left_out.update({reason: count for reason, count in splitter.counts.items() if reason not in splitter.names})
        if entity_field and row_count and not has_seen_entity:
            raise InputError(f'no event has a value for "{entity_field}"; is that its name?')
        splitter.refuse_empty()

    def _weigh(self, rows: list[LabelledRow]) -> None:
        """Sets each row's `sample_weight`. A natural label gets none if its window is open or uncovered."""
        for row, state in zip(rows, self._window_states(rows), strict=True):
            if state != _COMPLETE and row.source == FEEDBACK:
                self.counts["window"][state] += 1
                row.sample_weight = None
            elif row.sample_weight is UNSET:
                row.sample_weight = 1 / row.probability if row.probability else None

    def _count(self, rows: list[LabelledRow]) -> None:
        labels = canonical_strings([row.label for row in rows]) if self._task.classes else ["number"] * len(rows)
        self.counts["label"].update(filter(None, labels))
        for key in ("source", "state", "split"):
            self.counts[key].update(filter(None, map(attrgetter(key), rows)))
