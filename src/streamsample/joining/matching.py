"""One step of a join: from blocks, their marks and the clocks, to changed outcomes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import UNSET, Raw, Struct

from streamsample.core.rows import DEFAULTED, FEEDBACK, UNKNOWN, LabelledRow, UnmatchedRow, withdrawn
from streamsample.core.times import iso
from streamsample.core.values import Ints
from streamsample.joining import rules as states
from streamsample.joining.blocks import ROWS, Block, BlockState, HeldEvent, HeldLabel, Timer, by_block
from streamsample.joining.index import Listings
from streamsample.joining.packing import Packer
from streamsample.joining.rules import Outcome
from streamsample.joining.timers import Watermarks

_WAITING, _MATCHED, _UNKNOWN = Outcome(states.WAITING), Outcome(states.MATCHED), Outcome(UNKNOWN)
_LOSERS = (states.REPEAT, states.CONFLICT)
_NOT_COVERED = (states.UNCOVERED, states.TOO_OLD)


class Change(Struct, gc=False):
    """What one event gives to samples and models: a row to take back, a row to take, or both."""

    time: int
    before: LabelledRow | None
    after: LabelledRow | None


class MatchStep:
    """Call `wake`, then `visit` for each due block, then `finish`. The public attributes are the result."""

    def __init__(
        self,
        packer: Packer,
        blocks: Mapping[int, Block],
        marks: Mapping[int, BlockState],
        clocks: Watermarks,
        forgotten: int,
    ) -> None:
        self._packer, self._rules = packer, packer.rules
        self._blocks, self._old_marks, self._coverage = blocks, marks, clocks.coverage
        self._readings = clocks.by_timer(packer.rules.grace)
        self._moved: dict[int, HeldEvent] = {}  # by place
        self._beaten: list[int] = []
        self.forgotten = forgotten  # the newest time of an event that a label which was let go could belong to
        self.marks = _Drafts(marks)
        self.dues: dict[tuple[Timer, int], int | None] = {}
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
                for event in self._packer.codec.events(number, block, rows):
                    events[event.key].append(event)
            else:
                for label in self._packer.codec.labels(number, block, rows):
                    labels[label.key].append(label)
        for key, own in events.items():
            winners = own if len(own) == 1 else self._drop_duplicates(own)
            if key in labels:
                self._judge(winners, labels[key])

    def visit(self, timer: Timer, number: int) -> None:
        block = self._blocks[number]
        self.dues[timer, number] = None
        if not block.has_events:
            self._age_labels(number, block)
        elif timer == "closing":
            self._close(number, block)
        elif timer == "covering":
            self._cover(number, block)
        else:
            self._retire(number, block)

    def finish(self) -> None:
        """Compare each moved event with what it was, so that states it only passed through give no row."""
        unmarked, retired = BlockState(), set(self.retired)
        for event in self._moved.values():
            old, new = self._old_marks.get(event.number, unmarked), self.marks[event.number]
            before, after = self._outcome(event, old), self._outcome(event, new)
            self.event_counts[before.state] -= 1
            self.event_counts[after.state] += 1
            is_news = before != after
            if self._rules.has_shared_keys:
                is_news = self._needs_row(event, before, after, is_last_chance=event.number in retired)
            was_fair, is_fair = self._is_fair(event, old), self._is_fair(event, new)
            if not is_news and was_fair == is_fair:
                continue
            was = None if before.label is None else self._row(event, before)
            now = None if after.label is None else self._row(event, after)
            if now and is_news:
                self.rows.append(now)
                if after.revision:
                    self.observed.append((event.id, event.time))
            elif was and not now:
                self.rows.append(withdrawn(was))
            change = Change(event.time, was if was_fair else None, now if is_fair else None)
            if change.before or change.after:
                self.changes.append(change)

    def _is_fair(self, event: HeldEvent, marks: BlockState) -> bool:
        """Whether samples and models may take the event's row. With a default, positives come early and negatives
        late or never, so only closed and covered windows are a fair sample."""
        return self._rules.default is None or (event.row < marks.closed and event.row not in marks.uncovered)

    def _needs_row(self, event: HeldEvent, before: Outcome, after: Outcome, is_last_chance: bool) -> bool:
        """Each label of a shared key reaches many events. Those that change nothing are told in one row at the end."""
        unwritten = self.marks[event.number].unwritten
        if before != after:
            unwritten.add(event.row)
        is_needed = event.row in unwritten and (is_last_chance or before.decision() != after.decision())
        if is_needed:
            unwritten.remove(event.row)
        return is_needed

    def worth_listing(self, new: Listings) -> Listings:
        """Not the copies that have lost, or each further copy would wake all those before it."""
        return new.compress(~np.isin(new["place"], self._beaten)) if self._beaten else new

    def _move(self, events: Iterable[HeldEvent]) -> None:
        self._moved |= {event.number * ROWS + event.row: event for event in events}

    def _set(self, event: HeldEvent, outcome: Outcome) -> None:
        self.marks[event.number].outcomes[event.row] = outcome
        self._moved[event.number * ROWS + event.row] = event

    def _outcome(self, event: HeldEvent, marks: BlockState) -> Outcome:
        if event.row >= marks.closed or event.row in marks.outcomes:
            return marks.outcomes.get(event.row, _WAITING)
        default = self._rules.default
        return _UNKNOWN if default is None else Outcome(DEFAULTED, default, 0, event.time + self._rules.window)

    def _row(self, event: HeldEvent, outcome: Outcome) -> LabelledRow:
        return LabelledRow(
            id=event.id,
            time=iso(event.time),
            task=self._packer.name,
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
        matched: set[int] = set()
        for event in events:
            reached = rules.within_reach(event.time, evidence)
            matched.update([label.time for label in reached])
            known = marks[event.number].outcomes.get(event.row, _WAITING)
            if len(reached) > known.revision and known.state not in _LOSERS:
                if known.state in _NOT_COVERED:
                    marks[event.number].uncovered.add(event.row)
                self._set(event, rules.judge(event.time, reached))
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
        is_covered = not closing or self._is_covered(times[closing[0]], times[closing[-1]])
        if rules.default is None and (is_covered or not rules.needs_whole_windows):
            empty = len(closing) - sum(map(closing.__contains__, marks.outcomes))
            self.event_counts[states.WAITING] -= empty
            self.event_counts[UNKNOWN] += empty
        else:
            self._move(self._packer.codec.events(number, block, closing))
            if not is_covered:
                self._mark_uncovered(number, block, closing)
        if marks.closed < len(times):
            self.dues["closing", number] = times[marks.closed] + rules.closes_after
        else:
            self.dues["retiring", number] = times[-1] + rules.held_for

    def _is_covered(self, first: int, last: int) -> bool:
        return first > self.forgotten and self._coverage.covers(first, last)

    def _mark_uncovered(self, number: int, block: Block, rows: Iterable[int]) -> None:
        marks = self.marks[number]
        for row in rows:
            time = block.times[row]
            if self._is_covered(time, time):
                continue
            if row in marks.outcomes:
                marks.uncovered.add(row)
            elif time <= self.forgotten or self._coverage.is_in_gap(time):
                marks.outcomes[row] = Outcome(states.TOO_OLD)
            else:
                marks.outcomes[row] = Outcome(states.UNCOVERED)
        self._cover(number, block)

    def _cover(self, number: int, block: Block) -> None:
        """Give their default to the windows that the labels have turned out to cover."""
        marks, covered = self.marks[number], []
        empty = {row for row, outcome in marks.outcomes.items() if outcome.state == states.UNCOVERED}
        for row in sorted(empty | marks.uncovered):
            time = block.times[row]
            if time < self._coverage.since:
                self.dues["covering", number] = -time
            elif row in empty and not self._coverage.is_in_gap(time):
                del marks.outcomes[row]
                covered.append(row)
            elif self._is_covered(time, time):
                marks.uncovered.remove(row)
                covered.append(row)
        if covered:
            self._move(self._packer.codec.events(number, block, covered))

    def _retire(self, number: int, block: Block) -> None:
        self.retired.append(number)
        if unwritten := self.marks[number].unwritten:
            self._move(self._packer.codec.events(number, block, sorted(unwritten)))

    def _age_labels(self, number: int, block: Block) -> None:
        rules, marks, times, clock = self._rules, self.marks[number], block.times, self._readings["retiring"]
        earlies = rules.early_for(np.asarray(times))
        early, longest_early = int(earlies.min()), int(earlies.max())  # they differ if some labels are dates
        aged = range(marks.closed, bisect_right(times, clock - early - rules.unmatched_after))
        marks.closed = aged.stop
        if rows := [row for row in aged if row not in marks.outcomes]:
            lonely = self._packer.codec.labels(number, block, rows)
            for label, held in zip(lonely, self._packer.surely_held([label.key for label in lonely]), strict=True):
                marks.outcomes[label.row] = outcome = Outcome(states.UNMATCHED if held else states.NOT_HELD)
                self.label_counts[states.WAITING] -= 1
                self.label_counts[outcome.state] += 1
                if held:
                    row = UnmatchedRow(label.key, self._packer.name, label.value, iso(label.time), Raw(label.payload))
                    self.unmatched.append(row)
        if marks.closed < len(times):
            self.dues["retiring", number] = times[marks.closed] + early + rules.unmatched_after
        elif clock < (end := times[-1] + longest_early + rules.held_for):
            self.dues["retiring", number] = end
        else:
            self.retired.append(number)
            self.forgotten = max(self.forgotten, times[-1] + longest_early)


class _Drafts(dict[int, BlockState]):
    """Each block's marks, copied when they are first asked for."""

    def __init__(self, stored: Mapping[int, BlockState]) -> None:
        self._stored = stored

    def __missing__(self, number: int) -> BlockState:
        old = self._stored.get(number)
        draft = self[number] = (
            BlockState(old.closed, old.outcomes.copy(), old.uncovered.copy(), old.unwritten.copy())
            if old
            else BlockState()
        )
        return draft
