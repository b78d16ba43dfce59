"""From the votes on items to their labels."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from statistics import median
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from streamsample.config.tasks import Task
from streamsample.labelling.consensus import Consensus, Opinions, agreement, dawid_skene
from streamsample.records.rows import ANSWER, Row, Vote
from streamsample.records.values import Label


def standing(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    """Each annotator's last word, oldest first, skips included."""
    last: dict[str | None, Vote] = {}
    for vote in (vote for vote in votes if vote.action != "reopen"):
        if vote.annotator not in excluded and vote.via not in excluded and ANSWER not in excluded:
            last.pop(vote.annotator, None)
            last[vote.annotator] = vote
    return [vote for vote in last.values() if vote.action != "undo"]


def opinions(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    return [vote for vote in standing(votes, excluded) if vote.label is not None]


def majority(given: Sequence[Vote]) -> Vote:
    """The last vote for the commonest label, unless there is a correction. It needs no other item."""
    support = Counter(vote.label for vote in given)
    return max(
        reversed(given), key=lambda vote: (vote.action == "correct", vote.action == "correct" or support[vote.label])
    )


def decide(task: Task, items: Sequence[Sequence[Vote]]) -> list[Vote | None]:
    """Per item, the vote that gives its label, or None. Annotators' reliability is estimated from these items."""
    given = [opinions(votes, task.exclude) for votes in items]
    decided = [majority(own) if own else None for own in given]
    # Where one answer was asked for, a second one is a review of it.
    fewest = 2 if task.queue and task.queue.overlap > 1 else 3
    disputed = {
        at
        for at, own in enumerate(given)
        if len(own) >= fewest and len({v.label for v in own}) > 1 and all(v.action == "answer" for v in own)
    }
    if task.numeric:
        for at in disputed:
            decided[at] = replace(given[at][-1], label=median(cast(float, vote.label) for vote in given[at]))
    elif disputed:
        panel = Panel(given)
        for at, beliefs in zip(panel.items, panel.consensus().probabilities.round(9), strict=True):
            if at in disputed:
                decided[at] = max(reversed(given[at]), key=lambda vote: beliefs[panel.labels[vote.label]])
    return decided


def reconsidered(task: Task, rows: Sequence[Row]) -> list[Row]:
    """Labelled rows as they stand with the excluded sources left out, and disputes settled by reliability."""
    voted = [at for at, row in enumerate(rows) if row.votes]
    decided = dict(zip(voted, decide(task, [rows[at].votes or [] for at in voted]), strict=True))
    kept = []
    for at, row in enumerate(rows):
        if row.source in task.exclude:
            continue
        if at not in decided:
            kept.append(row)
        elif vote := decided[at]:
            kept.append(replace(row, label=vote.label, annotator=vote.annotator, label_time=vote.time))
    return kept


class Panel:
    """The opinions on items that have two or more, which are all that tell how reliable an annotator is."""

    def __init__(self, given: Sequence[Sequence[Vote]]) -> None:
        self.items = [at for at, own in enumerate(given) if len(own) > 1]
        self.annotators: dict[str | None, int] = {}
        self.labels: dict[Label | None, int] = {}
        rows = [
            (
                number,
                self.annotators.setdefault(vote.annotator, len(self.annotators)),
                self.labels.setdefault(vote.label, len(self.labels)),
            )
            for number, at in enumerate(self.items)
            for vote in given[at]
        ]
        self._opinions = Opinions(*np.array(rows, np.int64).reshape(-1, 3).T)

    def consensus(self) -> Consensus:
        return dawid_skene(self._opinions, len(self.labels))

    def agreement(self, numeric: bool) -> tuple[float, float | None]:
        values = np.array(list(self.labels) if numeric else range(len(self.labels)), np.float64)
        return agreement(self._opinions.items, values[self._opinions.labels], numeric)


def about_annotators(task: Task, items: Sequence[Sequence[Vote]]) -> dict[str, Any]:
    """The figures that docs/report.md lists under `annotators`."""
    panel = Panel([opinions(votes, task.exclude) for votes in items])
    agreed, alpha = panel.agreement(task.numeric) if panel.items else (None, None)
    accuracies = {}
    if panel.items and task.classes:
        accuracies = dict(zip(panel.annotators, panel.consensus().accuracies.tolist(), strict=True))
    work = Counter((vote.annotator, vote.action == "skip") for votes in items for vote in standing(votes))
    counted = {vote.annotator for votes in items for vote in standing(votes, task.exclude)}
    people = [
        {
            "name": name,
            "answers": work[name, False],
            "skips": work[name, True],
            "accuracy": accuracies.get(name),
            "excluded": name not in counted,
        }
        for name in sorted({name for name, _ in work}, key=lambda name: (-work[name, False], name or ""))
    ]
    return {"shared_items": len(panel.items), "agreement": agreed, "alpha": alpha, "people": people}
