"""One task's rounds and votes, as the journal has them, and the sample of the traffic that they amount to."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamsample.config.tasks import Task
from streamsample.core.times import from_iso
from streamsample.core.values import Floats, Label
from streamsample.labelling.journal import Answer, JournalEntry, Pick, Round
from streamsample.labelling.votes import decide, opinions, standing


class Drawn(NamedTuple):
    pick: Pick
    weight: float  # the events that it stands for
    label: Label | None


class AnnotationHistory:
    def __init__(self, name: str, task: Task) -> None:
        self._name, self._task = name, task
        self.rounds: dict[int, list[Pick]] = {}  # by start, in rank order
        self.picked: set[str] = set()
        self.answers: dict[str, Answer] = {}

    def add(self, entries: Iterable[JournalEntry]) -> None:
        for entry in entries:
            if not isinstance(entry, Pick | Answer) or entry.item.task != self._name:
                continue
            if isinstance(entry, Answer):
                self.answers[entry.id] = entry.after(self.answers.get(entry.id))
            elif entry.rank == len(picks := self.rounds.setdefault(entry.round.start, [])):
                picks.append(entry)
                self.picked.add(entry.id)

    def forget_votes_after(self, time: str) -> None:
        known = (replace(answer, votes=[v for v in answer.votes if v.time <= time]) for answer in self.answers.values())
        self.answers = {answer.id: answer for answer in known if answer.votes}

    def weights(self, natural: Mapping[str, Label]) -> dict[str, float]:
        """By id, the weights that make the labelled picks a sample of the traffic of their rounds.

        In a round that is labelled whole, that is 1 / probability. Otherwise only the prefix of `sample` has any.
        """
        weights = {drawn.pick.id: drawn.weight for drawn in self.sample(natural)}
        labelled = natural.keys() | {
            key for key, answer in self.answers.items() if opinions(answer.votes, self._task.exclude)
        }
        for picks in self.rounds.values():
            if all(pick.id in labelled and pick.id in weights for pick in picks):
                weights |= {pick.id: 1 / pick.item.probability for pick in picks if pick.item.probability}
        return weights

    def sample(self, natural: Mapping[str, Label]) -> list[Drawn]:
        """From each round, the prefix that people have worked through. `natural` labels answer their items too."""
        votes = {item_id: answer.votes for item_id, answer in self.answers.items() if standing(answer.votes)}
        decided = zip(votes, decide(self._task, list(votes.values())), strict=True)
        labels = {item_id: vote.label for item_id, vote in decided if vote}
        # Who gets an item has nothing to do with the item, so others' items stand in for an excluded annotator's.
        void = {item_id for item_id, own in votes.items() if not standing(own, self._task.exclude)}
        worked = [pick for picks in self.rounds.values() for pick in picks if pick.id in votes]
        stand_in = len(worked) / max(1, sum(pick.id not in void for pick in worked))
        lifetime = self._task.queue.expire if self._task.queue else 0
        progress = _Progress([(from_iso(votes[pick.id][0].time), pick.place) for pick in worked])
        is_finished = bool(worked) and self.picked <= votes.keys() | natural.keys()
        drawn = []
        for picks in filter(None, self.rounds.values()):
            # Natural labels come in no order, and favour a class. They count only as far as people got.
            reached = 1 if is_finished else progress.reached(picks[0].round, lifetime)
            if not any(p.id in votes for p in picks) and any(p.place < reached and p.id not in natural for p in picks):
                continue  # people passed this round over
            gains = [1 if p.id in votes else float(p.place <= reached) / 2 if p.id in natural else -1 for p in picks]
            for pick, weight in _weighed(picks, _prefix(gains)):
                if pick.id not in void:
                    label = labels.get(pick.id, natural.get(pick.id))
                    drawn.append(Drawn(pick, weight * stand_in if pick.id in votes else weight, label))
        return drawn


class _Progress:
    """When people voted, and how far through its round each vote's item was."""

    def __init__(self, votes: list[tuple[int, float]]) -> None:
        self._times, self._places = np.array(sorted(votes)).reshape(-1, 2).T

    def reached(self, closed: Round, lifetime: int) -> float:
        """Rounds are served interleaved, so a vote in any round shows how far all the open ones have been served."""
        first, last = np.searchsorted(self._times, [closed.closed_at, closed.closed_at + lifetime])
        return float(self._places[first:last].max(initial=0.0))


def _prefix(gains: list[float]) -> int:
    """It goes past items that were left open only if more answers than that lie beyond them."""
    return int(np.argmax(np.cumsum([0, *gains])))


def _weighed(picks: list[Pick], length: int) -> Iterator[tuple[Pick, float]]:
    """A prefix is a priority sample, with the next key as its threshold. That key is a noisy stand-in for the round's
    total weight, which is known. So the items that were not certain share out what the certain ones leave of it."""
    closed = picks[0].round
    threshold = picks[length].key if length < len(picks) else closed.threshold
    log_weights: Floats = np.array([pick.log_weight for pick in picks[:length]])
    is_certain = log_weights + (np.inf if threshold is None else threshold) >= 0
    sizes = np.exp(log_weights)
    share = (closed.weight_sum - sizes[is_certain].sum()) / max(1, (~is_certain).sum())
    return zip(picks, np.where(is_certain, 1, np.maximum(1, share / sizes)).tolist(), strict=False)
