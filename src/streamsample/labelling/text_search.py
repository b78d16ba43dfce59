"""Searches text for a labelling function's keywords or regular expression."""

import time
from collections.abc import Callable, Sequence

import regex

# Scripts that put no spaces between words, and Korean, which joins particles to them. The last four are kana marks.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u30fc\uff70\uff9e\uff9f]"
)
_EMOJI_MARKS = r"[\ufe0e\ufe0f\u200d\u20e3]"
_WORD_CHARACTER = rf"[\w--{_UNSPACED}--{_EMOJI_MARKS}]"

_RESERVE_S = 2.0
_ALLOWANCE_S = 0.0005
_ALLOWANCE_PER_CHARACTER_S = 0.000001


def keyword_search(keywords: Sequence[str]) -> Callable[[str], object]:
    """A search for whole words in any letter case. In a script without spaces, a word may start or end anywhere.

    >>> search = keyword_search(["退款", "phone"])
    >>> [bool(search(text)) for text in ("请尽快退款给我", "我的Phone坏了", "headphones")]
    [True, True, False]
    """
    start = rf"(?:(?<!{_WORD_CHARACTER})|(?={_UNSPACED}))"
    end = rf"(?:(?!{_WORD_CHARACTER})|(?<={_UNSPACED}))"
    words = "|".join(map(regex.escape, keywords))
    return regex.compile(f"(?V1)(?={_any_case(words)}){start}{_any_case(words)}{end}").search


def _any_case(pattern: str) -> str:
    return f"(?i-f:{pattern})"


class TimedSearch:
    """A search for a regular expression, which raises TimeoutError rather than backtrack without end.

    CPU time is rationed by a token bucket. Each text adds an allowance for its length, and may spend that and half of
    the reserve. So a rare slow text gets a second, while a stream of them costs only their allowances, and the
    ordinary texts among them are still searched. Unless `is_live`, only searches that time out drain the reserve.
    """

    def __init__(self, pattern: str, is_live: bool) -> None:
        self._search = regex.compile(pattern).search
        self._is_live = is_live
        self._reserve_s = _RESERVE_S

    def __call__(self, text: str) -> bool:
        allowance_s = _ALLOWANCE_S + _ALLOWANCE_PER_CHARACTER_S * len(text)
        start = time.thread_time()
        try:
            found = self._search(text, timeout=allowance_s + self._reserve_s / 2, concurrent=False)
        except TimeoutError:
            self._reserve_s /= 2
            raise TimeoutError("its regex backtracks too much; avoid nested or overlapping repeats") from None
        if self._is_live:
            spent_s = time.thread_time() - start
            self._reserve_s = min(_RESERVE_S, max(0, self._reserve_s + allowance_s - spent_s))
        return found is not None
