"""A pipeline's place in Redis: its shards, their key names, and the one way that they change."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from itertools import chain
from typing import Any

import redis
from xxhash import xxh3_64_intdigest

from streamsample.config.pipeline import Config
from streamsample.errors import ServerError, StaleCommitError
from streamsample.store.private import private_server

Arg = bytes | str | int | float
_LUA_FILES = ("steps", "reservoir", "join", "queue", "lease", "commit")
_CALL_ARGS = 1000  # Lua's unpack has a limit
_LEASE_MS = 5000


class Store:
    def __init__(self, client: Any, name: str, shards: int) -> None:
        self.client = client
        lua = files(__package__) / "lua"
        self.script = client.register_script("\n".join((lua / f"{part}.lua").read_text() for part in _LUA_FILES))
        self.shards = [Shard(self, f"streamsample:{{{name}/{number}}}") for number in range(shards)]
        self.home = self.shards[0]  # for what is small and not spread: the books and the queues
        self._on_stale: list[Callable[[], None]] = []

    def on_stale(self, *forget: Callable[[], None]) -> None:
        """For whatever caches stored state, which goes back in time if Redis loses its latest writes."""
        self._on_stale += forget

    def went_stale(self) -> None:
        for forget in self._on_stale:
            forget()

    def home_of(self, owner: str) -> "Shard":
        return self.shards[xxh3_64_intdigest(owner.encode()) % len(self.shards)]

    def counts(self, owner: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for shard in self.shards:
            total.update({k.decode(): int(n) for k, n in self.client.hgetall(shard.key(owner, "counts")).items()})
        return total


class Shard:
    """Its keys share a hash tag, so that one script may touch them all on Redis Cluster too."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.client, self._prefix = store, store.client, prefix

    def key(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

    def run(self, step: str, keys: Sequence[str], args: Iterable[Arg]) -> Any:
        return self.store.script(keys, [0, step, *args])[0]

    def lease(self, key: str) -> "Commit | None":
        """A commit that holds only if nobody has taken over since, and ends the lease; None if one is held."""
        token = secrets.token_hex(8)
        if not self.run("lease", [key], [token, _LEASE_MS]):
            return None
        commit = Commit(self)
        commit.expect(key, "holder", token)
        commit.call("HDEL", key, "holder", "held_until")
        return commit


class Commit:
    """Changes to one shard, made all at once by lua/commit.lua, or not at all."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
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
        for start in range(0, len(args), _CALL_ARGS):
            part = args[start : start + _CALL_ARGS]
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
        results = self.shard.store.script(keys, args)
        if results is None:
            raise StaleCommitError("another worker got there first, or Redis lost its latest writes")
        for callback, result in zip(self._callbacks, results, strict=True):
            if callback:
                callback(result)
        for action in self._afterwards:
            action()


@contextmanager
def connect(config: Config) -> Iterator[Store]:
    with ExitStack() as stack:
        if config.redis.url:
            client = redis.Redis.from_url(config.redis.url.get_secret_value(), protocol=2, socket_timeout=30)
        else:
            socket = stack.enter_context(private_server(config.state_folder / "redis"))
            client = redis.Redis(unix_socket_path=socket, protocol=2, socket_timeout=None)
        stack.enter_context(client)
        try:
            yield Store(client, config.name, config.redis.shards)
        except redis.RedisError as error:
            raise ServerError(f"Redis: {error}") from error
