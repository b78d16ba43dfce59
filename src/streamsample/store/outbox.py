"""Rows wait here, committed with the state that made them, until the output has them."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from msgspec import Struct

from streamsample.core.rows import Channel, lines
from streamsample.errors import StaleCommitError
from streamsample.store.shards import Commit, Shard

_ENTRIES_PER_STEP = 200


def outbox_key(shard: Shard) -> str:
    return shard.key("outbox")


def send(commit: Commit, channel: Channel, rows: Sequence[Struct]) -> None:
    if rows:
        commit.call("XADD", outbox_key(commit.shard), "*", channel, lines(rows))


def backlog(shard: Shard) -> int:
    return int(shard.client.xlen(outbox_key(shard)))


def drain(shard: Shard, write: Callable[[Channel, bytes], None]) -> bool:
    """Write what is waiting, at least once. Returns whether more is waiting than one step takes."""
    waiting = backlog(shard)
    if waiting and (leased := shard.lease(shard.key("outbox", "lease"))):
        entries = shard.client.xrange(outbox_key(shard), count=_ENTRIES_PER_STEP)
        by_channel = defaultdict(list)
        for _, fields in entries:
            for channel, body in fields.items():
                by_channel[cast(Channel, channel.decode())].append(body)
        for channel, bodies in by_channel.items():
            write(channel, b"".join(bodies))
        # Written rows may go even if the lease has run out meanwhile.
        if entries:
            shard.client.xdel(outbox_key(shard), *(entry_id for entry_id, _ in entries))
        with suppress(StaleCommitError):
            leased[0].apply()
    return waiting > _ENTRIES_PER_STEP


def drain_all(shard: Shard, write: Callable[[Channel, bytes], None]) -> None:
    """Returns once everything that was waiting at the call has been written, by whichever process."""
    for last, _ in shard.client.xrevrange(outbox_key(shard), count=1):
        while shard.client.xrange(outbox_key(shard), max=last, count=1):
            if not drain(shard, write):
                time.sleep(0.002)
