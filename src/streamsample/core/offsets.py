"""Offsets that keep growing when a topic is deleted and created again.

Kafka starts a recreated topic at offset 0 again. Here, each incarnation of a topic is an *epoch*, counted from 0, and
positions, default event ids and dead letters' ids add `EPOCH_SPAN` per epoch to the broker's offset. So the new topic's
records come after the old one's, and are never taken for repeats of them.
"""

EPOCH_SPAN = 10**15


def epoch_start(offset: int) -> int:
    """Returns the first offset of the epoch that this offset is in."""
    return offset - broker_offset(offset)


def broker_offset(offset: int) -> int:
    """Returns the offset as the broker knows it, without the epoch."""
    return offset % EPOCH_SPAN
