"""Refuses a config that would make the stored state wrong."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from streamsample.config.pipeline import Config
from streamsample.core.times import span
from streamsample.core.values import shown
from streamsample.errors import ConfigError
from streamsample.store.shards import Commit, Store

FORMAT = 2
_READING = ("topic", "id", "time", "where", "explode")
_JOIN = ("on", "window", "late", "grace", "early", "default", "combine", "hold", "hold_by")
_SAMPLE = ("size", "rate", "of", "where", "by", "max_strata", "weight", "half_life", "every")
_DURATIONS = ("window", "late", "grace", "early", "half_life", "every")


class Fingerprint(NamedTuple):
    """The settings that some state was made under. They bind once `owner` has taken in a record."""

    owner: str
    settings: dict[str, Any]
    way_forward: str


def _terms(config: Config) -> Iterator[Fingerprint]:
    def pick(section: BaseModel, prefix: str, keys: tuple[str, ...]) -> dict[str, Any]:
        return {f"{prefix}.{key}": getattr(section, key) for key in keys}

    whole = {"seed": config.seed, "redis.shards": config.redis.shards, "output": config.output.place()}
    yield Fingerprint(
        "events", whole | pick(config.events, "events", _READING), "start afresh with another name and a new output"
    )
    for name, sample in config.samples.items():
        yield Fingerprint(
            f"sample:{name}", pick(sample, f"samples.{name}", _SAMPLE), f"run `streamsample reset sample {name}`"
        )
    for name, task in config.tasks.items():
        key, reset = f"tasks.{name}", f"run `streamsample reset task {name}`"
        own = pick(task, key, ("classes", "where"))
        if task.queue:
            yield Fingerprint(f"queue:{name}", own, reset)
        if feedback := task.feedback:
            yield Fingerprint(f"held-events:{name}", own | pick(feedback, f"{key}.feedback", _JOIN), reset)
            labels = pick(feedback, f"{key}.feedback", (*_READING, *_JOIN, "label"))
            labels[f"{key}.positive"] = None if feedback.label else task.positive
            yield Fingerprint(f"held-labels:{name}", whole | own | labels, reset)


def _encoded(terms: Fingerprint) -> bytes:
    return msgspec.json.encode(terms.settings, order="sorted")


def check(config: Config, store: Store, with_parts: bool = True) -> None:
    """Without `with_parts`, only what concerns the whole pipeline: its format, events, shards and output."""
    stored = store.client.hgetall(store.home.key("terms"))
    if (found := int(stored.get(b"format", FORMAT))) != FORMAT:
        raise ConfigError(f'the state of "{config.name}" has format {found}, and this version reads {FORMAT}')
    if with_parts and (unfinished := stored.get(b"resetting")):
        raise ConfigError(f"a reset was cut short; run `streamsample reset {unfinished.decode()}` again")
    for terms in islice(_terms(config), None if with_parts else 1):
        old = msgspec.json.decode(stored.get(terms.owner.encode(), b"{}"))
        new = msgspec.json.decode(_encoded(terms))
        changed = [key for key in new if old.get(key, new[key]) != new[key] and not _only_adds_classes(key, old, new)]
        if changed and store.counts(terms.owner).keys() - {"dead"}:
            key = changed[0]
            raise ConfigError(
                f"{key} = {_spelled(key, new[key])} does not fit the stored state, which was made with "
                f"{_spelled(key, old[key])}. Change it back, or {terms.way_forward}"
            )


def record(config: Config, store: Store) -> int:
    """Stores the config's fingerprint. Returns the new value of `recorded_at`."""
    current = {terms.owner: _encoded(terms) for terms in _terms(config)}
    moment = max(store.clock(), recorded_at(store) + 1)
    commit = Commit(store.home)
    commit.put(store.home.key("terms"), {"format": FORMAT, **current})
    commit.call("ZADD", store.home.key("recorded"), "GT", moment, "terms")
    commit.apply()
    return moment


def recorded_at(store: Store) -> int:
    """When a fingerprint was last stored. It goes down only if Redis loses writes."""
    return int(store.client.zscore(store.home.key("recorded"), "terms") or 0)


def _only_adds_classes(key: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    return bool(key.endswith(".classes") and old[key] and new[key] and new[key][: len(old[key])] == old[key])


def _spelled(key: str, value: Any) -> str:
    if value is None:
        return "(unset)"
    return shown(span(value) if key.rpartition(".")[2] in _DURATIONS else value)
