"""One step of a join: from blocks, their marks and the clocks, to changed outcomes."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import UNSET, Raw, Struct

from streamsample.joining import rules as states
from streamsample.joining.blocks import ROWS, Agenda, Block, HeldEvent, HeldLabel, Marks, by_block
from streamsample.joining.clocks import Clocks
from streamsample.joining.index import Listings
from streamsample.joining.intake import Intake
from streamsample.joining.rules import Outcome
from streamsample.records.rows import DEFAULTED, FEEDBACK, LabelledRow, UnmatchedRow, withdrawn
from streamsample.records.times import iso
from streamsample.records.values import Ints

_WAITING, _MATCHED, _UNKNOWN = Outcome(states.WAITING), Outcome(states.MATCHED), Outcome(states.UNKNOWN)
_LOSERS = (states.REPEAT, states.CONFLICT)


class Change(Struct, gc=False):
    """What one event gives to samples and models: a row to take back, a row to take, or both."""

    time: int
    before: LabelledRow | None
    after: LabelledRow | None


class Settlement:
    """Call `wake`, then `visit` for each due block, then `finish`. The public attributes are the result."""

    def __init__(
        self,
        intake: Intake,
        blocks: Mapping[int, Block],
        marks: Mapping[int, Marks],
        clocks: Clocks,
        forgotten: int,
    ) -> None:
        self._intake, self._rules = intake, intake.rules
        self._blocks, self._old_marks, self._since = blocks, marks, clocks.since
        self._readings = clocks.readings(intake.rules.grace)
        self._moved: dict[int, HeldEvent] = {}  # by place
        self._beaten: list[int] = []
        self.forgotten = forgotten  # the newest time of a label that has been let go
        self.marks = _Drafts(marks)
        self.dues: dict[tuple[Agenda, int], int | None] = {}
        self.retired: list[int] = []
        self.rows: list[LabelledRow] = []
        self.changes: list[Change] = []
        self.observed: list[tuple[str, int]] = []  # the id and time of events with a natural label
        self.unmatched: list[UnmatchedRow] = []
        self.event_counts: dict[str, int] = defaultdict(int)
        self.label_counts: dict[str, int] = defaultdict(int)

    def wake(self, places: Ints) -> None:
        """Judge the records that the index has brought together."""
        events: dict[str, list[HeldEvent]] = defaultdict(list)
        labels: dict[str, list[HeldLabel]] = defaultdict(list)
        for number, rows in by_block(places).items():
            if (block := self._blocks.get(number)) is None:
                continue
            if block.has_events:
                for event in self._intake.codec.events(number, block, rows):
                    events[event.key].append(event)
            else:
                for label in self._intake.codec.labels(number, block, rows):
                    labels[label.key].append(label)
        for key, own in events.items():
            winners = own if len(own) == 1 else self._drop_duplicates(own)
            if key in labels:
                self._judge(winners, labels[key])

    def visit(self, agenda: Agenda, number: int) -> None:
        block = self._blocks[number]
        self.dues[agenda, number] = None
        if not block.has_events:
            self._age_labels(number, block)
        elif agenda == "closing":
            self._close(number, block)
        elif agenda == "covering":
            self._cover(number, block)
        else:
            self.retired.append(number)

    def finish(self) -> None:
        """Compare each moved event with what it was, so that states it only passed through give no row."""
        unmarked, has_default = Marks(), self._rules.default is not None
        for event in self._moved.values():
            old, new = self._old_marks.get(event.number, unmarked), self.marks[event.number]
            before, after = self._outcome(event, old), self._outcome(event, new)
            self.event_counts[before.state] -= 1
            self.event_counts[after.state] += 1
            was = None if before.label is None else self._row(event, before)
            now = None if after.label is None else self._row(event, after)
            if now and before != after:
                self.rows.append(now)
                if after.revision:
                    self.observed.append((event.id, event.time))
            elif was and not now:
                self.rows.append(withdrawn(was))
            # With a default, positives come early and negatives late; only closed windows are fair.
            if has_default:
                was, now = was if event.row < old.closed else None, now if event.row < new.closed else None
            if was != now:
                self.changes.append(Change(event.time, was, now))

    def worth_listing(self, new: Listings) -> Listings:
        """Not the copies that have lost, or each further copy would wake all those before it."""
        return new.compress(~np.isin(new["place"], self._beaten)) if self._beaten else new

    def _move(self, events: Iterable[HeldEvent]) -> None:
        self._moved |= {event.number * ROWS + event.row: event for event in events}

    def _set(self, event: HeldEvent, outcome: Outcome) -> None:
        self.marks[event.number].outcomes[event.row] = outcome
        self._moved[event.number * ROWS + event.row] = event

    def _outcome(self, event: HeldEvent, marks: Marks) -> Outcome:
        if event.row >= marks.closed or event.row in marks.outcomes:
            return marks.outcomes.get(event.row, _WAITING)
        default = self._rules.default
        return _UNKNOWN if default is None else Outcome(DEFAULTED, default, 0, event.time + self._rules.window)

    def _row(self, event: HeldEvent, outcome: Outcome) -> LabelledRow:
        return LabelledRow(
            id=event.id,
            time=iso(event.time),
            task=self._intake.name,
            label=outcome.label,
            state=outcome.state,
            revision=outcome.revision,
            label_time=iso(outcome.label_time),
            source=FEEDBACK,
            history=[(iso(time), label) for time, label in outcome.history] if outcome.history else UNSET,
            probability=event.probability,
            event=Raw(event.payload),
        )

    def _drop_duplicates(self, events: list[HeldEvent]) -> list[HeldEvent]:
        """Of the records with one id, the earliest stays, then the lowest in bytes, then the first stored."""
        winners: dict[str, HeldEvent] = {}
        for event in sorted(events, key=lambda event: (event.time, event.payload)):
            if (first := winners.setdefault(event.id, event)) is not event:
                self._beaten.append(event.number * ROWS + event.row)
                if self.marks[event.number].outcomes.get(event.row, _WAITING).state not in _LOSERS:
                    self._set(event, Outcome(states.REPEAT if event.payload == first.payload else states.CONFLICT))
        return list(winners.values())

    def _judge(self, events: list[HeldEvent], labels: list[HeldLabel]) -> None:
        evidence, marks, rules = states.distinct(labels), self.marks, self._rules
        times = [label.time for label in evidence]
        matched: set[int] = set()
        for event in events:
            start, stop = bisect_left(times, event.time - rules.early), bisect_right(times, event.time + rules.reach)
            matched.update(times[start:stop])
            known = marks[event.number].outcomes.get(event.row, _WAITING)
            if stop - start > known.revision and known.state not in _LOSERS:
                self._set(event, rules.judge(event.time, evidence[start:stop]))
        for label in labels:
            outcomes = marks[label.number].outcomes
            if label.time in matched and (state := outcomes.get(label.row, _WAITING).state) != states.MATCHED:
                outcomes[label.row] = _MATCHED
                self.label_counts[state] -= 1
                self.label_counts[states.MATCHED] += 1

    def _close(self, number: int, block: Block) -> None:
        rules, marks, times = self._rules, self.marks[number], block.times
        closing = range(marks.closed, bisect_right(times, self._readings["closing"] - rules.closes_after))
        marks.closed = closing.stop
        if rules.default is None:
            empty = len(closing) - sum(map(closing.__contains__, marks.outcomes))
            self.event_counts[states.WAITING] -= empty
            self.event_counts[states.UNKNOWN] += empty
        else:
            self._move(self._intake.codec.events(number, block, closing))
            for row in closing:
                if row in marks.outcomes:
                    continue
                if times[row] - rules.early <= self.forgotten:
                    marks.outcomes[row] = Outcome(states.TOO_OLD)
                elif self._since is None or times[row] + rules.window < self._since:
                    marks.outcomes[row] = Outcome(states.UNCOVERED)
            self._cover(number, block)
        if marks.closed < len(times):
            self.dues["closing", number] = times[marks.closed] + rules.closes_after
        else:
            self.dues["retiring", number] = times[-1] + rules.held_for

    def _cover(self, number: int, block: Block) -> None:
        """Give their default to the windows that the labels have turned out to cover."""
        outcomes, covered = self.marks[number].outcomes, []
        for row in sorted(row for row, outcome in outcomes.items() if outcome.state == states.UNCOVERED):
            end = block.times[row] + self._rules.window
            if self._since is not None and end >= self._since:
                del outcomes[row]
                covered.append(row)
            else:
                self.dues["covering", number] = -end
        if covered:
            self._move(self._intake.codec.events(number, block, covered))

    def _age_labels(self, number: int, block: Block) -> None:
        rules, marks, times, clock = self._rules, self.marks[number], block.times, self._readings["retiring"]
        aged = range(marks.closed, bisect_right(times, clock - rules.unmatched_after))
        marks.closed = aged.stop
        if rows := [row for row in aged if row not in marks.outcomes]:
            lonely = self._intake.codec.labels(number, block, rows)
            for label, held in zip(lonely, self._intake.surely_held([label.key for label in lonely]), strict=True):
                marks.outcomes[label.row] = outcome = Outcome(states.UNMATCHED if held else states.NOT_HELD)
                self.label_counts[states.WAITING] -= 1
                self.label_counts[outcome.state] += 1
                if held:
                    row = UnmatchedRow(label.key, self._intake.name, label.value, iso(label.time), Raw(label.payload))
                    self.unmatched.append(row)
        if marks.closed < len(times):
            self.dues["retiring", number] = times[marks.closed] + rules.unmatched_after
        elif clock < (end := times[-1] + rules.early + rules.held_for):
            self.dues["retiring", number] = end
        else:
            self.retired.append(number)
            self.forgotten = max(self.forgotten, times[-1])


class _Drafts(dict[int, Marks]):
    """Each block's marks, copied when they are first asked for."""

    def __init__(self, stored: Mapping[int, Marks]) -> None:
        self._stored = stored

    def __missing__(self, number: int) -> Marks:
        old = self._stored.get(number)
        draft = self[number] = Marks(old.closed, old.outcomes.copy()) if old else Marks()
        return draft
