"""Decides items' labels from their votes.

A vote is anything that an annotator did with an item. An opinion is an annotator's latest vote, if that gives a label.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from statistics import median
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from streamsample.config.tasks import Task
from streamsample.core.rows import ANSWER, Row, Vote
from streamsample.core.values import Label
from streamsample.labelling.consensus import Consensus, Opinions, agreement, dawid_skene
from streamsample.labelling.names import is_among, name_key


def latest_votes(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    """Returns each annotator's latest vote, oldest first. Skips are included, and votes that were undone are not.

    `excluded` is a task's `exclude`. It may name annotators, routes such as "file", or the whole source "answer".
    """
    if ANSWER in excluded:
        return []
    latest: dict[str, Vote] = {}
    for vote in votes:
        if vote.action != "reopen" and not is_among(vote.annotator, excluded) and vote.via not in excluded:
            latest.pop(name_key(vote.annotator), None)  # so that the order is that of the latest votes
            latest[name_key(vote.annotator)] = vote
    return [vote for vote in latest.values() if vote.action != "undo"]


def opinions(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    """Returns the annotators' latest votes that give a label."""
    return [vote for vote in latest_votes(votes, excluded) if vote.label is not None]


def counted(item_opinions: Sequence[Vote]) -> list[Vote]:
    """Returns the opinions that decide an item's label.

    One that came beyond the overlap counts only in the place of an opinion that has since been undone or excluded.
    """
    counting = [vote for vote in item_opinions if not vote.beyond_overlap]
    for vote in item_opinions:
        if len(counting) < vote.beyond_overlap:
            counting.append(vote)
    return counting


def last_vote_by(annotator: str | None, votes: Sequence[Vote]) -> Vote | None:
    return next((vote for vote in reversed(votes) if name_key(vote.annotator) == name_key(annotator)), None)


def majority(item_opinions: Sequence[Vote]) -> Vote:
    """Returns the latest correction or, if there is none, the latest vote for the commonest label."""
    counting = counted(item_opinions)
    if corrections := [vote for vote in counting if vote.action == "correct"]:
        return corrections[-1]
    support = Counter(vote.label for vote in counting)
    return max(reversed(counting), key=lambda vote: support[vote.label])


def decide(task: Task, items: Sequence[Sequence[Vote]]) -> list[Vote | None]:
    """Returns, for the votes on each item, the vote that gives its label, or None.

    A dispute over a number goes to the median. One over a class goes by the annotators' reliability, which is
    estimated from these items.
    """
    counting = [counted(opinions(votes, task.exclude)) for votes in items]
    decided = [majority(votes) if votes else None for votes in counting]
    # Where one answer was asked for, a second one that counts is a review of it, as after an audit.
    fewest_for_dispute = 2 if task.queue and task.queue.overlap > 1 else 3
    disputed = {index for index, votes in enumerate(counting) if _is_disputed(votes, fewest_for_dispute)}
    if task.numeric:
        for index in disputed:
            label = median(cast(float, vote.label) for vote in counting[index])
            decided[index] = replace(counting[index][-1], label=label)
    elif disputed:
        shared = SharedItems(counting)
        for index, probabilities in zip(shared.indices, shared.consensus().probabilities.round(9), strict=True):
            if index in disputed:
                latest_first = reversed(counting[index])
                decided[index] = max(latest_first, key=lambda vote: probabilities[shared.labels[vote.label]])
    return decided


def _is_disputed(votes: Sequence[Vote], fewest: int) -> bool:
    has_correction = any(vote.action != "answer" for vote in votes)
    return len(votes) >= fewest and len({vote.label for vote in votes}) > 1 and not has_correction


def with_consensus(task: Task, rows: Sequence[Row]) -> list[Row]:
    """Returns labelled rows without the task's excluded sources, and with the labels that `decide` gives."""
    votes = {index: row.votes for index, row in enumerate(rows) if row.votes}
    decided = dict(zip(votes, decide(task, list(votes.values())), strict=True))
    kept = []
    for index, row in enumerate(rows):
        if row.source in task.exclude:
            continue
        if index not in decided:
            kept.append(row)
        elif vote := decided[index]:
            kept.append(replace(row, label=vote.label, annotator=vote.annotator, label_time=vote.time))
    return kept


class SharedItems:
    """The items that have two opinions or more. Only these tell how reliable an annotator is."""

    def __init__(self, opinions_by_item: Sequence[Sequence[Vote]]) -> None:
        self.indices = [index for index, votes in enumerate(opinions_by_item) if len(votes) > 1]
        self.annotators: dict[str, int] = {}  # each one's number, by `name_key`
        self.labels: dict[Label | None, int] = {}  # each one's number
        triples = []
        for item, index in enumerate(self.indices):
            for vote in opinions_by_item[index]:
                annotator = self.annotators.setdefault(name_key(vote.annotator), len(self.annotators))
                label = self.labels.setdefault(vote.label, len(self.labels))
                triples.append((item, annotator, label))
        self._opinions = Opinions(*np.array(triples, np.int64).reshape(-1, 3).T)

    def consensus(self) -> Consensus:
        return dawid_skene(self._opinions, len(self.labels))

    def agreement(self, numeric: bool) -> tuple[float, float | None]:
        values = np.array(list(self.labels) if numeric else range(len(self.labels)), np.float64)
        return agreement(self._opinions.items, values[self._opinions.labels], numeric)


def about_annotators(task: Task, items: Sequence[Sequence[Vote]]) -> dict[str, Any]:
    """Returns the report's `annotators` section: how far they agree, and each one's work and estimated accuracy."""
    shared = SharedItems([opinions(votes, task.exclude) for votes in items])
    agreed, alpha = shared.agreement(task.numeric) if shared.indices else (None, None)
    accuracies = {}
    if shared.indices and task.classes:
        accuracies = dict(zip(shared.annotators, shared.consensus().accuracies.tolist(), strict=True))
    latest = [vote for votes in items for vote in latest_votes(votes)]
    answers = Counter(name_key(vote.annotator) for vote in latest if vote.action != "skip")
    skips = Counter(name_key(vote.annotator) for vote in latest if vote.action == "skip")
    first_spellings = {name_key(vote.annotator): vote.annotator for vote in reversed(latest)}
    included = {name_key(vote.annotator) for votes in items for vote in latest_votes(votes, task.exclude)}
    people = [
        {
            "name": first_spellings[key],
            "answers": answers[key],
            "skips": skips[key],
            "accuracy": accuracies.get(key),
            "excluded": key not in included,
        }
        for key in sorted(first_spellings, key=lambda key: (-answers[key], key))
    ]
    return {"shared_items": len(shared.indices), "agreement": agreed, "alpha": alpha, "people": people}
