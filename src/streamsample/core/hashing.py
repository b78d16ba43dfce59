"""The hashes behind every random choice. Stored state depends on them, so they never change."""

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.core.values import Floats, Hashes


def salt(seed: int, purpose: str) -> int:
    return xxh3_64_intdigest(f"{seed}/{purpose}".encode())


def salted(digests: Hashes, own_salt: int) -> Hashes:
    """An id is hashed once, however many choices depend on it. SplitMix64's finaliser gives each its own bits."""
    bits: Hashes = digests ^ np.uint64(own_salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniforms(digests: Hashes, own_salt: int) -> Floats:
    """One number per id, strictly between 0 and 1."""
    return ((salted(digests, own_salt) >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52
