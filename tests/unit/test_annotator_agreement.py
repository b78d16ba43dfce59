"""The consensus of several annotators, and the measure of their agreement."""

import numpy as np
import pytest

from streamsample.labelling.consensus import Opinions, agreement, dawid_skene


def test_the_consensus_outdoes_a_majority_of_careless_annotators():
    rng = np.random.default_rng(4)
    truth = rng.integers(3, size=500)
    accuracies = np.array([0.95, 0.9, 0.4, 0.4, 0.35])
    items = np.repeat(np.arange(500), 5)
    annotators = np.tile(np.arange(5), 500)
    wrong_labels = (truth[items] + rng.integers(1, 3, 2500)) % 3
    is_right = rng.random(2500) < accuracies[annotators]
    opinions = Opinions(items, annotators, np.where(is_right, truth[items], wrong_labels))

    consensus = dawid_skene(opinions, 3)

    majority_labels = opinions.counts(3).argmax(axis=1)
    assert np.mean(majority_labels == truth) < 0.85
    assert np.mean(consensus.probabilities.argmax(axis=1) == truth) > 0.9
    assert consensus.accuracies == pytest.approx(accuracies, abs=0.07)


@pytest.mark.parametrize("numeric", [False, True])
def test_krippendorffs_alpha_follows_its_definition_pair_by_pair(numeric):
    rng = np.random.default_rng(5)
    answers_by_item = [(rng.integers(4) + rng.integers(2, size=rng.integers(2, 5))).tolist() for _ in range(30)]
    all_answers = [answer for answers in answers_by_item for answer in answers]

    def disagreement(answers):
        return sum((a - b) ** 2 if numeric else a != b for a in answers for b in answers) / (len(answers) - 1)

    items = np.repeat(np.arange(30), list(map(len, answers_by_item)))
    _, alpha = agreement(items, np.array(all_answers, float), numeric)
    assert alpha == pytest.approx(1 - sum(map(disagreement, answers_by_item)) / disagreement(all_answers))
