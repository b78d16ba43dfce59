"""The hashes behind every random choice. Stored state depends on them, so they never change."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamsample.records.values import Floats

Hashes = NDArray[np.uint64]


def salt(seed: int, purpose: str) -> int:
    return xxh3_64_intdigest(f"{seed}/{purpose}".encode())


def hashes(ids: Sequence[str], salted: int) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids), repeat(salted)), np.uint64, len(ids))


def uniforms(ids: Sequence[str], salted: int) -> Floats:
    """One number per id, strictly between 0 and 1."""
    return ((hashes(ids, salted) >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52
