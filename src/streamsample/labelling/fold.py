"""Reduces a task's journal entries to its picks and answers. Every reader of the journal does so through here.

Several processes append to the journal without a lock, and may repeat an entry. The journal's order decides: the
first pick for a round and rank wins, and a vote counts once, where it first appears.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from streamsample.core.rows import Vote
from streamsample.core.watermarks import NEVER
from streamsample.labelling.journal import AnnotatedItem, JournalEntry, Pick
from streamsample.labelling.votes import latest_votes


class Additions(NamedTuple):
    """What some entries added to those before them."""

    picks: list[Pick]
    votes: list[tuple[AnnotatedItem, Vote]]  # each with its item's answer as of that vote


def entries_of_task(task: str, entries: Iterable[JournalEntry]) -> Iterable[Pick | AnnotatedItem]:
    return (entry for entry in entries if isinstance(entry, Pick | AnnotatedItem) and entry.item.task == task)


class JournalFold:
    """A task's answers so far. To go on from the middle of a journal, pass what is known up to there.

    `last_pick` is the round start and rank of the last pick. `probabilities` are those of the picked items, by id.
    """

    def __init__(
        self,
        task: str,
        last_pick: tuple[int, int] = (NEVER, -1),
        answers: Mapping[str, AnnotatedItem] | None = None,
        probabilities: Mapping[str, float | None] | None = None,
    ) -> None:
        self._task = task
        self.last_pick = last_pick
        self.answers = dict(answers or {})
        self._probabilities = dict(probabilities or {})

    def add(self, entries: Iterable[JournalEntry]) -> Additions:
        """Takes in the next entries of the journal, and returns what was new in them."""
        added = Additions([], [])
        for entry in entries_of_task(self._task, entries):
            if isinstance(entry, AnnotatedItem):
                added.votes.extend(self._add_answer(entry))
            elif (entry.round.start, entry.rank) > self.last_pick:
                self.last_pick = entry.round.start, entry.rank
                self._probabilities[entry.id] = entry.item.probability
                added.picks.append(entry)
            self._complete_probability(entry.id)
        return added

    def _add_answer(self, entry: AnnotatedItem) -> list[tuple[AnnotatedItem, Vote]]:
        """Adds the entry's last vote. Its writer may have missed other votes, so the overlap is applied afresh."""
        *earlier_votes, vote = entry.votes
        new_votes = []
        answer = self.answers.get(entry.id)
        if answer is None:  # any earlier votes are from before the item expired
            answer = replace(entry, votes=earlier_votes)
            new_votes = [(answer, earlier) for earlier in latest_votes(earlier_votes)]
        if not answer.has_vote(vote):
            answer = answer.with_vote(vote, entry.overlap)
            new_votes.append((answer, answer.votes[-1]))
        self.answers[entry.id] = answer
        return new_votes

    def _complete_probability(self, item_id: str) -> None:
        """A flagged item gets its probability when its round picks it, which may be after it was answered."""
        answer = self.answers.get(item_id)
        probability = self._probabilities.get(item_id)
        if answer and answer.item.probability is None and probability:
            self.answers[item_id] = replace(answer, item=replace(answer.item, probability=probability))
