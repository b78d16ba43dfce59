"""A pipeline's shards in Redis, and `Commit`, which changes a shard atomically.

All the Lua in `lua/` is loaded as one script. A call to it is a list of guards and a list of named steps.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError
from xxhash import xxh3_64_intdigest

from streamsample.core.times import Clock
from streamsample.core.values import pages
from streamsample.errors import StaleCommitError

Arg = bytes | str | int | float
Command = tuple[Arg, ...]  # a Redis command's name, its key, and its arguments

TAKEN = "taken"  # the count of all records that a stage has taken in; its other counts must add up to this
LEASE_MS = 5000

# In this order, since each file uses what the earlier ones define.
_LUA_FILES = ("steps", "reservoir", "join", "queue", "claims", "charts", "lease", "commit")
_MAX_ARGS_PER_CALL = 1000  # Lua's `unpack` has a limit
_NO_GUARDS = 0  # the script's first argument is the number of guards
_INITIALISED_KEY = "founded"  # the stored name of the key that marks a shard as initialised


class _Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = sha1(source.encode()).hexdigest()


class Store:
    """One pipeline's state in Redis.

    Several methods take an `owner`: the name under which a stage, sample or task keeps its keys. See `stages.py`.
    """

    def __init__(self, client: Any, name: str, shards: int, clock: Clock) -> None:
        self.client = client
        self.name = name
        self.clock = clock
        self.shards = [Shard(self, f"streamsample:{{{name}/{number}}}") for number in range(shards)]
        self.home = self.shards[0]  # has what is too small to spread, such as the record counts and the queues
        lua_folder = files(__package__) / "lua"
        lua = "\n".join((lua_folder / f"{part}.lua").read_text() for part in _LUA_FILES)
        self._script_needing_room = _Script(f"#!lua\n{lua}")
        self._script_allowed_when_full = _Script(f"#!lua flags=allow-oom\n{lua}")
        self._cache_invalidators: list[Callable[[], None]] = []

    def script(self, keys: Sequence[str], args: Sequence[Arg], needs_room: bool = False) -> Any:
        """Runs the Lua script, and returns its reply. `lua/commit.lua` describes the keys and arguments.

        A full Redis refuses only the calls that say `needs_room`, so the work that frees memory goes on.
        """
        script = self._script_needing_room if needs_room else self._script_allowed_when_full
        try:
            return self.client.evalsha(script.digest, len(keys), *keys, *args)
        except NoScriptError:
            return self.client.eval(script.source, len(keys), *keys, *args)

    def on_invalidation(self, *clear_cache: Callable[[], None]) -> None:
        """Registers functions that empty a cache of stored state. Such a cache is wrong once Redis loses writes."""
        self._cache_invalidators += clear_cache

    def invalidate_caches(self) -> None:
        """Empties every registered cache."""
        for clear_cache in self._cache_invalidators:
            clear_cache()

    def is_initialised(self) -> bool:
        """Tells whether every shard has been initialised, and not wiped since."""
        return all(shard.is_initialised() for shard in self.shards)

    def generation(self, owner: str) -> int:
        """Returns the generation of a sample or task, which is 0 until it is first reset."""
        return int(self.client.hget(self.home.key("generations"), owner) or 0)

    def home_of(self, owner: str) -> "Shard":
        """Returns the shard for something that lives whole in one, chosen by a hash of its name."""
        return self.shards[xxh3_64_intdigest(owner.encode()) % len(self.shards)]

    def counts(self, owner: str) -> Counter[str]:
        """Returns a stage's record counts by outcome, summed over the shards."""
        totals: Counter[str] = Counter()
        for shard in self.shards:
            for outcome, count in self.client.hgetall(shard.key(owner, "counts")).items():
                totals[outcome.decode()] += int(count)
        del totals[TAKEN]
        return totals


class Shard:
    """A group of keys that share a hash tag, so that one script may touch them all on Redis Cluster too."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store = store
        self.client = store.client
        self._prefix = prefix

    def key(self, *parts: str) -> str:
        """Returns the full name of one of this shard's keys."""
        return ":".join((self._prefix, *parts))

    def is_initialised(self) -> bool:
        """Returns False before the first run, and after Redis has been wiped."""
        return bool(self.client.exists(self.key(_INITIALISED_KEY)))

    def mark_initialised(self) -> None:
        """Marks the shard as initialised."""
        self.run("call", [self.key(_INITIALISED_KEY)], ["SET", 1, 1])

    def set_field(self, key: str, field: str, value: Arg) -> None:
        """Sets one field of a hash. Unlike a plain HSET, this works when Redis is full."""
        self.run("call", [key], ["HSET", 2, field, value])

    def run(self, step: str, keys: Sequence[str], args: Iterable[Arg]) -> Any:
        """Runs one Lua step at once, with no guard, and returns its result."""
        return self.store.script(keys, [_NO_GUARDS, step, *args])[0]

    def read(self, *commands: Command) -> list[Any]:
        """Runs several commands atomically, and returns their raw replies. A nil reply comes back as 0."""
        keys, args = _as_steps(commands)
        return list(self.store.script(keys, [_NO_GUARDS, *args]))

    def lease(self, key: str, *commands: Command) -> "tuple[Commit, list[Any]] | None":
        """Takes the lease that is kept in the hash `key`, and runs the commands in the same atomic call.

        Returns None if another process holds the lease. Otherwise returns a commit that ends the lease, and the
        commands' replies. That commit is applied only if nobody has taken the lease over, and Redis has lost nothing
        that the replies showed.
        """
        token = secrets.token_hex(8)
        keys, args = _as_steps(commands)
        is_granted, *replies = self.store.script([key, *keys], [_NO_GUARDS, "lease", token, LEASE_MS, *args])
        if not is_granted:
            return None
        commit = Commit(self)
        commit.expect(key, "holder", token)
        commit.call("HDEL", key, "holder", "held_until")
        return commit, replies


def _as_steps(commands: Sequence[Command]) -> tuple[list[str], list[Arg]]:
    """Returns the script's keys and arguments for running each command as a `call` step."""
    keys: list[str] = []
    args: list[Arg] = []
    for name, key, *command_args in commands:
        keys.append(str(key))
        args += ("call", name, len(command_args), *command_args)
    return keys, args


class _Guard(NamedTuple):
    key: str
    field: str
    expected: Arg


class Commit:
    """Changes to one shard, which are made all at once if every guard holds, and otherwise not at all.

    Nothing is sent to Redis until `apply`. A full Redis refuses the commit only if it says `needs_room`.
    """

    def __init__(self, shard: Shard, needs_room: bool = False) -> None:
        self.shard = shard
        self.work = 0  # an estimate of the microseconds for which the commit will keep Redis busy
        self._needs_room = needs_room
        self._guards: list[_Guard] = []
        self._step_keys: list[str] = []
        self._step_args: list[Arg] = []
        self._result_handlers: list[Callable[[Any], None] | None] = []  # one per step
        self._success_actions: list[Callable[[], None]] = []

    def expect(self, key: str, field: str, value: Arg | None) -> None:
        """Adds a guard: this field of the hash `key` must have this value. None means that it must not be set."""
        self._guards.append(_Guard(key, field, "" if value is None else value))

    def step(
        self,
        name: str,
        keys: Sequence[str],
        args: Iterable[Arg],
        work: int = 0,
        on_result: Callable[[Any], None] | None = None,
    ) -> None:
        """Adds the Lua step `steps.<name>`. `on_result` gets its result, once the commit has been applied."""
        self._step_keys += keys
        self._step_args += (name, *args)
        self._result_handlers.append(on_result)
        self.work += work

    def afterwards(self, action: Callable[[], None]) -> None:
        """Has `action` called once the commit has been applied, and not if it fails."""
        self._success_actions.append(action)

    def call(self, command: str, key: str, *args: Arg) -> None:
        """Adds a plain Redis command, or nothing if there are no arguments.

        A long list of arguments is split over several calls, so it must consist of single values or of pairs.
        """
        for page in pages(args, _MAX_ARGS_PER_CALL):
            self.step("call", [key], (command, len(page), *page), work=len(page))

    def put(self, key: str, fields: Mapping[Any, Arg]) -> None:
        """Sets fields of a hash."""
        self.call("HSET", key, *chain.from_iterable(fields.items()))

    def count(self, owner: str, counts: Mapping[str, int]) -> None:
        """Adds to a stage's record counts."""
        for outcome, increment in counts.items():
            if increment:
                self.call("HINCRBY", self.shard.key(owner, "counts"), outcome, increment)

    def apply(self) -> None:
        """Sends the commit to Redis. Raises StaleCommitError, with nothing changed, if a guard does not hold."""
        keys = [guard.key for guard in self._guards] + self._step_keys
        args: list[Arg] = [len(self._guards)]
        for guard in self._guards:
            args += (guard.field, guard.expected)
        args += self._step_args
        results = self.shard.store.script(keys, args, self._needs_room)
        if results is None:
            self.shard.store.invalidate_caches()
            raise StaleCommitError("another worker got there first, or Redis lost its latest writes")
        for on_result, result in zip(self._result_handlers, results, strict=True):
            if on_result:
                on_result(result)
        for action in self._success_actions:
            action()


def pairs(reply: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Returns the pairs in a raw reply: a hash's fields and values, or a sorted set's members and scores."""
    return zip(reply[::2], reply[1::2], strict=True)
