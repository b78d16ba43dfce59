"""Trains shared features with one head per task, in NumPy, from a mixed schedule.

    python examples/training/multitask.py

Three generated tasks depend on the same three hidden factors. The smallest has too few rows to find them alone.
"""

import numpy as np
from scipy.special import expit

from streamsample.dataset.mixing import UncertaintyWeights, schedule

SIZES = {"clicks": 4000, "spend": 1000, "churn": 60}
QUANTITIES = {"spend"}  # The other tasks have two classes.
FEATURES = 40
HIDDEN_UNITS = 8
HELD_OUT_ROWS = 2000
LEARNING_RATE = 0.05


def generate(rng):
    """Returns each task's features and labels, with its training rows first."""
    factors = rng.normal(size=(FEATURES, 3)) / FEATURES**0.5
    tasks = {}
    for (task, size), loadings in zip(SIZES.items(), [[2, 1, -1], [0, 2, 2], [2, 3, 1]], strict=True):
        features = rng.normal(size=(size + HELD_OUT_ROWS, FEATURES))
        signal = np.tanh(features @ factors) @ loadings + rng.normal(0, 0.5, len(features))
        labels = signal if task in QUANTITIES else signal > 0
        tasks[task] = (features, labels)
    return tasks


def train(tasks, sizes, epochs):
    """Trains one hidden layer and a head per task. Returns the held-out errors, and the learned loss weights."""
    rng = np.random.default_rng(0)
    uncertainty = UncertaintyWeights()
    shared = rng.normal(0, 0.02, (FEATURES, HIDDEN_UNITS))
    heads = {task: rng.normal(0, 0.1, HIDDEN_UNITS) for task in sizes}
    for batch in schedule(sizes, epochs=epochs):
        features, labels = (part[batch.rows] for part in tasks[batch.task])
        hidden = np.tanh(features @ shared)
        head = heads[batch.task]
        output = hidden @ head
        if batch.task in QUANTITIES:
            loss = (output - labels) ** 2 / 2
            gradient = output - labels
        else:
            loss = np.logaddexp(0, output) - labels * output
            gradient = expit(output) - labels
        loss_weight = uncertainty.update(batch.task, loss.mean())  # For fixed weights, use batch.weight.
        gradient *= loss_weight / len(labels)
        shared -= LEARNING_RATE * (features.T @ (np.outer(gradient, head) * (1 - hidden**2)) + 0.02 * shared)
        head -= LEARNING_RATE * hidden.T @ gradient

    errors = {}
    for task, head in heads.items():
        features, labels = (part[-HELD_OUT_ROWS:] for part in tasks[task])
        output = np.tanh(features @ shared) @ head
        errors[task] = np.mean(np.abs(output - labels) if task in QUANTITIES else (output > 0) != labels)
    return errors, uncertainty


def main():
    tasks = generate(np.random.default_rng(0))
    together, weights = train(tasks, SIZES, epochs=10)
    print("Held-out error: the share of wrong classes, or the mean absolute error\n")
    print("task     rows  alone  together  loss weight")
    for task, size in SIZES.items():
        epochs = 10 * sum(SIZES.values()) // size  # Alone, a task gets as many batches as all do together.
        alone, _ = train(tasks, {task: size}, epochs)
        print(f"{task:6} {size:6} {alone[task]:6.3f} {together[task]:9.3f} {weights[task]:12.2f}")


if __name__ == "__main__":
    main()
