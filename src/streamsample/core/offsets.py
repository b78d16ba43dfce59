"""Offsets that keep growing when a topic is deleted and created again.

Each topic that has had a name is one epoch of that name, counted from 0. Positions, default event ids and dead letters'
ids add `EPOCH_SPAN` per epoch to the broker's offset. So a new topic's records come after the old one's, and are never
taken for repeats of them.
"""

EPOCH_SPAN = 10**15


def epoch_start(offset: int) -> int:
    """The first offset of the epoch that this offset is in."""
    return offset - broker_offset(offset)


def broker_offset(offset: int) -> int:
    """The offset as the broker knows it."""
    return offset % EPOCH_SPAN
