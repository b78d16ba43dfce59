"""`streamsample init`: drafts a config from a source's records. What it cannot know, it leaves as comments."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from streamsample.config.environment import apply_environment
from streamsample.config.pipeline import Config
from streamsample.config.servers import Kafka, Registry
from streamsample.core import times
from streamsample.core.values import Record
from streamsample.decoding.parsing import is_framed, parse
from streamsample.errors import ConfigError, InputError, RecordError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.inspection.guessing import FieldRoles, guess_roles
from streamsample.inspection.peeking import peek_file, peek_topic
from streamsample.services.sources import schema_decoder
from streamsample.transport.kafka.connect import open_client

_MAX_RECORDS = 2000


def write_draft(target: Path, source: str, bootstrap: str | None, registry: str | None, clock: times.Clock) -> str:
    """Writes a first config to `target`, and returns a message for the user.

    `source` is a topic if `bootstrap` is given, and otherwise a file. `registry` is a schema registry's URL.
    """
    if target.exists():
        raise ConfigError(f"{target} already exists; move it, or name another file with --config")
    kafka_settings = _kafka_settings_from_environment()
    if bootstrap:
        with closing(open_client(Kafka.parse({"bootstrap": bootstrap} | kafka_settings), clock)) as client:
            peek = peek_topic(client, source, _MAX_RECORDS)
        source_line = f"topic = {_toml(source)}"
    else:
        peek = peek_file(Path(source), WantedColumns(), _MAX_RECORDS, clock())
        path = source if Path(source).is_absolute() else os.path.relpath(source, target.parent)
        source_line = f"path = {_toml(path)}"
    unframe = schema_decoder(Registry.parse({"url": registry})) if registry else None
    records = _parse_records(source, [value for chunk in peek.chunks for value in chunk.values if value], unframe)
    roles = guess_roles(records, clock())

    is_topic = bool(bootstrap)
    config_lines = [
        f"name = {_toml(_pipeline_name(source))}",
        "",
        *_server_sections(bootstrap, registry),
        *_events_section(source_line, roles, is_topic),
        *_sample_sections(roles),
        *_example_task(roles, is_topic),
    ]
    target.write_text("\n".join(config_lines) + "\n", "utf-8")
    return f"Wrote {target} from {len(records):,} records. Read it over, then try `streamsample check`."


def _kafka_settings_from_environment() -> dict[str, Any]:
    """Returns the STREAMSAMPLE_KAFKA__ settings, which are how `init` gets a broker's credentials."""
    settings: dict[str, Any] = {}
    apply_environment(settings, Config.model_fields)
    return dict(settings.get("kafka", {}))


def _parse_records(source: str, values: Sequence[bytes], unframe: Callable[[bytes], bytes] | None) -> list[Record]:
    """Returns the records that can be parsed. Raises InputError if none can."""
    records = []
    reason = "it has no records yet"
    for value in values:
        try:
            record, _ = parse(unframe(value) if unframe and is_framed(value) else value)
            records.append(record)
        except RecordError as error:
            reason = str(error)
    if not records:
        raise InputError(f"{source} gives nothing to draft from: {reason}")
    return records


def _pipeline_name(source: str) -> str:
    stem = Path(source).name.partition(".")[0]
    return re.sub(r"[^\w-]+", "-", stem, flags=re.ASCII).strip("-")[:100] or "pipeline"


def _server_sections(bootstrap: str | None, registry: str | None) -> Iterator[str]:
    if bootstrap:
        yield from ["[kafka]", f"bootstrap = {_toml(bootstrap)}", ""]
    if registry:
        url_without_credentials = re.sub("//[^/]*@", "//", registry)
        yield from ["[registry]", f"url = {_toml(url_without_credentials)}", ""]
    yield "# [redis]  # without it, a private server keeps its files in .streamsample/"
    yield '# url = "redis://localhost:6379"'
    yield ""


def _events_section(source_line: str, roles: FieldRoles, is_topic: bool) -> Iterator[str]:
    yield "[events]"
    yield source_line
    if roles.id:
        yield f"id = {_toml(roles.id)}"
    else:
        yield '# id = "..."  # no field looks like one, so the position serves'
    if roles.time:
        yield f"time = {_toml(roles.time)}"
    else:
        fallback = "Kafka's timestamp" if is_topic else "row order"
        yield f'# time = "..."  # no field looks like one, so {fallback} serves'
    yield "# What the model may learn from. Leave out the label, and anything known only after the prediction."
    yield f"# features = {_toml(roles.features)}"
    yield ""


def _sample_sections(roles: FieldRoles) -> Iterator[str]:
    yield from ["[samples.monitor]", "size = 1000", ""]
    if roles.stratum:
        yield from ["[samples.strata]", "size = 200", f"by = {_toml(roles.stratum)}", ""]


def _example_task(roles: FieldRoles, is_topic: bool) -> Iterator[str]:
    """Yields a task that is commented out, since the records do not show what production predicts."""
    yield "# [tasks.outcome]"
    yield "# classes = [false, true]"
    if roles.score:
        yield f"# score = {_toml(roles.score)}"
    yield "#"
    yield "# [tasks.outcome.feedback]  # labels that arrive by themselves"
    yield '# topic = "..."' if is_topic else '# path = "..."'
    yield from ['# id = "..."', '# time = "..."', '# window = "1d"', "# default = false"]
    yield "#"
    yield "# [tasks.outcome.queue]  # labels from people"
    yield '# budget = "100/day"'


def _toml(value: object) -> str:
    """Formats a string or a list of strings as TOML. That is the same as JSON, except that DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
