"""One training schedule for several tasks, in batches of a single task, and weights for their losses."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints
from streamsample.errors import InputError


class Batch(NamedTuple):
    epoch: int  # from 1
    task: str
    rows: list[int]
    weight: float  # of the task's loss


def schedule(
    tasks: Mapping[str, int | Sequence[int] | Ints],
    *,
    epochs: int = 5,
    batch: int = 32,
    power: float | None = None,
    weights: Literal["equal", "inverse"] = "equal",
    seed: int = 0,
) -> Iterator[Batch]:
    """Each task gives the numbers of its training rows, or just how many there are.

    A task is drawn in proportion to its size to the `power`, which unless given falls from 1 in the first epoch to
    0.2 in the last (Stickland and Murray 2019). An epoch has as many batches as one pass over every task.
    """
    rows = {task: np.arange(own) if np.ndim(own) == 0 else np.asarray(own) for task, own in tasks.items()}  # type: ignore[arg-type]
    names, sizes = list(rows), np.array([len(own) for own in rows.values()], np.float64)
    if not names or not sizes.all():
        raise InputError(f'the task "{names[sizes.argmin()]}" has no training rows' if names else "there is no task")
    if min(epochs, batch) < 1:
        raise InputError("epochs and batch should be 1 or more")
    if power is not None and not 0 <= power < math.inf:
        raise InputError(f"power = {power} should be a number from 0 up")
    if weights not in ("equal", "inverse"):
        raise InputError(f'weights = "{weights}" should be "equal" or "inverse"')
    losses: Floats = 1 / sizes / np.mean(1 / sizes) if weights == "inverse" else np.ones(len(names))
    random = np.random.default_rng(seed)
    passes = [_passes(own, batch, random) for own in rows.values()]
    for epoch in range(1, epochs + 1):
        odds = (sizes / sizes.max()) ** (1 - 0.8 * (epoch - 1) / max(epochs - 1, 1) if power is None else power)
        for at in random.choice(len(names), int(np.ceil(sizes / batch).sum()), p=odds / odds.sum()):
            yield Batch(epoch, names[at], next(passes[at]), float(losses[at]))


def _passes(rows: Ints, batch: int, random: np.random.Generator) -> Iterator[list[int]]:
    """No row comes again until all have come. Batches are as even as can be, so that none is a noisy remnant."""
    while True:
        yield from (own.tolist() for own in np.array_split(random.permutation(rows), math.ceil(len(rows) / batch)))


class UncertaintyWeights:
    """Loss weights by learned task uncertainty (Kendall, Gal and Cipolla 2018).

    Each task's s, the log of its noise's variance, descends exp(-s) * loss + s / 2, and its weight is exp(-s).
    The loss is a mean cross-entropy, or half a mean squared error.
    """

    def __init__(self, rate: float = 0.05, most: float = 100.0) -> None:
        self._rate, self._lowest = rate, -math.log(most)  # or a task that is learned by heart would take over
        self.log_variances: dict[str, float] = defaultdict(float)

    def __getitem__(self, task: str) -> float:
        return math.exp(-self.log_variances[task])

    def update(self, task: str, loss: float) -> float:
        """Learns from a batch's unweighted loss, and returns the weight for it."""
        if not 0 <= loss < math.inf:
            raise InputError(f'the loss of "{task}" is {loss}; it should be a number from 0 up')
        step = min(self._rate * (self[task] * loss - 0.5), 1.0)  # one wild batch must not silence its task
        self.log_variances[task] = max(self.log_variances[task] + step, self._lowest)
        return self[task]
