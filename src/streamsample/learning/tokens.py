"""Categories and texts as hashed tokens."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.core.values import Floats, Ints, coded, number, pages, ranges, run_starts

TOKEN_SLOTS = 2**16
LARGEST = 1e30  # anything larger is a sentinel or a bug, and counts as missing
_CATEGORY, _TEXT = 0.7, 2.5  # the size of a token, which is how far the model may lean on it
_CATEGORY_WORDS = 2
_MAX_TEXT = 10_000
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[!?$£€%@]")
_DIGIT = re.compile(r"\d")
_PAGE = 500

Slots = dict[str | None, bytes]  # each value's, in order, at two bytes each
Known = defaultdict[str, Slots]  # by feature, for values that will be met again


def tokens_of(
    name: str, distinct: Sequence[str | None], codes: Ints, salt: int, known: Slots
) -> tuple[Ints, Ints, Floats]:
    """How many tokens each row has; then their slots and their sizes, end to end."""
    for page in pages([value for value in distinct if value not in known], _PAGE):
        known.update(zip(page, _slots(name, page, salt), strict=True))
    packed = list(map(known.__getitem__, distinct))
    own = np.fromiter(map(len, packed), np.int64, len(packed)) // 2
    slots = np.frombuffer(b"".join(packed), np.uint16)[ranges(own.cumsum()[codes], own[codes])]
    # Long texts are damped, so that they do not drown the other features.
    sizes = np.where(own > _CATEGORY_WORDS, _TEXT * np.maximum(own, 1) ** -0.25, _CATEGORY)
    return own[codes], slots.astype(np.int64), np.repeat(sizes[codes], own[codes])


def _slots(name: str, values: Sequence[str | None], salt: int) -> list[bytes]:
    words = [_words(value) if value and not reads_as_missing(value) else [] for value in values]
    vocabulary, places = coded(list(chain.from_iterable(words)))
    hashes = [xxh3_64_intdigest(f"{name}={word}".encode(), salt) % TOKEN_SLOTS for word in vocabulary]
    starts = np.arange(len(words) + 1) * TOKEN_SLOTS
    pairs = np.sort(np.repeat(starts[:-1], list(map(len, words))) + np.array(hashes, np.int64)[places])
    pairs = pairs[run_starts(pairs)]
    packed = pairs.astype(np.uint16).tobytes()
    return [packed[start:stop] for start, stop in pairwise((2 * pairs.searchsorted(starts)).tolist())]


def reads_as_missing(value: str) -> bool:
    return value.strip().lower() in ("", "nan", "inf", "-inf", "infinity", "-infinity") or abs(number(value)) >= LARGEST


def _words(value: str) -> list[str]:
    """A text's words, with digits masked; a value without spaces is also a category as it stands."""
    words = _WORD.findall(_DIGIT.sub("0", value[:_MAX_TEXT].lower()))
    if " " in value:
        return words
    return [value.lower()] if value.isascii() and len(words) < 4 else [value.lower(), *words]
