"""A join's index in Redis: a log of listings, in pages. Whoever settles keeps a copy of it, and searches that.

A page starts with its number and a hash of the page before, so that a copy can tell when Redis has lost writes.
"""

import struct
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from streamsample.core.times import MINUTE
from streamsample.core.watermarks import NEVER
from streamsample.joining.index import Index, Listings, joined
from streamsample.store.shards import Commit, Shard

_HEAD = struct.Struct("<QQ")
PAGE_BYTES = 8176  # with what Redis adds, this fills an allocation
_PAGES_PER_READ = 256


class StoredIndex:
    def __init__(self, shard: Shard, pages_key: str, expiries_key: str) -> None:
        self._client, self._pages, self._expiries = shard.client, pages_key, expiries_key
        self.forget()

    def forget(self) -> None:
        self._copy, self._last_page, self._expired = Index(), b"", NEVER

    def current(self, expired: int, is_tidy: bool) -> Index:
        """The copy, brought up to date. If `is_tidy`, every block that was due by `expired` has been retired."""
        if expired < self._expired:  # Redis may have gone back, to before some listings were let go
            self.forget()
        while not self.follow():
            pass
        if is_tidy:
            self._copy.expire(expired)
            self._expired = expired
        return self._copy

    def follow(self) -> bool:
        """Copies a few megabytes at most. Returns whether that was all."""
        known = self._last_page
        pages = self._read(_number(known))
        if known and not (pages and pages[0].startswith(known)):
            self.forget()
            return False
        if pages:
            self._copy.add(_listings(pages)[len(_listings([known])) :])
            self._last_page = pages[-1]
        return len(pages) < _PAGES_PER_READ

    def scan(self) -> Iterator[Listings]:
        """All listings, a part at a time."""
        start = 0
        while pages := self._read(start):
            yield _listings(pages)
            start = _number(pages[-1]) + 1

    def append(self, commit: Commit, new: Listings) -> None:
        """In a commit that holds only if nobody else has appended since `current`."""
        page, left = self._last_page or _HEAD.pack(0, 0), memoryview(new.tobytes())
        number = first = _number(page)
        pages: list[int | bytes] = []
        expiries: list[int] = []
        while (room := PAGE_BYTES - len(page)) <= len(left):
            page, left = page + left[:room], left[room:]
            pages += number, page
            expiries += int(_listings([page])["until"].max()), number
            page = _HEAD.pack(number := number + 1, xxh3_64_intdigest(page))
        commit.call("ZREMRANGEBYSCORE", self._pages, first, first)
        commit.call("ZADD", self._pages, *pages, number, page + left)
        commit.call("ZADD", self._expiries, *expiries)

    def expire(self, commit: Commit, clock: int) -> None:
        commit.step("expire_pages", [self._pages, self._expiries], [clock // MINUTE])

    def _read(self, start: int) -> list[bytes]:
        return list(self._client.zrangebyscore(self._pages, start, "+inf", 0, _PAGES_PER_READ))


def _number(page: bytes) -> int:
    return int.from_bytes(page[:8], "little")


def _listings(pages: list[bytes]) -> Listings:
    return joined(page[_HEAD.size :] for page in pages)
