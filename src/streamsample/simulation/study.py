"""`simulate`: strategies side by side, over several seeds, budgets and delays."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import special
from tqdm import tqdm

from streamsample.errors import InputError
from streamsample.formats.labelled_table import LabelledTable
from streamsample.learning.memory import CAPACITY
from streamsample.simulation.replay import Point, Trial, from_pool, replay

_LEAST_ROWS = 8
Errors = dict[int, list[float]]  # by the number of labels, one per seed


@dataclass(frozen=True, slots=True)
class Plan:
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
    """What `simulate --json` prints. `options` are a Learner's."""
    if (rows := sum(label is not None for label in examples.labels)) < _LEAST_ROWS:
        raise InputError(f"there are {rows} labelled rows; it takes {_LEAST_ROWS} or more")
    names, budgets = list(dict.fromkeys([*plan.strategies, "random"])), sorted(set(plan.budgets), reverse=True)
    curves: dict[tuple[int, int, str], Errors] = defaultdict(lambda: defaultdict(list))
    yardsticks: dict[int, Errors] = defaultdict(lambda: defaultdict(list))
    for seed in tqdm(range(plan.seeds), unit="seed", leave=False, disable=None):
        trial = Trial(examples, seed, plan.in_order, **options)
        for delay in dict.fromkeys(plan.delays):
            for budget, name in product(budgets, names):
                curve = from_pool(trial, name, budget) if plan.pool else replay(trial, name, budget, delay)
                for labels, error in dict(curve).items():
                    curves[budget, delay, name][labels].append(error)
            for labels, error in random_errors(trial, budgets, delay):
                yardsticks[delay][labels].append(error)
    runs: list[dict[str, Any]] = [
        {
            "budget": budget,
            "delay": delay,
            "strategies": {
                n: _summary(curves[budget, delay, n], curves[budget, delay, "random"], yardsticks[delay]) for n in names
            },
        }
        for budget, delay in product(budgets, dict.fromkeys(plan.delays))
    ]
    metric = "error rate" if examples.classes else "mean absolute error"
    return {"rows": rows, "metric": metric, "seeds": plan.seeds, "strategies": runs[0]["strategies"], "runs": runs}


def random_errors(trial: Trial, budgets: Sequence[int], delay: int = 0) -> Iterator[Point]:
    """What random labels give, from a quarter of the smallest budget to eight times the largest."""
    most = min(len(trial.stream), max(CAPACITY, *budgets))
    sizes = {round(budget * 2 ** (step / 2)) for budget in budgets for step in range(-4, 7, 1 + trial.in_order)}
    for size in sorted({min(most, max(1, size)) for size in sizes}):
        if trial.in_order:
            yield replay(trial, "random", size, delay, with_curve=False)[-1]
        else:
            trial.teach(learner := trial.learner(), trial.stream[:size])
            yield Point(size, trial.error(learner))


def labels_needed(error: float, curve: Sequence[Point]) -> tuple[int, bool]:
    """How many labels the curve takes to get down to the error, and whether it ends before it does."""
    for before, point in zip([curve[0], *curve], curve, strict=False):
        if point.error <= error:
            part = (before.error - error) / (before.error - point.error) if before is not point else 0
            return round(before.labels * (point.labels / before.labels) ** part), False
    return curve[-1].labels, True


def _summary(errors: Errors, random: Errors, yardstick: Errors) -> dict[str, Any]:
    curve = [_band(labels, own) for labels, own in sorted(errors.items())]
    found: dict[str, Any] = curve[-1] | {"random_labels": None, "at_least": False, "saves": None, "is_clear": False}
    if errors is not random:
        labels, rival = found["labels"], random[max(random)]
        gap = _band(labels, np.subtract(errors[labels], rival).tolist(), least=-math.inf)
        # The yardstick is noisy, so it is read only on the side of the budget that the paired runs point to.
        sizes = {size: own for size, own in yardstick.items() if (size > labels) == (gap["error"] < 0)} | {
            labels: rival
        }
        needed, at_least = labels_needed(found["error"], [Point(n, float(np.mean(sizes[n]))) for n in sorted(sizes)])
        is_clear = gap["low"] is None or gap["low"] * gap["high"] > 0
        found |= {"random_labels": needed, "at_least": at_least, "saves": needed - labels, "is_clear": is_clear}
    return found | {"curve": curve}


def _band(labels: int, errors: Sequence[float], least: float = 0) -> dict[str, Any]:
    """The mean over the seeds, with its 95% interval."""
    mean, count = float(np.mean(errors)), len(errors)
    half = float(special.stdtrit(count - 1, 0.975) * np.std(errors, ddof=1)) / math.sqrt(count) if count > 1 else None
    low, high = (None, None) if half is None else (max(least, mean - half), mean + half)
    return {"labels": labels, "error": mean, "low": low, "high": high}
