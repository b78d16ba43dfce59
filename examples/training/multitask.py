"""Trains shared features with one head per task, in NumPy, from a mixed schedule.

    python examples/training/multitask.py

Three generated tasks depend on the same three hidden factors. The smallest has too few rows to find them alone.
"""

import numpy as np
from scipy.special import expit

from streamsample.dataset.mixing import UncertaintyWeights, schedule

SIZES = {"clicks": 4000, "spend": 1000, "churn": 60}
QUANTITIES = {"spend"}  # the others have two classes
WIDTH, HIDDEN, HELD_OUT, RATE = 40, 8, 2000, 0.05


def generate(random):
    """Each task's features and labels, with its training rows first."""
    factors, tasks = random.normal(size=(WIDTH, 3)) / WIDTH**0.5, {}
    for (task, size), blend in zip(SIZES.items(), [[2, 1, -1], [0, 2, 2], [2, 3, 1]], strict=True):
        features = random.normal(size=(size + HELD_OUT, WIDTH))
        signal = np.tanh(features @ factors) @ blend + random.normal(0, 0.5, len(features))
        tasks[task] = features, signal if task in QUANTITIES else signal > 0
    return tasks


def train(tasks, sizes, epochs):
    """Returns the held-out errors, and the learned loss weights."""
    random, uncertainty = np.random.default_rng(0), UncertaintyWeights()
    shared = random.normal(0, 0.02, (WIDTH, HIDDEN))
    heads = {task: random.normal(0, 0.1, HIDDEN) for task in sizes}
    for batch in schedule(sizes, epochs=epochs):
        features, labels = (part[batch.rows] for part in tasks[batch.task])
        hidden, head = np.tanh(features @ shared), heads[batch.task]
        output = hidden @ head
        if batch.task in QUANTITIES:
            loss, slope = (output - labels) ** 2 / 2, output - labels
        else:
            loss, slope = np.logaddexp(0, output) - labels * output, expit(output) - labels
        slope *= uncertainty.update(batch.task, loss.mean()) / len(labels)  # or the schedule's own batch.weight
        shared -= RATE * (features.T @ (np.outer(slope, head) * (1 - hidden**2)) + 0.02 * shared)
        head -= RATE * hidden.T @ slope

    errors = {}
    for task, head in heads.items():
        features, labels = (part[-HELD_OUT:] for part in tasks[task])
        output = np.tanh(features @ shared) @ head
        errors[task] = np.mean(np.abs(output - labels) if task in QUANTITIES else (output > 0) != labels)
    return errors, uncertainty


def main():
    tasks = generate(np.random.default_rng(0))
    together, weights = train(tasks, SIZES, epochs=10)
    print("Held-out error: the share of wrong classes, or the mean absolute error\n")
    print("task     rows  alone  together  loss weight")
    for task, size in SIZES.items():
        alone = train(tasks, {task: size}, epochs=10 * sum(SIZES.values()) // size)[0]  # for as many batches
        print(f"{task:6} {size:6} {alone[task]:6.3f} {together[task]:9.3f} {weights[task]:12.2f}")


if __name__ == "__main__":
    main()
