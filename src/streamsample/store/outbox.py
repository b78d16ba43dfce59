"""The transactional outbox: output rows are committed with the state that made them, and wait here to be written.

Rows are deleted only after the output has them. So none is lost, but a crash between the two writes some twice.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from msgspec import Struct

from streamsample.core.rows import Channel, encode_rows
from streamsample.errors import StaleCommitError
from streamsample.store.shards import Commit, Shard

_ENTRIES_PER_DRAIN = 200
_POLL_S = 0.002


def outbox_key(shard: Shard) -> str:
    """Returns the key of a shard's outbox: a stream in which each entry has some rows of one channel."""
    return shard.key("outbox")


def send(commit: Commit, channel: Channel, rows: Sequence[Struct]) -> None:
    """Adds rows to the outbox, as part of the commit."""
    if rows:
        commit.call("XADD", outbox_key(commit.shard), "*", channel, encode_rows(rows))


def backlog(shard: Shard) -> int:
    """Returns how many entries are waiting."""
    return int(shard.client.xlen(outbox_key(shard)))


def drain(shard: Shard, write: Callable[[Channel, bytes], None]) -> bool:
    """Writes the oldest entries, unless another process is at it. Returns whether more wait than one call takes."""
    waiting = backlog(shard)
    if not waiting:
        return False
    if lease := shard.lease(shard.key("outbox", "lease")):
        lease_release, _ = lease
        _write_oldest(shard, write)
        with suppress(StaleCommitError):
            lease_release.apply()
    return waiting > _ENTRIES_PER_DRAIN


def _write_oldest(shard: Shard, write: Callable[[Channel, bytes], None]) -> None:
    entries = shard.client.xrange(outbox_key(shard), count=_ENTRIES_PER_DRAIN)
    lines_by_channel = defaultdict(list)
    for _, fields in entries:
        for channel, row_lines in fields.items():
            lines_by_channel[cast(Channel, channel.decode())].append(row_lines)
    for channel, parts in lines_by_channel.items():
        write(channel, b"".join(parts))
    if entries:  # they have been written, so they may go even if the lease has run out meanwhile
        shard.client.xdel(outbox_key(shard), *(entry_id for entry_id, _ in entries))


def drain_all(shard: Shard, write: Callable[[Channel, bytes], None]) -> None:
    """Drains until all that was waiting at the call has been written, by this process or by another."""
    newest_entries = shard.client.xrevrange(outbox_key(shard), count=1)
    if not newest_entries:
        return
    newest_id, _ = newest_entries[0]
    while shard.client.xrange(outbox_key(shard), max=newest_id, count=1):
        if not drain(shard, write):
            time.sleep(_POLL_S)
