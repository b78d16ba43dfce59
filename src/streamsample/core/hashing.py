"""Turns the hashes of ids into random numbers, so that every random choice depends on the id and the seed alone.

Stored state depends on these functions, so their results must never change.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.core.values import Floats, Hashes


def salt(seed: int, purpose: str) -> int:
    """Returns the salt of one kind of choice, such as one sample's. Different salts give independent choices."""
    return xxh3_64_intdigest(f"{seed}/{purpose}".encode())


def salted(digests: Hashes, purpose_salt: int) -> Hashes:
    """Returns the hashes mixed with a salt, by SplitMix64's finaliser.

    This way an id's text is hashed only once, however many choices depend on it.
    """
    bits: Hashes = digests ^ np.uint64(purpose_salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniforms(digests: Hashes, purpose_salt: int) -> Floats:
    """Returns a uniform random number for each hash, strictly between 0 and 1."""
    top_52_bits = salted(digests, purpose_salt) >> np.uint64(12)
    return (top_52_bits.astype(np.float64) + 0.5) / 2**52
