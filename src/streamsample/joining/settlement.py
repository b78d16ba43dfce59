"""One step of a join: from blocks, their marks and the clocks, to changed outcomes."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import UNSET, Raw

from streamsample.joining import rules as states
from streamsample.joining.blocks import Agenda, Block, EventBlock, LabelBlock, Marks
from streamsample.joining.clocks import Clocks
from streamsample.joining.intake import Intake
from streamsample.joining.rules import Evidence, Outcome
from streamsample.records.rows import DEFAULTED, FEEDBACK, LabelledRow, UnmatchedRow, withdrawn
from streamsample.records.times import iso

Place = tuple[int, int]  # a block's number and a row in it
_WAITING, _MATCHED = Outcome(states.WAITING), Outcome(states.MATCHED)
_LOSERS = (states.REPEAT, states.CONFLICT)


class Change(NamedTuple):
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
        self._moved: dict[int, set[int]] = defaultdict(set)
        self.forgotten = forgotten  # the newest time of a label that has been let go
        self.marks: dict[int, Marks] = {}
        self.dues: dict[tuple[Agenda, int], int | None] = {}
        self.retired: list[int] = []
        self._beaten: dict[int, set[str]] = defaultdict(set)
        self.rows: list[LabelledRow] = []
        self.changes: list[Change] = []
        self.observed: list[tuple[str, int]] = []  # the id and time of events with a natural label
        self.unmatched: list[UnmatchedRow] = []
        self.event_counts: Counter[str] = Counter()
        self.label_counts: Counter[str] = Counter()

    def wake(self, new: Collection[int], earlier: Collection[int]) -> None:
        """Judge every key of the new blocks, given all earlier ones that share a key with them."""
        blocks = {number: self._blocks[number] for number in (*new, *earlier) if number in self._blocks}
        touched = {key for number in new if number in blocks for key in blocks[number].keys}
        events: dict[str, list[Place]] = defaultdict(list)
        labels: dict[str, list[Place]] = defaultdict(list)
        for number, block in blocks.items():
            side = events if isinstance(block, EventBlock) else labels
            for row in [row for row, key in enumerate(block.keys) if key in touched]:
                side[block.keys[row]].append((number, row))
        for key, places in events.items():
            winners = places if len(places) == 1 else self._drop_duplicates(places)
            if key in labels:
                self._judge(winners, labels[key])

    def visit(self, agenda: Agenda, number: int) -> None:
        block = self._blocks[number]
        self.dues[agenda, number] = None
        if isinstance(block, LabelBlock):
            self._age_labels(number, block)
        elif agenda == "closing":
            self._close(number, block)
        elif agenda == "covering":
            self._cover(number, block)
        else:
            self.retired.append(number)

    def finish(self) -> None:
        """Compare each moved event with what it was, so that states it only passed through give no row."""
        for number, rows in self._moved.items():
            block, old, new = self._events(number), self._old_marks.get(number, Marks()), self.marks[number]
            for row in sorted(rows):
                before, after = self._outcome(block, old, row), self._outcome(block, new, row)
                self.event_counts[before.state] -= 1
                self.event_counts[after.state] += 1
                was, now = self._row(block, row, before), self._row(block, row, after)
                if now and before != after:
                    self.rows.append(now)
                    if after.revision:
                        self.observed.append((now.id, block.times[row]))
                elif was and not now:
                    self.rows.append(withdrawn(was))
                # With a default, positives come early and negatives late; only closed windows are fair.
                if self._rules.default is not None:
                    was, now = was if row < old.closed else None, now if row < new.closed else None
                if was != now:
                    self.changes.append(Change(block.times[row], was, now))

    def unlistings(self) -> dict[int, bytes]:
        """Per block, the index keys that it leaves. A copy that has lost leaves its id at once, or each further
        copy would wake all those before it."""
        beaten = {number: self._intake.id_keys(list(ids)) for number, ids in self._beaten.items()}
        return beaten | {number: self._intake.index_keys(self._blocks[number]) for number in self.retired}

    def _events(self, number: int) -> EventBlock:
        block = self._blocks[number]
        assert isinstance(block, EventBlock)
        return block

    def _marks(self, number: int) -> Marks:
        if number not in self.marks:
            old = self._old_marks.get(number, Marks())
            self.marks[number] = Marks(old.closed, dict(old.outcomes))
        return self.marks[number]

    def _set(self, number: int, row: int, outcome: Outcome) -> None:
        self._marks(number).outcomes[row] = outcome
        self._moved[number].add(row)

    def _outcome(self, block: EventBlock, marks: Marks, row: int) -> Outcome:
        if row in marks.outcomes or row >= marks.closed:
            return marks.outcomes.get(row, _WAITING)
        if self._rules.default is None:
            return Outcome(states.UNKNOWN)
        return Outcome(DEFAULTED, self._rules.default, 0, block.times[row] + self._rules.window)

    def _row(self, block: EventBlock, row: int, outcome: Outcome) -> LabelledRow | None:
        if outcome.label is None:
            return None
        return LabelledRow(
            id=block.ids[row],
            time=iso(block.times[row]),
            task=self._intake.name,
            label=outcome.label,
            state=outcome.state,
            revision=outcome.revision,
            label_time=iso(outcome.label_time),
            source=FEEDBACK,
            history=[(iso(time), label) for time, label in outcome.history] if outcome.history else UNSET,
            probability=block.probabilities[row],
            event=Raw(block.payloads[row]),
        )

    def _drop_duplicates(self, places: Iterable[Place]) -> list[Place]:
        """Of the records with one id, the earliest stays, then the lowest in bytes, then the first stored."""
        winners: dict[str, Place] = {}
        blocks = ((self._events(number), number, row) for number, row in places)
        for _, payload, number, row in sorted((b.times[row], b.payloads[row], n, row) for b, n, row in blocks):
            first, first_row = winners.setdefault(self._events(number).ids[row], (number, row))
            if (first, first_row) != (number, row):
                if number != first:
                    self._beaten[number].add(self._events(number).ids[row])
                known = self._current(number, row)
                same = payload == self._blocks[first].payloads[first_row]
                if known.state not in _LOSERS:
                    self._set(number, row, Outcome(states.REPEAT if same else states.CONFLICT))
        return list(winners.values())

    def _current(self, number: int, row: int) -> Outcome:
        marks = self.marks.get(number) or self._old_marks.get(number)
        return marks.outcomes.get(row, _WAITING) if marks else _WAITING

    def _judge(self, events: list[Place], labels: list[Place]) -> None:
        copies: dict[Evidence, list[Place]] = defaultdict(list)
        for number, row in labels:
            block = self._blocks[number]
            assert isinstance(block, LabelBlock)
            copies[Evidence(block.times[row], block.digests[row], block.values[row])].append((number, row))
        evidence = sorted(copies, key=lambda label: label.time)
        times = [label.time for label in evidence]
        matched: set[int] = set()
        for number, row in events:
            time, known = self._blocks[number].times[row], self._current(number, row)
            first, last = self._rules.reach(time)
            start, stop = bisect_left(times, first), bisect_right(times, last)
            matched.update(range(start, stop))
            if stop - start > known.revision and known.state not in _LOSERS:
                self._set(number, row, self._rules.judge(time, evidence[start:stop]))
        for number, row in (place for index in matched for place in copies[evidence[index]]):
            if (state := self._current(number, row).state) != states.MATCHED:
                self._marks(number).outcomes[row] = _MATCHED
                self.label_counts[state] -= 1
                self.label_counts[states.MATCHED] += 1

    def _close(self, number: int, block: EventBlock) -> None:
        rules, marks, times = self._rules, self._marks(number), block.times
        closing = range(marks.closed, bisect_right(times, self._readings["closing"] - rules.closes_after))
        marks.closed = closing.stop
        if rules.default is None:
            empty = len(closing) - sum(row in closing for row in marks.outcomes)
            self.event_counts.update({states.WAITING: -empty, states.UNKNOWN: empty})
        else:
            self._moved[number].update(closing)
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

    def _cover(self, number: int, block: EventBlock) -> None:
        """Give their default to the windows that the labels have turned out to cover."""
        outcomes = self._marks(number).outcomes
        for row in sorted(row for row, outcome in outcomes.items() if outcome.state == states.UNCOVERED):
            end = block.times[row] + self._rules.window
            if self._since is not None and end >= self._since:
                del outcomes[row]
                self._moved[number].add(row)
            else:
                self.dues["covering", number] = -end

    def _age_labels(self, number: int, block: LabelBlock) -> None:
        rules, marks, clock = self._rules, self._marks(number), self._readings["retiring"]
        aged = range(marks.closed, bisect_right(block.times, clock - rules.unmatched_after))
        marks.closed = aged.stop
        if lonely := [row for row in aged if row not in marks.outcomes]:
            for row, held in zip(lonely, self._intake.surely_held([block.keys[row] for row in lonely]), strict=True):
                marks.outcomes[row] = outcome = Outcome(states.UNMATCHED if held else states.NOT_HELD)
                self.label_counts.update({states.WAITING: -1, outcome.state: 1})
                if held:
                    label, time, record = block.values[row], iso(block.times[row]), Raw(block.payloads[row])
                    self.unmatched.append(UnmatchedRow(block.keys[row], self._intake.name, label, time, record))
        if marks.closed < len(block.times):
            self.dues["retiring", number] = block.times[marks.closed] + rules.unmatched_after
        elif clock < (end := block.times[-1] + rules.early + rules.held_for):
            self.dues["retiring", number] = end
        else:
            self.retired.append(number)
            self.forgotten = max(self.forgotten, block.times[-1])
