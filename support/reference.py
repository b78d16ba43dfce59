"""What the pipeline should give, worked out the plain way from the documented rules. It shares no code with it."""

import math
from collections import defaultdict

from xxhash import xxh3_64_intdigest


def uniform(seed, purpose, event_id):
    """Returns an event's random number in (0, 1): its id's salted hash, mixed by SplitMix64's finaliser."""
    salt = xxh3_64_intdigest(f"{seed}/{purpose}".encode())
    bits = xxh3_64_intdigest(str(event_id).encode()) ^ salt
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (((bits ^ bits >> 31) >> 12) + 0.5) / 2**52


def priority_sample(seed, name, events, size, weight=lambda event: 1.0, group=lambda event: None):
    """Returns {(group, id): inclusion probability}, by the priorities u / weight, with no logarithms."""
    groups = defaultdict(dict)  # {group: {id: (priority, weight)}}
    for event in events:
        event_id = str(event["id"])
        priority = uniform(seed, f"sample/{name}", event_id) / weight(event)
        candidates = groups[group(event)]
        candidates[event_id] = min((priority, weight(event)), candidates.get(event_id, (math.inf, 0)))
    sample = {}
    for key, candidates in groups.items():
        ranked_ids = sorted(candidates, key=candidates.get)
        threshold = math.inf
        if len(ranked_ids) > size:
            threshold, _ = candidates[ranked_ids[size]]
        for event_id in ranked_ids[:size]:
            _, event_weight = candidates[event_id]
            sample[key, event_id] = min(1, event_weight * threshold)
    return sample


def batch_join(events, labels, window, default=None, combine="first", late=None, clock=None, since=None, shared=False):
    """Returns {id: (state, label, revision)} from events (id, key, time) and labels (key, time, value), in seconds.

    `clock` is the labels' watermark, by default the last label's time. Labels are complete from `since`, by default
    the first label's time. `shared` says that the key is not the event's own id. No label's time may be an outlier.
    """

    def allowed_lead(label_time):
        """Returns how long before its event a label may be stamped."""
        if shared:
            return min(window / 10, 60)
        is_bare_date = label_time % 86_400 == 0
        return 36 * 3600 if is_bare_date else min(max(window, 3600), 86_400)

    label_times = [time for _, time, _ in labels]
    late = window if late is None else late
    watermark = max(label_times, default=-math.inf) if clock is None else clock
    since = min(label_times, default=math.inf) if since is None else since
    grace = window / 10
    labels_by_key = defaultdict(set)
    for key, time, value in labels:
        labels_by_key[key].add((time, value))

    outcomes = {}
    for event_id, key, event_time in events:
        matched = sorted(
            (time, value)
            for time, value in labels_by_key[key]
            if event_time - allowed_lead(time) <= time <= event_time + window + late
        )
        if matched:
            all_values = [value for _, value in matched]
            in_window = [value for time, value in matched if time <= event_time + window]
            counted = in_window or all_values
            combined = {"first": all_values[0], "last": all_values[-1], "max": max(counted), "sum": math.fsum(counted)}
            outcomes[event_id] = ("observed" if in_window else "late", combined[combine], len(matched))
        elif default is not None and since <= event_time <= watermark - window - grace:
            outcomes[event_id] = ("defaulted", default, 0)
    return outcomes


def with_shared_keys(found, expected):
    """Checks the revisions of a join on a shared key, and returns both sets of outcomes without them.

    In such a join, a label that changes nothing is counted only once its event is released. So a revision may fall
    short of the expected one.
    """
    for event_id in found.keys() & expected.keys():
        _, _, revision = found[event_id]
        _, _, expected_revision = expected[event_id]
        assert min(1, expected_revision) <= revision <= expected_revision
    return _without_revisions(found), _without_revisions(expected)


def _without_revisions(outcomes):
    return {event_id: (state, label) for event_id, (state, label, _) in outcomes.items()}
