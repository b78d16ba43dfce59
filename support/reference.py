"""What the pipeline should give, worked out the plain way from the documented rules. Shares no code with it."""

import math
from collections import defaultdict

from xxhash import xxh3_64_intdigest


def uniform(seed, purpose, event_id):
    salt = xxh3_64_intdigest(f"{seed}/{purpose}".encode())
    bits = xxh3_64_intdigest(str(event_id).encode()) ^ salt
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (((bits ^ bits >> 31) >> 12) + 0.5) / 2**52


def priority_sample(seed, name, events, size, weight=lambda event: 1.0, group=lambda event: None):
    """{(group, id): probability}, by priorities u / weight as in the paper, with no logarithms."""
    groups = defaultdict(dict)
    for event in events:
        priority = uniform(seed, f"sample/{name}", event["id"]) / weight(event)
        rivals = groups[group(event)]
        rivals[str(event["id"])] = min((priority, weight(event)), rivals.get(str(event["id"]), (math.inf, 0)))
    sample = {}
    for key, rivals in groups.items():
        ranked = sorted(rivals.items(), key=lambda rival: rival[1])
        threshold = ranked[size][1][0] if len(ranked) > size else math.inf
        sample |= {(key, event_id): min(1, own * threshold) for event_id, (_, own) in ranked[:size]}
    return sample


def batch_join(events, labels, window, default=None, combine="first", late=None, clock=None, since=None, shared=False):
    """{id: (state, label, revision)} from events (id, key, time) and labels (key, time, value), in seconds.

    `shared` says that the key is not the event's own id. No label may be a stray.
    """

    def early(label_time):
        if shared:
            return min(window / 10, 60)
        return 36 * 3600 if label_time % 86_400 == 0 else min(max(window, 3600), 86_400)

    late = window if late is None else late
    label_times = [time for _, time, _ in labels]
    clock = max(label_times, default=-math.inf) if clock is None else clock
    since = min(label_times, default=math.inf) if since is None else since
    by_key = defaultdict(set)
    for key, time, value in labels:
        by_key[key].add((time, value))
    outcomes = {}
    for event_id, key, time in events:
        own = sorted(label for label in by_key[key] if time - early(label[0]) <= label[0] <= time + window + late)
        in_window = [value for at, value in own if at <= time + window]
        values = in_window or [value for _, value in own]
        if own:
            label = {"first": own[0][1], "last": own[-1][1], "max": max(values), "sum": math.fsum(values)}[combine]
            outcomes[event_id] = ("observed" if in_window else "late", label, len(own))
        elif default is not None and since <= time <= clock - window - window / 10:
            outcomes[event_id] = ("defaulted", default, 0)
    return outcomes


def with_shared_keys(found, expected):
    """Both, without revisions. Labels that change nothing are counted there only once their event is let go."""
    assert all(min(1, expected[key][2]) <= found[key][2] <= expected[key][2] for key in found.keys() & expected.keys())
    return ({key: outcome[:2] for key, outcome in outcomes.items()} for outcomes in (found, expected))
