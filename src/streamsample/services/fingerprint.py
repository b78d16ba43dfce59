"""Refuses a config that would make the stored state wrong, by comparing it with the settings that made that state."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from streamsample.config.pipeline import Config
from streamsample.core.times import format_duration
from streamsample.core.values import for_message
from streamsample.errors import ConfigError
from streamsample.store import fingerprints, resets, stages
from streamsample.store.fingerprints import FORMAT
from streamsample.store.shards import Store

_SOURCE_KEYS = ("topic", "id", "time", "where", "explode")
_JOIN_KEYS = ("on", "window", "late", "grace", "early", "default", "combine", "hold", "hold_by")
_SAMPLE_KEYS = ("size", "rate", "of", "where", "by", "max_strata", "weight", "half_life", "every")
_DURATION_KEYS = ("window", "late", "grace", "early", "half_life", "every")


class Fingerprint(NamedTuple):
    """The settings that a stage's state depends on. They may not change once the stage has taken in a record."""

    stage: str
    settings: dict[str, Any]  # by full config key
    remedy: str  # what the user can do, other than change the setting back

    def encoded(self) -> bytes:
        return msgspec.json.encode(self.settings, order="sorted")


def check(config: Config, store: Store, with_parts: bool = True) -> None:
    """Raises ConfigError if the config does not fit the stored state.

    Without `with_parts`, samples and tasks are not checked, but only the format, events, shards and output.
    """
    stored = fingerprints.read(store)
    if stored.format != FORMAT:
        raise ConfigError(f'the state of "{config.name}" has format {stored.format}, and this version reads {FORMAT}')
    if with_parts and (unfinished := resets.unfinished(store)):
        raise ConfigError(f"a reset was cut short; run `streamsample reset {unfinished}` again")
    for fingerprint in _all_fingerprints(config) if with_parts else [_of_events(config)]:
        old = msgspec.json.decode(stored.settings.get(fingerprint.stage, b"{}"))
        new = msgspec.json.decode(fingerprint.encoded())
        changed = [key for key in new if key in old and not _is_compatible(key, old[key], new[key])]
        if changed and store.counts(fingerprint.stage).keys() - {"dead"}:
            key = changed[0]
            raise ConfigError(
                f"{key} = {_as_in_config(key, new[key])} does not fit the stored state, which was made with "
                f"{_as_in_config(key, old[key])}. Change it back, or {fingerprint.remedy}"
            )


def record(config: Config, store: Store) -> int:
    """Stores the config's fingerprints, and returns when it did."""
    return fingerprints.write(store, {each.stage: each.encoded() for each in _all_fingerprints(config)})


def _all_fingerprints(config: Config) -> Iterator[Fingerprint]:
    yield _of_events(config)
    for name, sample in config.samples.items():
        settings = _settings(sample, f"samples.{name}", _SAMPLE_KEYS)
        yield Fingerprint(stages.sample(name), settings, f"run `streamsample reset sample {name}`")
    for name in config.tasks:
        yield from _of_task(config, name)


def _of_events(config: Config) -> Fingerprint:
    settings = _pipeline_settings(config) | _settings(config.events, "events", _SOURCE_KEYS)
    return Fingerprint(stages.EVENTS, settings, "start afresh with another name and a new output")


def _of_task(config: Config, name: str) -> Iterator[Fingerprint]:
    task = config.tasks[name]
    remedy = f"run `streamsample reset task {name}`"
    task_settings = _settings(task, f"tasks.{name}", ("classes", "where"))
    if task.queue:
        yield Fingerprint(stages.queue(name), task_settings, remedy)
    if feedback := task.feedback:
        join_settings = task_settings | _settings(feedback, f"tasks.{name}.feedback", _JOIN_KEYS)
        yield Fingerprint(stages.join_events(name), join_settings, remedy)
        label_settings = _settings(feedback, f"tasks.{name}.feedback", (*_SOURCE_KEYS, "label"))
        label_settings[f"tasks.{name}.positive"] = None if feedback.label else task.positive
        yield Fingerprint(stages.join_labels(name), _pipeline_settings(config) | join_settings | label_settings, remedy)


def _pipeline_settings(config: Config) -> dict[str, Any]:
    return {"seed": config.seed, "redis.shards": config.redis.shards, "output": config.output.place()}


def _settings(section: BaseModel, prefix: str, keys: tuple[str, ...]) -> dict[str, Any]:
    return {f"{prefix}.{key}": getattr(section, key) for key in keys}


def _is_compatible(key: str, old: Any, new: Any) -> bool:
    """Tells whether a setting is unchanged, or only has classes added at its end."""
    if key.endswith(".classes") and old and new:
        return bool(new[: len(old)] == old)
    return bool(new == old)


def _as_in_config(key: str, value: Any) -> str:
    if value is None:
        return "(unset)"
    is_duration = key.rpartition(".")[2] in _DURATION_KEYS
    return for_message(format_duration(value) if is_duration else value)
