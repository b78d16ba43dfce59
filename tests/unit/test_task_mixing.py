"""The schedule of batches for several tasks, and the weights of their losses."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from streamsample.dataset.mixing import UncertaintyWeights, schedule


@pytest.mark.parametrize(("power", "powers"), [(None, [1, 0.6, 0.2]), (0, [0, 0, 0])])
def test_tasks_are_drawn_by_size_to_a_power(power, powers):
    tasks = {"a": 6000, "b": 900, "c": 100}
    batches = list(schedule(tasks, epochs=3, batch=2, power=power))
    for epoch, epoch_power in enumerate(powers, 1):
        drawn = Counter(batch.task for batch in batches if batch.epoch == epoch)
        odds = np.array([*tasks.values()]) ** epoch_power
        assert chisquare([drawn[task] for task in tasks], 3500 * odds / odds.sum()).pvalue > 0.001
    rows = [row for batch in batches if batch.task == "c" for row in batch.rows]
    assert sorted(rows[:100]) == sorted(rows[100:200]) == list(range(100))
    assert rows[:100] != rows[100:200]


def test_learned_weights_are_the_inverse_of_each_tasks_variance():
    weights = UncertaintyWeights()
    rng = np.random.default_rng(0)
    for _ in range(1000):
        for task, spread in {"exact": 0, "fine": 0.5, "noisy": 30}.items():
            weights.update(task, np.mean(rng.normal(0, spread, 200) ** 2) / 2)
    assert [weights[task] for task in ("exact", "fine", "noisy")] == pytest.approx([100, 4, 1 / 900], rel=0.05)
