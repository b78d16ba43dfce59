"""The arithmetic of the default model: a linear model on the features and on random Fourier features of the numbers.

The Fourier features (Rahimi and Recht 2007) approximate an RBF kernel at a fixed size. The losses and the online
optimiser are river's, applied to NumPy arrays.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from river import optim
from scipy import optimize, sparse, special

from streamsample.core.values import Floats
from streamsample.learning.features import Features
from streamsample.learning.scaling import TableScaler, centre_and_spread
from streamsample.learning.tokens import TOKEN_SLOTS

# Every weight has a standard normal prior, so an input with a larger scale is regularised less.
_BIAS_SCALE = 5.0
_NUMBER_SCALE = 1.25
_FOURIER_SCALE = 2.5
_FULL_SCALE_NUMBERS = 16  # More numeric features than this are scaled down, to keep their total variance.

_FOURIER_FEATURES = 96
_MAX_TOKEN_WEIGHTS = 2**20  # over all heads
_HUBER_LOSS_SCALE = 0.4  # for a target with a spread of 1
_MAX_OUTPUT = 30
_MAX_TARGET_DEVIATIONS = 25

_LEARNING_RATE = 0.04
_ROWS_PER_STEP = 128
_ADAGRAD_HALF_LIFE = 5000  # labels

LossName = Literal["log", "focal", "huber"]


class FourierModel:
    """Has one head per class, each against the rest. Two classes, or a number, need only one head.

    The inputs come in two blocks, each with its own weights: a dense one (the bias, the numbers and their Fourier
    features) and a sparse one (the hashed tokens). `class_count` is 0 for a number.
    """

    def __init__(self, class_count: int, loss: LossName, seed: int) -> None:
        self._class_count = class_count
        self._seed = seed
        self._heads = class_count if class_count > 2 else 1
        self._token_slots = min(TOKEN_SLOTS, _MAX_TOKEN_WEIGHTS // self._heads)
        self._loss = _river_loss(loss)
        self._loss_scale = _HUBER_LOSS_SCALE if loss == "huber" else 1.0
        self._logit_scale = getattr(self._loss, "gamma", 1.0)  # River's focal loss multiplies the logit by gamma.

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        """Finds the optimum by L-BFGS. A few hundred labels are worth much more this way than by one online pass."""
        self._scaler = TableScaler(features.table)
        self._draw_fourier_features()
        self._target_centre, self._target_spread = (0.0, 1.0) if self._class_count else _robust_scale(targets)
        dense, tokens = self.inputs(features)
        head_targets = self._head_targets(targets)

        # Only the slots that occur are optimised. The others stay at 0.
        used_slots = np.unique(tokens.indices)
        optimum = self._minimise(dense.astype(np.float64), tokens[:, used_slots], head_targets, weights)
        dense_weights, used_token_weights = np.split(optimum.astype(np.float32), [dense.shape[1]])
        token_weights = np.zeros((self._token_slots, self._heads), np.float32)
        token_weights[used_slots] = used_token_weights
        self._weights = [dense_weights, token_weights]

        # AdaGrad starts as if it had seen these examples itself, or its first steps would undo the fit.
        squares = self._gradients(head_targets, _outputs((dense, tokens), self._weights), weights) ** 2
        self._squared_gradients = [(1 + block.T @ squares).astype(np.float32) for block in (dense**2, tokens.power(2))]

    def update(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        """Takes AdaGrad steps on mini-batches. Returns each example's loss before the first step."""
        dense, tokens = self.inputs(features)
        head_targets = self._head_targets(targets)

        # The optimiser gets one array per block, with only the weights that these examples touch.
        blocks = [dense]
        touched: list[Any] = [slice(None)]
        if tokens.nnz:
            used_slots = np.unique(tokens.indices)
            blocks.append(tokens[:, used_slots])
            touched.append(used_slots)
        # Its sums of squared gradients decay, so that the steps never shrink to nothing and drift is followed.
        decay = 0.5 ** (len(targets) / _ADAGRAD_HALF_LIFE)
        optimiser = optim.AdaGrad(_LEARNING_RATE)
        parameters: dict[Any, Any] = {}
        for block_number, indexes in enumerate(touched):
            parameters[block_number] = self._weights[block_number][indexes]
            optimiser.g2[block_number] = 1 + (self._squared_gradients[block_number][indexes] - 1) * decay

        losses = self._loss(head_targets, _outputs(blocks, parameters.values())).sum(axis=1)
        for start in range(0, len(targets), _ROWS_PER_STEP):
            rows = slice(start, start + _ROWS_PER_STEP)
            step_blocks = [block[rows] for block in blocks]
            outputs = _outputs(step_blocks, parameters.values())
            gradients = self._gradients(head_targets[rows], outputs, weights[rows]).astype(np.float32)
            optimiser.step(parameters, {number: block.T @ gradients for number, block in enumerate(step_blocks)})

        for block_number, indexes in enumerate(touched):
            self._weights[block_number][indexes] = parameters[block_number]
            self._squared_gradients[block_number][indexes] = optimiser.g2[block_number]
        return np.asarray(losses)

    def predict(self, features: Features) -> Floats:
        outputs = _outputs(self.inputs(features), self._weights).astype(np.float64)
        if not self._class_count:
            return self._target_centre + self._target_spread * outputs
        probabilities: Floats = special.expit(self._logit_scale * outputs)
        return probabilities if self._heads > 1 else np.hstack([1 - probabilities, probabilities])

    def inputs(self, features: Features) -> tuple[Any, Any]:
        """Returns the dense block and the sparse block of the design matrix, on the scales of the last fit."""
        table = features.table
        row_count = len(table.numbers)
        bias = np.full((row_count, 1), _BIAS_SCALE, np.float32)
        numbers = self._scaler.transform(table).astype(np.float32)

        fourier = numbers @ self._frequencies
        fourier += self._phases
        np.cos(fourier, out=fourier)
        fourier *= np.float32(_FOURIER_SCALE * (2 / _FOURIER_FEATURES) ** 0.5)
        numbers *= _NUMBER_SCALE * min(1, _FULL_SCALE_NUMBERS / (self._scaler.width or 1)) ** 0.5

        entries = (table.values.astype(np.float32), table.slots % self._token_slots, table.row_starts())
        tokens = sparse.csr_array(entries, (row_count, self._token_slots))
        return np.hstack([bias, numbers, fourier]), tokens

    def _draw_fourier_features(self) -> None:
        rng = np.random.default_rng(self._seed)
        width = self._scaler.width
        count = _FOURIER_FEATURES if width else 0
        self._phases = rng.uniform(0, 2 * np.pi, count).astype(np.float32)
        self._frequencies = (rng.normal(size=(width, count)) / np.sqrt(width or 1)).astype(np.float32)

    def _minimise(self, dense: Floats, tokens: Any, head_targets: Floats, weights: Floats) -> Floats:
        """Returns the parameters with the least loss plus L2 penalty: a row per input and a column per head."""
        blocks = (dense, tokens)

        def objective_and_gradient(parameters: Floats) -> tuple[float, Floats]:
            outputs = _outputs(blocks, np.split(parameters.reshape(-1, self._heads), [dense.shape[1]]))
            loss = self._loss_scale * (weights @ self._loss(head_targets, outputs)).sum()
            gradients = self._gradients(head_targets, outputs, weights)
            loss_gradient = np.vstack([block.T @ gradients for block in blocks]).ravel()
            return loss + parameters @ parameters / 2, loss_gradient + parameters

        start = np.zeros((dense.shape[1] + tokens.shape[1]) * self._heads)
        options: Any = {"maxiter": 100, "ftol": 1e-5}
        result = optimize.minimize(objective_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(result.x.reshape(-1, self._heads))

    def _head_targets(self, targets: Floats) -> Floats:
        """Returns a column per head: 1 for the head's class and 0 for the others, or the standardised number."""
        if not self._class_count:
            deviations = (targets[:, None] - self._target_centre) / self._target_spread
            return np.asarray(deviations).clip(-_MAX_TARGET_DEVIATIONS, _MAX_TARGET_DEVIATIONS)
        head_classes = np.arange(self._class_count)[-self._heads :]
        return np.asarray(targets[:, None] == head_classes, np.float64)

    def _gradients(self, head_targets: Floats, outputs: Floats, weights: Floats) -> Floats:
        """Returns the gradient of the weighted loss with respect to each output."""
        return np.asarray(self._loss_scale * weights[:, None] * self._loss.gradient(head_targets, outputs))


def _river_loss(name: LossName) -> Any:
    if name == "huber":
        return optim.losses.Huber(1.0)
    if name == "focal":
        return optim.losses.BinaryFocalLoss()
    return optim.losses.Log()


def _outputs(blocks: Iterable[Any], weights: Iterable[Any]) -> Floats:
    """Returns the logits, or the standardised predictions of a number: a row per example and a column per head."""
    total = sum(block @ block_weights for block, block_weights in zip(blocks, weights, strict=True))
    return np.asarray(total).clip(-_MAX_OUTPUT, _MAX_OUTPUT)


def _robust_scale(targets: Floats) -> tuple[float, float]:
    """Returns a centre and a spread that hold even if a tenth of the targets are outliers."""
    low, centre, high = np.quantile(targets, [0.16, 0.5, 0.84]).tolist()
    spread = (high - low) / 2 or centre_and_spread(targets)[1]
    return centre, spread
