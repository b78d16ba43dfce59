"""A join's index in Redis: an append-only log of index entries, in pages.

Redis never searches it. Each worker that matches a shard keeps a copy in memory, and searches that. A page starts with
its number and a hash of the page before it, so a worker can tell when Redis has lost writes that its copy has.
"""

import struct
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from streamsample.core.times import MINUTE
from streamsample.core.watermarks import NEVER
from streamsample.joining.index import Entries, Index, concatenated
from streamsample.store.shards import Commit, Shard

PAGE_BYTES = 8176  # with what Redis adds, this fills an allocation
PAGES_PER_READ = 256
_PAGE_HEADER = struct.Struct("<QQ")  # the page's number, and the hash of the page before


class StoredIndex:
    """The index of one shard, and this worker's copy of it."""

    def __init__(self, shard: Shard, pages_key: str, expiries_key: str) -> None:
        self._client = shard.client
        self._pages_key = pages_key
        self._expiries_key = expiries_key
        self.drop_copy()

    @property
    def copied_entries(self) -> int:
        """How many entries this worker has in memory."""
        return len(self._copy)

    def drop_copy(self) -> None:
        """Frees the copy. It is read again from the first page when it is next needed."""
        self._copy = Index()
        self._last_page = b""  # as it was when it was copied; it may have grown since
        self._expired_until = NEVER

    def synced_copy(self, expired_until: int, may_expire: bool) -> Index:
        """Brings the copy up to date, and returns it.

        `expired_until` is the watermark at which the stored index was last expired. The copy is expired to the same
        point if `may_expire`, which says that every block that was due by then has been dropped.
        """
        if expired_until < self._expired_until:  # Redis may have gone back to before the copy dropped some entries
            self.drop_copy()
        while not self.copy_more():
            pass
        if may_expire:
            self._copy.expire(expired_until)
            self._expired_until = expired_until
        return self._copy

    def copy_more(self) -> bool:
        """Copies the next few megabytes at most. Returns whether the copy is now up to date."""
        pages = self._read_pages(_page_number(self._last_page))
        if self._last_page and not (pages and pages[0].startswith(self._last_page)):
            self.drop_copy()  # Redis has lost writes, or the page has expired
            return False
        if pages:
            already_copied = len(_entries_in([self._last_page]))
            self._copy.add(_entries_in(pages)[already_copied:])
            self._last_page = pages[-1]
        return len(pages) < PAGES_PER_READ

    def scan(self) -> Iterator[Entries]:
        """Yields all the stored entries, a part at a time, without keeping a copy."""
        next_number = 0
        while pages := self._read_pages(next_number):
            yield _entries_in(pages)
            next_number = _page_number(pages[-1]) + 1

    def append(self, commit: Commit, entries: Entries) -> None:
        """Adds entries to the log. The commit must fail if anyone else has appended since `synced_copy`."""
        page = self._last_page or _PAGE_HEADER.pack(0, 0)
        first_number = _page_number(page)
        number = first_number
        remaining = memoryview(entries.tobytes())
        scored_pages: list[int | bytes] = []  # these two have ZADD's arguments: a score, a member, and so on
        scored_expiries: list[int] = []
        while len(page) + len(remaining) >= PAGE_BYTES:
            room = PAGE_BYTES - len(page)
            full_page = page + remaining[:room]
            remaining = remaining[room:]
            scored_pages += (number, full_page)
            scored_expiries += (int(_entries_in([full_page])["expiry"].max()), number)
            number += 1
            page = _PAGE_HEADER.pack(number, xxh3_64_intdigest(full_page))
        scored_pages += (number, page + remaining)
        commit.call("ZREMRANGEBYSCORE", self._pages_key, first_number, first_number)  # its longer version replaces it
        commit.call("ZADD", self._pages_key, *scored_pages)
        commit.call("ZADD", self._expiries_key, *scored_expiries)

    def expire(self, commit: Commit, watermark: int) -> None:
        """Deletes the full pages whose entries have all expired."""
        commit.step("expire_pages", [self._pages_key, self._expiries_key], [watermark // MINUTE])

    def _read_pages(self, first_number: int) -> list[bytes]:
        return list(self._client.zrangebyscore(self._pages_key, first_number, "+inf", 0, PAGES_PER_READ))


def _page_number(page: bytes) -> int:
    """Returns the number in a page's header, or 0 for empty bytes."""
    return int.from_bytes(page[:8], "little")


def _entries_in(pages: list[bytes]) -> Entries:
    return concatenated(page[_PAGE_HEADER.size :] for page in pages)
