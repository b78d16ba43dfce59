"""Active learning experiments on labelled examples, with the daemon's own logic and no server."""

from streamsample.simulation import oracles, queries, selectors
from streamsample.simulation.pool import Pool

__all__ = ["Pool", "oracles", "queries", "selectors"]
