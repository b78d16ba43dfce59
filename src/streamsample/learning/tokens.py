"""Turns categories and texts into tokens, and hashes each token to a slot (the hashing trick)."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.core.values import Floats, Ints, concatenated_ranges, factorize, pages, run_starts, to_float

TOKEN_SLOTS = 2**16
MAX_MAGNITUDE = 1e30  # A number this large is a sentinel or a bug, and counts as missing.

# A token's value in the model's input. A larger value is regularised less.
_CATEGORY_SCALE = 0.7
_TEXT_SCALE = 2.5
_MAX_CATEGORY_TOKENS = 2

_MAX_TEXT_LENGTH = 10_000
_VALUES_PER_PAGE = 500
_MISSING_SPELLINGS = ("", "nan", "inf", "-inf", "infinity", "-infinity")
# A word is one Chinese or Japanese character, a run of other letters and digits, or one telling symbol.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[!?$£€%@]")
_DIGIT = re.compile(r"\d")

SlotsByValue = dict[str | None, bytes]  # each value's sorted slots, packed at two bytes each
TokenCache = defaultdict[str, SlotsByValue]  # by feature


def hash_tokens(
    feature: str, distinct: Sequence[str | None], codes: Ints, salt: int, cache: SlotsByValue
) -> tuple[Ints, Ints, Floats]:
    """Returns the number of tokens in each row, then the slots and the values of all rows' tokens, concatenated.

    Row i holds `distinct[codes[i]]`. Values that are not in the cache are added to it.
    """
    for page in pages([value for value in distinct if value not in cache], _VALUES_PER_PAGE):
        cache.update(zip(page, _packed_slots(feature, page, salt), strict=True))
    packed = list(map(cache.__getitem__, distinct))
    counts = np.fromiter(map(len, packed), np.int64, len(packed)) // 2
    row_counts = counts[codes]
    slots = np.frombuffer(b"".join(packed), np.uint16)[concatenated_ranges(counts.cumsum()[codes], row_counts)]
    # The tokens of a long text are scaled down, so that they do not outweigh the other features.
    scales = np.where(counts > _MAX_CATEGORY_TOKENS, _TEXT_SCALE * np.maximum(counts, 1) ** -0.25, _CATEGORY_SCALE)
    return row_counts, slots.astype(np.int64), np.repeat(scales[codes], row_counts)


def is_free_text(value: str) -> bool:
    """Tells whether a string is text to split into words, and not a category."""
    return " " in value


def spells_missing(value: str) -> bool:
    """Tells whether a string is blank, or spells a number that counts as missing."""
    return value.strip().lower() in _MISSING_SPELLINGS or abs(to_float(value)) >= MAX_MAGNITUDE


def _packed_slots(feature: str, values: Sequence[str | None], salt: int) -> list[bytes]:
    """Returns each value's distinct slots, sorted and packed."""
    tokens = [_tokens(value) if value and not spells_missing(value) else [] for value in values]
    vocabulary, codes = factorize(list(chain.from_iterable(tokens)))
    slots = [xxh3_64_intdigest(f"{feature}={token}".encode(), salt) % TOKEN_SLOTS for token in vocabulary]
    # One sort orders and deduplicates the slots of all values: a key is the value's index * TOKEN_SLOTS + the slot.
    first_keys = np.arange(len(tokens) + 1) * TOKEN_SLOTS
    keys = np.sort(np.repeat(first_keys[:-1], list(map(len, tokens))) + np.array(slots, np.int64)[codes])
    keys = keys[run_starts(keys)]
    packed = keys.astype(np.uint16).tobytes()  # The low 16 bits are the slot.
    byte_offsets = 2 * keys.searchsorted(first_keys)
    return [packed[start:stop] for start, stop in pairwise(byte_offsets.tolist())]


def _tokens(value: str) -> list[str]:
    """Returns a text's words, with digits masked, or a category as one token."""
    words = _WORD.findall(_DIGIT.sub("0", value[:_MAX_TEXT_LENGTH].lower()))
    if is_free_text(value):
        return words
    if value.isascii() and len(words) < 4:
        return [value.lower()]
    return [value.lower(), *words]  # It may be a URL, or text in a script without spaces.
