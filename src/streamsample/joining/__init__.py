"""Attaches delayed labels to events. No Redis, no Kafka, no wall clock.

Both sides are packed into small immutable blocks, and an index lists the blocks under each key. Adding a block
that shares a key with earlier ones wakes them all. A settlement then judges the woken blocks, and visits those
whose time has come.
"""
