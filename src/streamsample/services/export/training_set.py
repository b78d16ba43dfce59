"""`export`: one row per event in time order, in bounded memory, and a record of how it was made."""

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
from streamsample.core.rows import ANSWER, DEFAULTED, FEEDBACK, FUNCTION, TRAIN, LabelledRow, decoded
from streamsample.core.values import loads, pages, text, texts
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

_STEP = 500


@dataclass(frozen=True, slots=True)
class Filters:
    source: str | None = None  # "queue" is the rounds' picks, whether a person or a natural label answered them
    with_functions: bool = False
    as_of: int | None = None
    since: int | None = None
    until: int | None = None
    drop_suspects: bool = False
    split: Sequence[float] = ()
    entity: str | None = None

    def __post_init__(self) -> None:
        if self.entity and not self.split:
            raise InputError("--entity needs --split")


class Export(AbstractContextManager["Export"]):
    """Iterate as often as wanted. `counts` are whole after a pass."""

    def __init__(self, session: Session, name: str, filters: Filters | None = None) -> None:
        self._session, self._name, self._filters = session, name, filters or Filters()
        task = session.config.task(name)
        self._rules = Rules(task, task.feedback) if task.feedback else None
        self._windows = self._counted_windows()
        self._outside_splits: Counter[str] = Counter()
        self._spool = Spool((row.time + row.id, row) for row in self._splittable(self._chosen()))
        self._suspects = set[str]()
        self.counts: dict[str, Counter[str]] = {}
        if self._filters.drop_suspects:  # by the training rows alone, so that no later label has a say
            training = (row for row in self if row.split in (UNSET, TRAIN))
            self._suspects = set(audit_rows(session.config, name, training)["suspects"])

    def _counted_windows(self) -> Windows | None:
        """None if every natural label counts, whatever became of its window."""
        rules, filters, session = self._rules, self._filters, self._session
        if rules is None or not rules.needs_whole_windows or filters.source in (ANSWER, FUNCTION, "queue"):
            return None
        history = CoverageHistory(self._name, session.store.generation(stages.task(self._name)))
        for entry in decoded(session.output.read("journal"), JournalEntry):
            history.add(entry)
        found = windows(session, self._name, history)
        return Windows(found.covered, min(found.closed_until, (filters.as_of or FOREVER) - rules.window))

    def _window_faults(self, rows: Sequence[LabelledRow]) -> list[str]:
        """For each row's window, "open", "uncovered" or nothing."""
        if self._windows is None:
            return [""] * len(rows)
        moments = times.from_iso_column([row.time for row in rows])
        conditions = [self._windows.are_open(moments), ~self._windows.are_covered(moments)]
        return list(np.select(conditions, ["open", "uncovered"], "").tolist())

    def _splittable(self, rows: Iterator[LabelledRow]) -> Iterator[LabelledRow]:
        """Splits leave out the windows that have a row only if their label has come, which favours that label."""
        if not self._filters.split:
            yield from rows
        for page in pages(rows, _STEP):
            for row, fault in zip(page, self._window_faults(page), strict=True):
                if fault == "open" or (fault and row.source == FEEDBACK):
                    self._outside_splits[f"{fault}_window"] += 1
                else:
                    yield row

    def __exit__(self, *raised: object) -> None:
        self._spool.__exit__()

    def _chosen(self) -> Iterator[LabelledRow]:
        filters = self._filters
        sources = [FEEDBACK, ANSWER, *[FUNCTION] * filters.with_functions]
        if filters.source not in (None, "queue"):
            sources = [filters.source]
        rows: Iterable[LabelledRow] = Latest(self._session, self._name, sources, filters.as_of)
        if filters.source == "queue":
            rows = self._picked(rows)
        since, until = (None if time is None else times.iso(time) for time in (filters.since, filters.until))
        return (row for row in rows if not (since and row.time < since) and not (until and row.time >= until))

    def _picked(self, rows: Iterable[LabelledRow]) -> list[LabelledRow]:
        """The rows of the rounds' picks, each with its weight."""
        annotation_history = AnnotationHistory(self._name, self._session.config.tasks[self._name])
        annotation_history.add(decoded(self._session.output.read("journal"), JournalEntry))
        if self._filters.as_of is not None:
            annotation_history.forget_votes_after(times.iso(self._filters.as_of))
        chances = {pick.id: pick.item.probability for picks in annotation_history.rounds.values() for pick in picks}
        picked = [row for row in rows if row.id in chances and row.state != DEFAULTED]
        natural = {row.id: row.label for row in picked if row.source == FEEDBACK and row.label is not None}
        weights = annotation_history.weights(natural)
        return [replace(row, probability=chances[row.id], sample_weight=weights.get(row.id)) for row in picked]

    def __iter__(self) -> Iterator[LabelledRow]:
        self.counts = {key: Counter() for key in ("label", "source", "state", "split", "window", "left_out")}
        for page in pages(self._split() if self._filters.split else self._spool, _STEP):
            rows = [row for row in page if row.id not in self._suspects]
            self.counts["left_out"]["suspect"] += len(page) - len(rows)
            self._weigh_and_count(rows)
            yield from without_fields(self._session.config.events.drop, rows)

    def _weigh_and_count(self, rows: list[LabelledRow]) -> None:
        for row, fault in zip(rows, self._window_faults(rows), strict=True):
            if fault and row.source == FEEDBACK:
                self.counts["window"][fault] += 1
                row.sample_weight = None
            elif row.sample_weight is UNSET:
                row.sample_weight = 1 / row.probability if row.probability else None
        has_classes = self._session.config.tasks[self._name].classes
        labels = texts([row.label if has_classes else "number" for row in rows])
        self.counts["label"].update(filter(None, labels))
        for key in ("source", "state", "split"):
            self.counts[key].update(filter(None, map(attrgetter(key), rows)))

    def _split(self) -> Iterator[LabelledRow]:
        rules, entity, left_out = self._rules, self._filters.entity, self.counts["left_out"]
        count = self._spool.count()
        left_out.update(self._outside_splits)
        splitter = Splitter(
            self._filters.split, count, lambda at: times.from_iso(self._spool[at].time), rules.window if rules else 0
        )
        has_entity = False
        for row in self._spool:
            time, own = times.from_iso(row.time), entity and text(fields.lookup(loads(row.event), entity))
            has_entity |= bool(own)
            if not (side := splitter.side(time, own or None)):
                continue
            # A label that came after the next split began was not there to train on.
            end = splitter.end(time) if row.source == FEEDBACK and row.revision else None
            if known := row if end is None else as_of(row, int(end) - 1, rules):
                known.split = side
                yield known
            else:
                left_out[IN_GAP] += 1
        left_out.update({fate: count for fate, count in splitter.counts.items() if fate not in splitter.names})
        if entity and count and not has_entity:
            raise InputError(f'no event has a value for "{entity}"; is that its name?')
        splitter.refuse_empty()

    def manifest(self) -> dict[str, Any]:
        """It names no server, and so has no secret."""
        config, filters = self._session.config, asdict(self._filters)
        filters |= {key: times.iso(filters[key]) for key in ("as_of", "since", "until") if filters[key] is not None}
        return {
            "streamsample": version("streamsample"),
            "made": times.iso(self._session.clock()),
            "task": self._name,
            "config": {
                "name": config.name,
                "seed": config.seed,
                "events": config.events.model_dump(mode="json", exclude_defaults=True),
                "task": config.tasks[self._name].model_dump(mode="json", exclude_defaults=True),
            },
            "filters": filters,
            "rows": self.counts["source"].total(),
            "counts": {key: dict(+counts) for key, counts in self.counts.items()},
        }
