"""Combines several sources' opinions by Dawid and Skene's model (1979), and measures how well the sources agree."""

from typing import NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints

_PRIOR_ACCURACY = 0.75  # what is assumed of a source
_PRIOR_OPINIONS = 2.0  # how many opinions that assumption is worth
_MAX_STEPS = 200
_TOLERANCE = 1e-5


class Opinions(NamedTuple):
    """Source `sources[i]` gave item `items[i]` the class `labels[i]`. All three count from 0."""

    items: Ints
    sources: Ints
    labels: Ints

    def counts(self, classes: int) -> Floats:
        """Returns the number of opinions, with a row per item and a column per class."""
        cells = np.bincount(self.items * classes + self.labels, minlength=(self.items.max() + 1) * classes)
        return cells.reshape(-1, classes).astype(np.float64)


class Consensus(NamedTuple):
    probabilities: Floats  # a row per item, a column per class
    accuracies: Floats  # per source


def dawid_skene(
    opinions: Opinions, classes: int, repeats: Floats | None = None, may_abstain: bool = False
) -> Consensus:
    """Estimates each item's class and each source's accuracy by expectation-maximisation.

    Each source has a confusion matrix, shrunk towards its overall accuracy so that few opinions suffice. An item
    counts as often as `repeats` says. With `may_abstain`, every source saw every item, so its abstaining is evidence
    too. For a rule that only ever names one class, that is the only evidence.

    >>> two_against_one = Opinions(np.repeat([0, 1], 3), np.tile([0, 1, 2], 2), np.array([0, 0, 1, 1, 1, 0]))
    >>> dawid_skene(two_against_one, 2).probabilities.argmax(axis=1).tolist()
    [0, 1]
    """
    items, sources, labels = opinions
    counts = opinions.counts(classes) + 1e-9
    posterior = counts / counts.sum(axis=1, keepdims=True)
    if repeats is None:
        repeats = np.ones(len(counts))
    opinions_per_source = np.bincount(sources, repeats[items])
    source_count = len(opinions_per_source)
    # The confusion matrices are stored sparsely: a row per (source, label) pair that occurs, a column per true class.
    pairs, pair_of_opinion = np.unique(sources * classes + labels, return_inverse=True)
    source_of_pair, label_of_pair = np.divmod(pairs, classes)
    is_correct = label_of_pair[:, None] == np.arange(classes)

    for _ in range(_MAX_STEPS):
        # M step: the sources' confusion matrices, given the items' classes.
        expected_items = posterior * repeats[:, None]
        class_totals = expected_items.sum(axis=0) + 1
        pair_counts = _sum_rows_by(pair_of_opinion, expected_items[items], len(pairs))
        correct = np.bincount(source_of_pair, pair_counts[is_correct], source_count)
        accuracies = (correct + _PRIOR_OPINIONS * _PRIOR_ACCURACY) / (opinions_per_source + _PRIOR_OPINIONS)
        pair_accuracy = accuracies[source_of_pair, None]
        prior_confusion = np.where(is_correct, pair_accuracy, (1 - pair_accuracy) / max(1, classes - 1))
        smoothed_counts = pair_counts + _PRIOR_OPINIONS * prior_confusion
        log_prior = np.log(class_totals)
        if may_abstain:
            confusion = smoothed_counts / (class_totals + 2 * _PRIOR_OPINIONS)
            abstention = 1 - _sum_rows_by(source_of_pair, confusion, source_count)
            # Start from an item on which all abstain. Each opinion then replaces its source's abstention.
            log_prior = log_prior + np.log(abstention).sum(axis=0)
            confusion = confusion / abstention[source_of_pair]
        else:
            source_totals = _sum_rows_by(source_of_pair, pair_counts, source_count)
            confusion = smoothed_counts / (source_totals[source_of_pair] + _PRIOR_OPINIONS)

        # E step: the items' classes, given the confusion matrices.
        log_joint = log_prior + _sum_rows_by(items, np.log(confusion)[pair_of_opinion], len(posterior))
        joint = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
        previous = posterior
        posterior = joint / joint.sum(axis=1, keepdims=True)
        if np.abs(posterior - previous).max() < _TOLERANCE:
            break
    return Consensus(posterior, accuracies)


def _sum_rows_by(groups: Ints, rows: Floats, group_count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, group_count) for column in rows.T])


def agreement(items: Ints, values: Floats, numeric: bool) -> tuple[float, float | None]:
    """Returns the mean share of an item's pairs of opinions that are equal, and Krippendorff's alpha.

    Alpha is 1 where all agree, 0 for agreement by chance, and None if only one value was ever given. Every item must
    have two opinions or more.
    """
    total = len(values)
    sizes = np.bincount(items)
    _, codes = np.unique(values, return_inverse=True)
    cells, cell_counts = np.unique(items * total + codes, return_counts=True)
    unequal_pairs = sizes**2 - np.bincount(cells // total, cell_counts**2)
    share_equal = float(1 - (unequal_pairs / (sizes * (sizes - 1))).mean())
    if not codes.any():
        return share_equal, None
    # Disagreement, summed over ordered pairs of opinions: within each item, and among all opinions.
    if numeric:
        centred = values - (np.bincount(items, values) / sizes)[items]
        within = 2 * sizes * np.bincount(items, centred**2)
        overall = float(2 * total**2 * values.var())
    else:
        within = unequal_pairs
        overall = float(total**2 - (np.bincount(codes) ** 2).sum())
    return share_equal, float(1 - (total - 1) * (within / (sizes - 1)).sum() / overall)
