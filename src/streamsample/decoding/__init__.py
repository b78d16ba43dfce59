"""Turns raw records into batches of events or labels. A record that cannot be used becomes a dead letter.

Start with `decoder.Decoder.decode`. Every record passes through it, so it works on whole columns wherever it can, and
goes record by record only for a batch with something unusual in it.
"""
