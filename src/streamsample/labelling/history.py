"""One task's rounds and answers, and the weights that make the answered items a sample of the traffic."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamsample.config.tasks import Task
from streamsample.core.rows import Vote
from streamsample.core.times import from_iso
from streamsample.core.values import Floats, Label
from streamsample.labelling.fold import JournalFold
from streamsample.labelling.journal import AnnotatedItem, JournalEntry, Pick, Round
from streamsample.labelling.votes import decide, latest_votes, opinions


class Drawn(NamedTuple):
    """A picked item, as a member of a weighted sample of the traffic."""

    pick: Pick
    weight: float  # the number of events that it stands for
    label: Label | None


class AnnotationHistory:
    """`natural` labels, in the methods below, are those that the join gave, by event id."""

    def __init__(self, name: str, task: Task) -> None:
        self._task = task
        self._fold = JournalFold(name)
        self.rounds: dict[int, list[Pick]] = {}  # by start, in rank order
        self.picked: set[str] = set()

    @property
    def answers(self) -> dict[str, AnnotatedItem]:
        return self._fold.answers

    def add(self, entries: Iterable[JournalEntry]) -> None:
        for pick in self._fold.add(entries).picks:
            picks = self.rounds.setdefault(pick.round.start, [])
            if pick.rank == len(picks):  # a round that has lost its first picks is no sample
                picks.append(pick)
                self.picked.add(pick.id)

    def forget_votes_after(self, time: str) -> None:
        for item_id, answer in list(self.answers.items()):
            if votes := [vote for vote in answer.votes if vote.time <= time]:
                self.answers[item_id] = replace(answer, votes=votes)
            else:
                del self.answers[item_id]

    def weights(self, natural: Mapping[str, Label]) -> dict[str, float]:
        """Returns the weights, by id, that make the labelled picks a sample of the traffic of their rounds.

        In a round that is labelled whole, that is 1 / probability. In any other, only the items of `sample` have one.
        """
        weights = {drawn.pick.id: drawn.weight for drawn in self.sample(natural)}
        answered = {item_id for item_id, answer in self.answers.items() if opinions(answer.votes, self._task.exclude)}
        labelled = answered | natural.keys()
        for picks in self.rounds.values():
            if all(pick.id in labelled and pick.id in weights for pick in picks):
                weights |= {pick.id: 1 / pick.item.probability for pick in picks if pick.item.probability}
        return weights

    def sample(self, natural: Mapping[str, Label]) -> list[Drawn]:
        """Returns the first items of each round, as far as people have worked through it, with their weights.

        Items are served in rank order, and any prefix of a round is itself a priority sample of the round's events.
        """
        votes = {item_id: answer.votes for item_id, answer in self.answers.items() if latest_votes(answer.votes)}
        deciding_votes = zip(votes, decide(self._task, list(votes.values())), strict=True)
        labels = {item_id: vote.label for item_id, vote in deciding_votes if vote}
        voted_picks = [pick for picks in self.rounds.values() for pick in picks if pick.id in votes]
        # Who gets an item has nothing to do with the item, so others' items stand in for an excluded annotator's.
        excluded = {item_id for item_id in votes if not latest_votes(votes[item_id], self._task.exclude)}
        scale_for_excluded = len(voted_picks) / max(1, sum(pick.id not in excluded for pick in voted_picks))

        lifetime = self._task.queue.expire if self._task.queue else 0
        progress = _AnnotatorProgress([(from_iso(votes[pick.id][0].time), pick.place) for pick in voted_picks])
        is_finished = bool(voted_picks) and self.picked <= votes.keys() | natural.keys()
        sample = []
        for picks in filter(None, self.rounds.values()):
            reached = 1 if is_finished else progress.place_reached(picks[0].round, lifetime)
            for pick, weight in _weighted_prefix(picks, _prefix_length(picks, reached, votes, natural)):
                if pick.id not in excluded:
                    scale = scale_for_excluded if pick.id in votes else 1
                    sample.append(Drawn(pick, weight * scale, labels.get(pick.id, natural.get(pick.id))))
        return sample


class _AnnotatorProgress:
    """When people voted, and how far through its round each vote's item was."""

    def __init__(self, times_and_places: list[tuple[int, float]]) -> None:
        self._times, self._places = np.array(sorted(times_and_places)).reshape(-1, 2).T

    def place_reached(self, closed: Round, lifetime: int) -> float:
        """Returns how far through a round people got before its items expired.

        Rounds are served interleaved, so a vote in any round shows how far all the open ones have been served.
        """
        first, last = np.searchsorted(self._times, [closed.closed_at, closed.closed_at + lifetime])
        return float(self._places[first:last].max(initial=0.0))


def _prefix_length(
    picks: list[Pick], reached: float, votes: Mapping[str, list[Vote]], natural: Mapping[str, Label]
) -> int:
    """Returns how many of a round's first items count as worked through.

    The prefix goes past items that were left open only if more answers than that lie beyond them. Natural labels come
    in no order and favour a class, so they count only up to the place that people `reached`.
    """

    def gain(pick: Pick) -> float:
        if pick.id in votes:
            return 1
        if pick.id not in natural:
            return -1
        return 0.5 if pick.place <= reached else 0

    has_votes = any(pick.id in votes for pick in picks)
    if not has_votes and any(pick.place < reached and pick.id not in natural for pick in picks):
        return 0  # people passed this round over
    return int(np.argmax(np.cumsum([0, *map(gain, picks)])))


def _weighted_prefix(picks: list[Pick], length: int) -> Iterator[tuple[Pick, float]]:
    """Returns a round's first `length` picks, each with the number of events that it stands for.

    They are a priority sample whose threshold is the next key. That key is a noisy estimate of the round's total
    weight, which is known. So the items that were not certain to be picked share what the certain ones leave of it.
    """
    closed = picks[0].round
    threshold = picks[length].key if length < len(picks) else closed.threshold
    log_weights: Floats = np.array([pick.log_weight for pick in picks[:length]])
    is_certain = log_weights + (np.inf if threshold is None else threshold) >= 0
    weights = np.exp(log_weights)
    share = (closed.weight_sum - weights[is_certain].sum()) / max(1, (~is_certain).sum())
    return zip(picks, np.where(is_certain, 1, np.maximum(1, share / weights)).tolist(), strict=False)
