"""Compares strategies with random picks over several seeds, budgets and delays, for the `simulate` command."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import special
from tqdm import tqdm

from streamsample.errors import InputError
from streamsample.formats.labelled_table import LabelledTable
from streamsample.learning.memory import CAPACITY
from streamsample.simulation.replay import Point, Trial, replay, replay_as_pool

_MIN_ROWS = 8

Errors = dict[int, list[float]]  # by the number of labels, an error per seed


@dataclass(frozen=True, slots=True)
class Plan:
    """The runs of a study. Every combination of strategy, budget and delay is run with every seed."""

    strategies: Sequence[str] = ("default",)
    budgets: Sequence[int] = (400,)
    delays: Sequence[int] = (0,)
    seeds: int = 5
    in_order: bool = False
    pool: bool = False

    def __post_init__(self) -> None:
        if min(self.seeds, *self.budgets) < 1:
            raise InputError("the budget and the number of seeds should be 1 or more")
        if self.pool and (self.in_order or any(self.delays)):
            raise InputError("a pool has no order and no delay")


def study(examples: LabelledTable, plan: Plan, **options: Any) -> dict[str, Any]:
    """Runs the plan, and returns what `simulate --json` prints. `options` are passed to every `Learner`."""
    labelled_count = sum(label is not None for label in examples.labels)
    if labelled_count < _MIN_ROWS:
        raise InputError(f"there are {labelled_count} labelled rows; it takes {_MIN_ROWS} or more")
    strategies = list(dict.fromkeys([*plan.strategies, "random"]))
    budgets = sorted(set(plan.budgets), reverse=True)
    delays = list(dict.fromkeys(plan.delays))

    errors: dict[tuple[int, int, str], Errors] = defaultdict(lambda: defaultdict(list))  # by budget, delay and strategy
    baselines: dict[int, Errors] = defaultdict(lambda: defaultdict(list))  # by delay
    for seed in tqdm(range(plan.seeds), unit="seed", leave=False, disable=None):
        trial = Trial(examples, seed, plan.in_order, **options)
        for delay in delays:
            for budget, strategy in product(budgets, strategies):
                curve = replay_as_pool(trial, strategy, budget) if plan.pool else replay(trial, strategy, budget, delay)
                for labels, error in dict(curve).items():
                    errors[budget, delay, strategy][labels].append(error)
            for labels, error in _random_baseline(trial, budgets, delay):
                baselines[delay][labels].append(error)

    runs: list[dict[str, Any]] = []
    for budget, delay in product(budgets, delays):
        random_errors = errors[budget, delay, "random"]
        summaries = {
            strategy: _summary(errors[budget, delay, strategy], random_errors, baselines[delay])
            for strategy in strategies
        }
        runs.append({"budget": budget, "delay": delay, "strategies": summaries})
    return {
        "rows": labelled_count,
        "metric": "error rate" if examples.classes else "mean absolute error",
        "seeds": plan.seeds,
        "strategies": runs[0]["strategies"],
        "runs": runs,
    }


def labels_needed(error: float, curve: Sequence[Point]) -> tuple[int, bool]:
    """Returns how many labels the curve needs to get down to the error, and whether that is only a lower bound.

    It interpolates on a logarithmic scale of labels. The result is a lower bound if the curve never gets there.
    """
    if curve[0].error <= error:
        return curve[0].labels, False
    for before, after in pairwise(curve):
        if after.error <= error:
            fraction = (before.error - error) / (before.error - after.error)
            return round(before.labels * (after.labels / before.labels) ** fraction), False
    return curve[-1].labels, True


def _random_baseline(trial: Trial, budgets: Sequence[int], delay: int) -> Iterator[Point]:
    """Yields the errors of random picks, from a quarter of the smallest budget to eight times the largest."""
    max_size = min(len(trial.stream), max(CAPACITY, *budgets))
    # The sizes are a factor of √2 apart. In order, each needs a whole replay, so they are a factor of 2 apart.
    half_doublings = range(-4, 7, 2 if trial.in_order else 1)
    sizes = {round(budget * 2 ** (step / 2)) for budget in budgets for step in half_doublings}
    for size in sorted({min(max_size, max(1, size)) for size in sizes}):
        if trial.in_order:
            yield replay(trial, "random", size, delay, with_curve=False)[-1]
        else:
            learner = trial.learner()
            trial.train(learner, trial.stream[:size])
            yield Point(size, trial.error(learner))


def _summary(errors: Errors, random_errors: Errors, baseline: Errors) -> dict[str, Any]:
    """Returns a strategy's final error, its saving over random picks, and its learning curve."""
    curve = []
    for labels, seed_errors in sorted(errors.items()):
        mean, half_width = _mean_and_half_width(seed_errors)
        low = None if half_width is None else max(0, mean - half_width)
        high = None if half_width is None else mean + half_width
        curve.append({"labels": labels, "error": mean, "low": low, "high": high})
    if errors is random_errors:
        saving = {"random_labels": None, "at_least": False, "saves": None, "is_clear": False}
    else:
        saving = _saving(errors, random_errors, baseline)
    return {**curve[-1], **saving, "curve": curve}


def _saving(errors: Errors, random_errors: Errors, baseline: Errors) -> dict[str, Any]:
    """Returns how many labels random picks need to match a strategy's final error, and whether the gap is clear."""
    labels = max(errors)
    final_random_errors = random_errors[max(random_errors)]
    gap, half_width = _mean_and_half_width(np.subtract(errors[labels], final_random_errors).tolist())

    # The baseline is noisy, so it is read only on the side of the budget that the paired runs point to.
    is_better = gap < 0
    errors_by_size = {size: seed_errors for size, seed_errors in baseline.items() if (size > labels) == is_better}
    errors_by_size[labels] = final_random_errors
    random_curve = [Point(size, float(np.mean(errors_by_size[size]))) for size in sorted(errors_by_size)]
    needed, is_lower_bound = labels_needed(float(np.mean(errors[labels])), random_curve)
    return {
        "random_labels": needed,
        "at_least": is_lower_bound,
        "saves": needed - labels,
        "is_clear": half_width is None or abs(gap) > half_width,
    }


def _mean_and_half_width(values: Sequence[float]) -> tuple[float, float | None]:
    """Returns the mean over the seeds, and half the width of its 95% t interval. One seed gives no interval."""
    mean = float(np.mean(values))
    count = len(values)
    if count < 2:
        return mean, None
    return mean, float(special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1)) / math.sqrt(count)
