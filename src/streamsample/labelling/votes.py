"""From the votes on items to their labels."""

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


def standing(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    """Each annotator's last word, oldest first, skips included."""
    last: dict[str, Vote] = {}
    for vote in (vote for vote in votes if vote.action != "reopen"):
        if not is_among(vote.annotator, excluded) and vote.via not in excluded and ANSWER not in excluded:
            last.pop(name_key(vote.annotator), None)
            last[name_key(vote.annotator)] = vote
    return [vote for vote in last.values() if vote.action != "undo"]


def opinions(votes: Iterable[Vote], excluded: Collection[str] = ()) -> list[Vote]:
    return [vote for vote in standing(votes, excluded) if vote.label is not None]


def counted(given: Sequence[Vote]) -> list[Vote]:
    """Returns the opinions that decide an item's label.

    One that came beyond the overlap counts only in the place of an opinion that has since been undone or excluded.
    """
    found = [vote for vote in given if not vote.beyond_overlap]
    for vote in given:
        if len(found) < vote.beyond_overlap:
            found.append(vote)
    return found


def cast_by(annotator: str | None, votes: Sequence[Vote]) -> Vote | None:
    """Returns the annotator's last vote among these."""
    return next((vote for vote in reversed(votes) if name_key(vote.annotator) == name_key(annotator)), None)


def majority(given: Sequence[Vote]) -> Vote:
    """The last vote for the commonest label, unless there is a correction. It needs no other item."""
    given = counted(given)
    support = Counter(vote.label for vote in given)
    return max(
        reversed(given), key=lambda vote: (vote.action == "correct", vote.action == "correct" or support[vote.label])
    )


def decide(task: Task, items: Sequence[Sequence[Vote]]) -> list[Vote | None]:
    """Per item, the vote that gives its label, or None. Annotators' reliability is estimated from these items."""
    given = [counted(opinions(votes, task.exclude)) for votes in items]
    decided = [majority(own) if own else None for own in given]
    # Where one answer was asked for, a second one that counts is a review of it, as after an audit.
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
        self.annotators: dict[str, int] = {}  # by `name_key`
        self.labels: dict[Label | None, int] = {}
        rows = [
            (
                number,
                self.annotators.setdefault(name_key(vote.annotator), len(self.annotators)),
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
    last_words = [vote for votes in items for vote in standing(votes)]
    work = Counter((name_key(vote.annotator), vote.action == "skip") for vote in last_words)
    names = {name_key(vote.annotator): vote.annotator for vote in reversed(last_words)}  # the first spelling of each
    included = {name_key(vote.annotator) for votes in items for vote in standing(votes, task.exclude)}
    people = [
        {
            "name": names[key],
            "answers": work[key, False],
            "skips": work[key, True],
            "accuracy": accuracies.get(key),
            "excluded": key not in included,
        }
        for key in sorted(names, key=lambda key: (-work[key, False], key))
    ]
    return {"shared_items": len(panel.items), "agreement": agreed, "alpha": alpha, "people": people}
