"""The default model: linear in the features and in random waves of the numbers, with river's losses and optimiser.

The waves (Rahimi and Recht 2007) let it bend as a kernel machine does, at a fixed size. A few hundred labels are worth
most when the fit is exact, so `fit` finds the optimum; `learn` goes on from there online.
"""

from typing import Any

import numpy as np
from river import optim
from scipy import optimize, sparse, special

from streamsample.config.tasks import Task
from streamsample.core.values import Floats
from streamsample.learning.features import Features
from streamsample.learning.scaling import Scaler, centre_and_spread
from streamsample.learning.tokens import TOKEN_SLOTS

# Each weight has a standard normal prior, so the size of an input is how far the model may lean on it.
_BIAS, _NUMBERS, _WAVES = 5.0, 1.25, 2.5
_WAVE_COUNT, _FULL_SIZE_NUMBERS = 96, 16
_MAX_TOKEN_WEIGHTS = 2**20
_NUMERIC_LOSS = 0.4  # times the Huber loss, of a target with a spread of 1
_ONLINE_RATE, _ONLINE_ROWS, _ONLINE_HALF_LIFE = 0.04, 128, 5000


class DefaultModel:
    """One head per class against the rest; one alone for two classes, or for a number."""

    def __init__(self, task: Task, seed: int) -> None:
        self._classes, self._seed = len(task.classes or ()), seed
        self._heads = self._classes if self._classes > 2 else 1
        self._slots = min(TOKEN_SLOTS, _MAX_TOKEN_WEIGHTS // self._heads)
        losses = optim.losses
        self._loss: Any = (
            losses.Huber(1.0) if task.numeric else losses.BinaryFocalLoss() if task.loss == "focal" else losses.Log()
        )
        self._loss_size = _NUMERIC_LOSS if task.numeric else 1.0
        self._logit_size = getattr(self._loss, "gamma", 1.0)

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        rng, self._scaler = np.random.default_rng(self._seed), Scaler(features.table)
        width, waves = self._scaler.width, _WAVE_COUNT if self._scaler.width else 0
        self._phases = rng.uniform(0, 2 * np.pi, waves).astype(np.float32)
        self._frequencies = (rng.normal(size=(width, waves)) / np.sqrt(width or 1)).astype(np.float32)
        self._centre, self._spread = (0.0, 1.0) if self._classes else _typical(targets)
        dense, tokens = self._inputs(features)
        used = np.unique(tokens.indices)
        inputs, wanted = (dense.astype(np.float64), tokens[:, used]), self._wanted(targets)

        def objective(flat: Floats) -> tuple[float, Floats]:
            outputs = self._outputs(inputs, np.split(flat.reshape(-1, self._heads), [dense.shape[1]]))
            loss = self._loss_size * (weights @ self._loss(wanted, outputs)).sum()
            slopes = self._slopes(wanted, outputs, weights)
            return loss + flat @ flat / 2, np.vstack([block.T @ slopes for block in inputs]).ravel() + flat

        start, options = np.zeros((dense.shape[1] + len(used)) * self._heads), {"maxiter": 100, "ftol": 1e-5}
        best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x  # type: ignore[call-overload]
        own, of_tokens = np.split(best.reshape(-1, self._heads).astype(np.float32), [dense.shape[1]])
        self._weights = [own, np.zeros((self._slots, self._heads), np.float32)]
        self._weights[1][used] = of_tokens
        # AdaGrad starts as if it had met these labels itself, or its first steps would undo the fit.
        squares = self._slopes(wanted, self._outputs((dense, tokens), self._weights), weights) ** 2
        self._squares = [(1 + block.T @ squares).astype(np.float32) for block in (dense**2, tokens.power(2))]

    def learn(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        (dense, tokens), wanted = self._inputs(features), self._wanted(targets)
        used: list[Any] = [slice(None), np.unique(tokens.indices)]
        blocks = [dense, tokens[:, used[1]]] if tokens.nnz else [dense]
        own: dict[Any, Any] = {at: self._weights[at][used[at]] for at in range(len(blocks))}
        optimiser = optim.AdaGrad(_ONLINE_RATE)
        # It forgets, so that the steps never shrink to nothing and drift is followed.
        fading = 0.5 ** (len(targets) / _ONLINE_HALF_LIFE)
        optimiser.g2 = {at: 1 + (self._squares[at][used[at]] - 1) * fading for at in own}
        losses = self._loss(wanted, self._outputs(blocks, own.values())).sum(axis=1)
        for start in range(0, len(targets), _ONLINE_ROWS):
            inputs = [block[(part := slice(start, start + _ONLINE_ROWS))] for block in blocks]
            slopes = self._slopes(wanted[part], self._outputs(inputs, own.values()), weights[part]).astype(np.float32)
            optimiser.step(own, {at: block.T @ slopes for at, block in enumerate(inputs)})
        for at in own:
            self._weights[at][used[at]], self._squares[at][used[at]] = own[at], optimiser.g2[at]
        return np.asarray(losses)

    def predict(self, features: Features) -> Floats:
        outputs = self._outputs(self._inputs(features), self._weights).astype(np.float64)
        if not self._classes:
            return self._centre + self._spread * outputs
        chances: Floats = special.expit(self._logit_size * outputs)
        return chances if self._heads > 1 else np.hstack([1 - chances, chances])

    def _inputs(self, features: Features) -> tuple[Any, Any]:
        table = features.table
        numbers, count = self._scaler(table).astype(np.float32), len(table.numbers)
        waves = numbers @ self._frequencies
        np.cos(np.add(waves, self._phases, out=waves), out=waves)
        waves *= np.float32(_WAVES * (2 / _WAVE_COUNT) ** 0.5)
        numbers *= _NUMBERS * min(1, _FULL_SIZE_NUMBERS / (self._scaler.width or 1)) ** 0.5
        edges = np.searchsorted(table.rows, np.arange(count + 1))
        tokens = sparse.csr_array(
            (table.values.astype(np.float32), table.slots % self._slots, edges), (count, self._slots)
        )
        return np.hstack([np.full((count, 1), _BIAS, np.float32), numbers, waves]), tokens

    def _outputs(self, inputs: Any, weights: Any) -> Floats:
        return np.asarray(sum(block @ own for block, own in zip(inputs, weights, strict=True))).clip(-30, 30)

    def _wanted(self, targets: Floats) -> Floats:
        if not self._classes:
            return np.asarray((targets[:, None] - self._centre) / self._spread).clip(-25, 25)
        return np.asarray(targets[:, None] == np.arange(self._classes)[-self._heads :], np.float64)

    def _slopes(self, wanted: Floats, outputs: Floats, weights: Floats) -> Floats:
        return np.asarray(self._loss_size * weights[:, None] * self._loss.gradient(wanted, outputs))


def _typical(targets: Floats) -> tuple[float, float]:
    """A centre and a spread that a tenth of wild labels would not move."""
    low, centre, high = np.quantile(targets, [0.16, 0.5, 0.84]).tolist()
    return centre, (high - low) / 2 or centre_and_spread(targets)[1]
