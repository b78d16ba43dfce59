"""The `Joiner` class, which needs no server."""

import random

from streamsample import Joiner
from support import reference
from support.joins import BINARY, FEEDBACK, SOURCE, record
from support.project import DAY, HOUR, T0


def test_it_gives_the_reference_outcomes_in_bounded_memory():
    rng = random.Random(5)
    events = [record(n, 30 * n, user=rng.randrange(200)) for n in range(3000)]
    labels = [record(event["user"], event["ts"] - T0 + rng.randrange(3 * HOUR)) for event in events[::7]]
    labels.sort(key=lambda label: label["ts"])
    joiner = Joiner(events=SOURCE, feedback=FEEDBACK | {"on": "user"}, **BINARY)
    rows = []
    for hour in range(T0, T0 + 2 * DAY, HOUR):
        rows += joiner.add_labels(label for label in labels if hour <= label["ts"] < hour + HOUR)
        rows += joiner.add_events(event for event in events if hour <= event["ts"] < hour + HOUR)
        assert joiner.held_blocks < 25

    expected = reference.batch_join(
        [(str(event["id"]), event["user"], event["ts"]) for event in events],
        [(label["id"], label["ts"], True) for label in labels],
        HOUR,
        False,
        shared=True,
    )
    outcomes = {row["id"]: (row["state"], row["label"], row["revision"]) for row in rows}
    # These events are no longer held, so their revisions are final too.
    assert all(outcomes.get(str(n)) == expected.get(str(n)) for n in range(2500))
    outcomes, expected = reference.with_shared_keys(outcomes, expected)
    assert outcomes == expected
    assert sum(joiner.counts["events"].values()) == 3000
