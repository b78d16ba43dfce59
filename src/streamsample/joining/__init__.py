"""Joins events with labels that arrive later. This is pure logic: no Redis, no Kafka and no wall clock.

Either side may arrive first, so both are held, packed into small immutable blocks. An index lists each held record
under its join key. A match step then does two things: it matches the new records with the held ones that share their
key, and it fires the timers that the watermarks have reached, which close windows and drop old blocks.

An event gets the task's default label only when the labels' watermark has passed the end of its window plus `grace`,
no label has matched it, and the label source is known to cover the whole window. `defaults.py` lists the conditions.

    rules.py     the time limits of a join, and the outcome that a set of labels gives an event
    packing.py   which records are held, and how a batch becomes blocks and index entries
    blocks.py    a block, its state and its encoding
    index.py     finds the held records that share a key with new ones
    timers.py    the three timers, and the watermarks that fire them
    coverage.py  which events' windows the label source covers
    defaults.py  closes windows, and gives defaults
    edits.py     what one match step has changed
    matching.py  the match step
    joiner.py    all of the above in memory, as the public class `Joiner`; the daemon does not use it

The daemon keeps the same state in Redis: see `store/joins.py` and `worker/matcher.py`.
"""
