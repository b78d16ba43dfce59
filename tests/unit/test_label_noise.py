"""The estimates of label noise, from given probabilities."""

import numpy as np
import pytest
from cleanlab.count import compute_confident_joint

from streamsample.dataset.confident_learning import confident_joint
from streamsample.dataset.findings import label_audit_report


@pytest.mark.parametrize("seed", range(5))
def test_the_confident_joint_is_cleanlabs(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.arange(1, 3 + seed) / 3, 700)
    labels = np.array([rng.choice(len(row), p=row) for row in probabilities])
    assert (
        confident_joint(labels, probabilities).counts.tolist()
        == compute_confident_joint(labels, probabilities).tolist()
    )


def simulate_audit(spread, noise=(0, 0), count=1000):
    """Returns the findings for a calibrated model whose logits have this spread, and the rows with wrong labels.

    `noise` is the rate of wrong labels in each true class.
    """
    rng = np.random.default_rng(0)
    second = 1 / (1 + np.exp(rng.normal(0, spread, count)))
    truths = (rng.random(count) < second).astype(int)
    is_wrong = rng.random(count) < np.take(noise, truths)
    report = label_audit_report(
        truths ^ is_wrong, np.column_stack([1 - second, second]), "ab", range(count), ["given"] * count
    )
    return report, set(np.flatnonzero(is_wrong).tolist())


@pytest.mark.parametrize(("spread", "verdict"), [(0.5, "cannot tell"), (6, "no suspects")])
def test_a_models_own_mistakes_are_not_taken_for_wrong_labels(spread, verdict):
    report, _ = simulate_audit(spread)
    assert (report["verdict"], report["suspects"], report["noise_range"][0]) == (verdict, [], 0)
    assert (report["noise_rate"] is None) == (verdict == "cannot tell")


@pytest.mark.parametrize("noise", [(0.1, 0.1), (0, 0.2)])
def test_noise_is_measured_whether_it_goes_both_ways_or_one(noise):
    report, wrong = simulate_audit(8, noise)
    assert report["noise_range"][0] < 0.1 < report["noise_range"][1]
    assert len(wrong & set(report["suspects"])) > max(0.6 * len(wrong), 0.8 * len(report["suspects"]))
