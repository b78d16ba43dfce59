"""A pipeline's place in Redis: its shards, their key names, and the one way that they change."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any

from redis.exceptions import NoScriptError
from xxhash import xxh3_64_intdigest

from streamsample.core.times import Clock
from streamsample.core.values import pages
from streamsample.errors import StaleCommitError

Arg = bytes | str | int | float
Command = tuple[Arg, ...]  # its name, its key, its arguments
TAKEN = "taken"  # counted beside a stage's outcomes, which must add up to it
_LUA_FILES = ("steps", "reservoir", "join", "queue", "claims", "charts", "lease", "commit")
_CALL_ARGS = 1000  # Lua's unpack has a limit
_LEASE_MS = 5000


class Store:
    def __init__(self, client: Any, name: str, shards: int, clock: Clock) -> None:
        self.clock = clock
        self.client, self.name = client, name
        lua = files(__package__) / "lua"
        body = "\n".join((lua / f"{part}.lua").read_text() for part in _LUA_FILES)
        sources = {True: f"#!lua\n{body}", False: f"#!lua flags=allow-oom\n{body}"}
        self._scripts = {adds: (sha1(source.encode()).hexdigest(), source) for adds, source in sources.items()}
        self.shards = [Shard(self, f"streamsample:{{{name}/{number}}}") for number in range(shards)]
        self.home = self.shards[0]  # for what is small and not spread: the books and the queues
        self._on_invalidation: list[Callable[[], None]] = []

    def script(self, keys: Sequence[str], args: Sequence[Arg], needs_room: bool = False) -> Any:
        """When Redis is full, it refuses only what `needs_room`, so that the work that frees memory goes on."""
        digest, source = self._scripts[needs_room]
        try:
            return self.client.evalsha(digest, len(keys), *keys, *args)
        except NoScriptError:
            return self.client.eval(source, len(keys), *keys, *args)

    def on_invalidation(self, *forget: Callable[[], None]) -> None:
        """For whatever caches stored state, which goes back in time if Redis loses its latest writes."""
        self._on_invalidation += forget

    def invalidate_caches(self) -> None:
        for forget in self._on_invalidation:
            forget()

    def generation(self, owner: str) -> int:
        """0 until the sample or task is first reset."""
        return int(self.client.hget(self.home.key("generations"), owner) or 0)

    def home_of(self, owner: str) -> "Shard":
        return self.shards[xxh3_64_intdigest(owner.encode()) % len(self.shards)]

    def counts(self, owner: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for shard in self.shards:
            total.update({k.decode(): int(n) for k, n in self.client.hgetall(shard.key(owner, "counts")).items()})
        del total[TAKEN]
        return total


class Shard:
    """Its keys share a hash tag, so that one script may touch them all on Redis Cluster too."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.client, self._prefix = store, store.client, prefix

    def key(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

    def is_initialised(self) -> bool:
        """False before the first run, and after Redis has been wiped."""
        return bool(self.client.exists(self.key("founded")))

    def set_field(self, key: str, field: str, value: Arg) -> None:
        self.run("call", [key], ["HSET", 2, field, value])

    def found(self) -> None:
        self.run("call", [self.key("founded")], ["SET", 1, 1])

    def run(self, step: str, keys: Sequence[str], args: Iterable[Arg]) -> Any:
        return self.store.script(keys, [0, step, *args])[0]

    def read(self, *commands: Command) -> list[Any]:
        """The raw replies to several commands, as of one instant."""
        return self._read([], [], commands)

    def lease(self, key: str, *commands: Command) -> "tuple[Commit, list[Any]] | None":
        """None if another holds it. Otherwise the replies, and a commit that ends the lease. That commit holds only
        if nobody has taken over, and Redis has lost nothing that the replies showed."""
        token = secrets.token_hex(8)
        granted, *replies = self._read([key], ["lease", token, _LEASE_MS], commands)
        if not granted:
            return None
        commit = Commit(self)
        commit.expect(key, "holder", token)
        commit.call("HDEL", key, "holder", "held_until")
        return commit, replies

    def _read(self, keys: list[str], args: list[Arg], commands: Sequence[Command]) -> list[Any]:
        for name, key, *rest in commands:
            keys.append(str(key))
            args += ("call", name, len(rest), *rest)
        return list(self.store.script(keys, [0, *args]))


class Commit:
    """Changes to one shard, made all at once by lua/commit.lua, or not at all."""

    def __init__(self, shard: Shard, needs_room: bool = False) -> None:
        self.shard, self._needs_room = shard, needs_room
        self.work = 0  # roughly, microseconds of Redis's time
        self._guards: list[tuple[str, str, Arg]] = []
        self._keys: list[str] = []
        self._args: list[Arg] = []
        self._callbacks: list[Callable[[Any], None] | None] = []
        self._afterwards: list[Callable[[], None]] = []

    def expect(self, key: str, field: str, value: Arg | None) -> None:
        self._guards.append((key, field, "" if value is None else value))

    def step(
        self,
        name: str,
        keys: Sequence[str],
        args: Iterable[Arg],
        work: int = 0,
        then: Callable[[Any], None] | None = None,
    ) -> None:
        self._keys += keys
        self._args += (name, *args)
        self._callbacks.append(then)
        self.work += work

    def afterwards(self, action: Callable[[], None]) -> None:
        self._afterwards.append(action)

    def call(self, command: str, key: str, *args: Arg) -> None:
        """Long argument lists go in several calls, so they must be single values or pairs."""
        for part in pages(args, _CALL_ARGS):
            self.step("call", [key], (command, len(part), *part), len(part))

    def put(self, key: str, fields: Mapping[Any, Arg]) -> None:
        self.call("HSET", key, *chain.from_iterable(fields.items()))

    def count(self, owner: str, counts: Mapping[str, int]) -> None:
        for outcome, number in counts.items():
            if number:
                self.call("HINCRBY", self.shard.key(owner, "counts"), outcome, number)

    def apply(self) -> None:
        guards = self._guards
        keys = [*(key for key, _, _ in guards), *self._keys]
        args = [len(guards), *chain.from_iterable(guard[1:] for guard in guards), *self._args]
        results = self.shard.store.script(keys, args, self._needs_room)
        if results is None:
            self.shard.store.invalidate_caches()
            raise StaleCommitError("another worker got there first, or Redis lost its latest writes")
        for callback, result in zip(self._callbacks, results, strict=True):
            if callback:
                callback(result)
        for action in self._afterwards:
            action()


def pairs(reply: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """A hash, or a sorted set with its scores, from a raw reply."""
    return zip(reply[::2], reply[1::2], strict=True)
