"""Multi-task training: a schedule of batches that each hold one task's rows, and weights for the tasks' losses."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints
from streamsample.errors import InputError


class Batch(NamedTuple):
    """The rows of one task for one training step."""

    epoch: int  # Counted from 1.
    task: str
    rows: list[int]
    weight: float  # The factor for the task's loss.


def schedule(
    tasks: Mapping[str, int | Sequence[int] | Ints],
    *,
    epochs: int = 5,
    batch: int = 32,
    power: float | None = None,
    weights: Literal["equal", "inverse"] = "equal",
    seed: int = 0,
) -> Iterator[Batch]:
    """Yields the batches to train on, in order. `tasks` has each task's training row numbers, or just their count.

    A task is drawn in proportion to its size to the `power`, which by default falls from 1 in the first epoch to
    0.2 in the last (Stickland and Murray 2019). An epoch has as many batches as one pass over every task.
    """
    names = list(tasks)
    task_rows = [_row_numbers(rows) for rows in tasks.values()]
    sizes = np.array([len(rows) for rows in task_rows], np.float64)
    if not names:
        raise InputError("there is no task")
    if not sizes.all():
        raise InputError(f'the task "{names[sizes.argmin()]}" has no training rows')
    if min(epochs, batch) < 1:
        raise InputError("epochs and batch should be 1 or more")
    if power is not None and not 0 <= power < math.inf:
        raise InputError(f"power = {power} should be a number from 0 up")
    if weights not in ("equal", "inverse"):
        raise InputError(f'weights = "{weights}" should be "equal" or "inverse"')

    loss_weights: Floats = 1 / sizes / np.mean(1 / sizes) if weights == "inverse" else np.ones(len(names))
    rng = np.random.default_rng(seed)
    task_batches = [_endless_batches(rows, batch, rng) for rows in task_rows]
    batches_per_epoch = int(np.ceil(sizes / batch).sum())
    for epoch in range(1, epochs + 1):
        annealed_power = 1 - 0.8 * (epoch - 1) / max(epochs - 1, 1)
        odds = (sizes / sizes.max()) ** (annealed_power if power is None else power)
        for task in rng.choice(len(names), batches_per_epoch, p=odds / odds.sum()):
            yield Batch(epoch, names[task], next(task_batches[task]), float(loss_weights[task]))


def _row_numbers(rows_or_count: int | Sequence[int] | Ints) -> Ints:
    rows = np.asarray(rows_or_count)
    return np.arange(rows.item()) if rows.ndim == 0 else rows


def _endless_batches(rows: Ints, batch_size: int, rng: np.random.Generator) -> Iterator[list[int]]:
    """Yields batches from one shuffled pass over the rows after another.

    The batches of a pass are as equal in size as can be, so that the last is not a small and noisy one.
    """
    batch_count = math.ceil(len(rows) / batch_size)
    while True:
        for batch in np.array_split(rng.permutation(rows), batch_count):
            yield batch.tolist()


class UncertaintyWeights:
    """Weighs each task's loss by its learned uncertainty (Kendall, Gal and Cipolla 2018).

    A task's weight is exp(-s), where s is the log of its noise's variance. s is learned by gradient descent, at `rate`,
    on exp(-s) * loss + s / 2. The loss is a mean cross-entropy, or half a mean squared error. No weight exceeds `most`,
    or a task that the model has memorised would take over.
    """

    def __init__(self, rate: float = 0.05, most: float = 100.0) -> None:
        self._rate = rate
        self._min_log_variance = -math.log(most)
        self.log_variances: dict[str, float] = defaultdict(float)

    def __getitem__(self, task: str) -> float:
        """Returns the task's current weight."""
        return math.exp(-self.log_variances[task])

    def update(self, task: str, loss: float) -> float:
        """Learns from a batch's unweighted loss, and returns the weight for it."""
        if not 0 <= loss < math.inf:
            raise InputError(f'the loss of "{task}" is {loss}; it should be a number from 0 up')
        # The step is clipped, so that one outlying batch cannot take its task's weight to zero.
        step = min(self._rate * (self[task] * loss - 0.5), 1.0)
        self.log_variances[task] = max(self.log_variances[task] + step, self._min_log_variance)
        return self[task]
