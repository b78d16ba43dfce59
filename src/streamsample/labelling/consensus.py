"""One label from several sources' opinions: Dawid and Skene's model (1979), and how well the sources agree."""

from typing import NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints

_PRIOR_ACCURACY, _PRIOR_OPINIONS = 0.75, 2.0  # what is assumed of a source, and how many opinions that is worth
_MAX_STEPS, _TOLERANCE = 200, 1e-5


class Opinions(NamedTuple):
    """Source `sources[i]` gave item `items[i]` the class `labels[i]`. All three count from 0."""

    items: Ints
    sources: Ints
    labels: Ints

    def counts(self, classes: int) -> Floats:
        """A row per item and a column per class."""
        cells = np.bincount(self.items * classes + self.labels, minlength=(self.items.max() + 1) * classes)
        return cells.reshape(-1, classes).astype(np.float64)


class Consensus(NamedTuple):
    probabilities: Floats  # a row per item, a column per class
    accuracies: Floats  # per source


def dawid_skene(opinions: Opinions, classes: int, repeats: Floats | None = None, by_choice: bool = False) -> Consensus:
    """Each source has a confusion matrix, shrunk towards its own overall accuracy so that few opinions suffice.

    An item counts as often as `repeats` says. With `by_choice`, every source saw every item, so its silence tells
    something too; for a rule that only ever names one class, that is all that tells.

    >>> two_against_one = Opinions(np.repeat([0, 1], 3), np.tile([0, 1, 2], 2), np.array([0, 0, 1, 1, 1, 0]))
    >>> dawid_skene(two_against_one, 2).probabilities.argmax(axis=1).tolist()
    [0, 1]
    """
    items, sources, labels = opinions
    counts = opinions.counts(classes)
    beliefs = (counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True)
    # Only the columns of a confusion matrix that its source has used are kept: one per (source, label) pair.
    pairs, pair_of = np.unique(sources * classes + labels, return_inverse=True)
    owner, said = np.divmod(pairs, classes)
    is_right = said[:, None] == np.arange(classes)
    repeats = np.ones(len(counts)) if repeats is None else repeats
    given = np.bincount(sources, repeats[items])
    for _ in range(_MAX_STEPS):
        tallies = _sums(pair_of, (weighed := beliefs * repeats[:, None])[items], len(pairs))
        right = np.bincount(owner, tallies[is_right], len(given))
        accuracies = (right + _PRIOR_OPINIONS * _PRIOR_ACCURACY) / (given + _PRIOR_OPINIONS)
        usual = np.where(is_right, accuracies[owner, None], (1 - accuracies[owner, None]) / max(1, classes - 1))
        scores = np.log(totals := weighed.sum(axis=0) + 1)
        if by_choice:
            confusion = (tallies + _PRIOR_OPINIONS * usual) / (totals + 2 * _PRIOR_OPINIONS)
            silence = 1 - _sums(owner, confusion, len(given))
            scores, confusion = scores + np.log(silence).sum(axis=0), confusion / silence[owner]
        else:
            confusion = (tallies + _PRIOR_OPINIONS * usual) / (
                _sums(owner, tallies, len(given))[owner] + _PRIOR_OPINIONS
            )
        scores = scores + _sums(items, np.log(confusion)[pair_of], len(beliefs))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        before, beliefs = beliefs, odds / odds.sum(axis=1, keepdims=True)
        if np.abs(beliefs - before).max() < _TOLERANCE:
            break
    return Consensus(beliefs, accuracies)


def _sums(groups: Ints, rows: Floats, count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, count) for column in rows.T])


def agreement(items: Ints, values: Floats, numeric: bool) -> tuple[float, float | None]:
    """The share of an item's pairs of opinions that are equal, and Krippendorff's alpha: 1 where all agree, 0 by
    chance, and None if only one value was ever given. Every item has two opinions or more."""
    sizes, codes = np.bincount(items), np.unique(values, return_inverse=True)[1]
    cells, repeats = np.unique(items * len(values) + codes, return_counts=True)
    unequal = sizes**2 - np.bincount(cells // len(values), repeats**2)
    within, overall = unequal, float(len(values) ** 2 - (np.bincount(codes) ** 2).sum())
    if numeric:
        centred = values - (np.bincount(items, values) / sizes)[items]
        within, overall = 2 * sizes * np.bincount(items, centred**2), float(2 * len(values) ** 2 * values.var())
    alpha = float(1 - (len(values) - 1) * (within / (sizes - 1)).sum() / overall) if codes.any() else None
    return float(1 - (unequal / (sizes * (sizes - 1))).mean()), alpha
