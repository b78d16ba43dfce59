"""The default model's size is bounded."""

import pickle
import random

from streamsample import Learner


def test_the_models_size_stays_flat_as_features_come_and_go():
    learner = Learner(classes=[0, 1], features="x")
    rng = random.Random(0)
    sizes = []
    for _ in range(3):
        names = ["".join(rng.choices("abcdefghij", k=16)) for _ in range(2500)]
        records = [{"x": {"text": f"{name[:5]} {name[5:]}", name[:8]: 1.5}} for name in names]
        learner.learn(records, [n % 2 for n in range(len(records))])
        learner.predict(records[:1])
        sizes.append(len(pickle.dumps((learner.estimator.members, learner.estimator.memory))))
    assert sizes[2] < 1.01 * sizes[1]
