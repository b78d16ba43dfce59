"""Drafts a config from a source's records. What it cannot know, it leaves as comments."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from streamsample.config.pipeline import override
from streamsample.config.servers import Kafka, Registry
from streamsample.core import fields, times
from streamsample.core.values import Record, is_blank, number, texts
from streamsample.decoding.parsing import is_framed, parse
from streamsample.errors import ConfigError, InputError, RecordError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.inspection.peeking import peek_file, peek_topic
from streamsample.services.sources import schema_decoder
from streamsample.transport.kafka.connect import open_client

_RECORDS = 2000
_ID = re.compile(r"(^|[_. -])(id|uuid|guid|key)$|[a-z]Id$", re.IGNORECASE)
_TIME = re.compile(r"time|date|(^|[_. ])(ts|at|when)$", re.IGNORECASE)
_SCORE = re.compile(r"score|prob|conf|(^|\.)p(_|$)", re.IGNORECASE)


def write_draft(target: Path, source: str, bootstrap: str | None, registry: str | None, clock: times.Clock) -> str:
    """Returns what to tell the user."""
    if target.exists():
        raise ConfigError(f"{target} already exists; move it, or name another file with --config")
    from_env = _secure_settings()
    if bootstrap:
        with closing(open_client(Kafka.parse({"bootstrap": bootstrap} | from_env), clock)) as client:
            peek = peek_topic(client, source, _RECORDS)
        place = f"topic = {_toml(source)}"
    else:
        peek = peek_file(Path(source), WantedColumns(), _RECORDS, clock())
        place = f"path = {_toml(source if Path(source).is_absolute() else os.path.relpath(source, target.parent))}"
    unframe = schema_decoder(Registry.parse({"url": registry})) if registry else None
    records = _records(source, [value for chunk in peek.chunks for value in chunk.values if value], unframe)
    name = re.sub(r"[^\w-]+", "-", Path(source).name.partition(".")[0], flags=re.ASCII).strip("-")[:100] or "pipeline"
    lines = [f"name = {_toml(name)}", ""]
    lines += ["[kafka]", f"bootstrap = {_toml(bootstrap)}", ""] if bootstrap else []
    lines += ["[registry]", f"url = {_toml(re.sub('//[^/]*@', '//', registry))}", ""] if registry else []
    lines += ["# [redis]  # without it, a private server keeps its files in .streamsample/"]
    lines += ['# url = "redis://localhost:6379"', "", "[events]", place, *_sections(records, bool(bootstrap), clock())]
    target.write_text("\n".join(lines) + "\n", "utf-8")
    return f"Wrote {target} from {len(records):,} records. Read it over, then try `streamsample check`."


def _secure_settings() -> dict[str, Any]:
    given: dict[str, Any] = {}
    override(given)
    return dict(given.get("kafka", {}))


def _records(source: str, values: Sequence[bytes], unframe: Callable[[bytes], bytes] | None) -> list[Record]:
    records, reason = [], "it has no records yet"
    for value in values:
        try:
            records.append(parse(unframe(value) if unframe and is_framed(value) else value)[0])
        except RecordError as error:
            reason = str(error)
    if not records:
        raise InputError(f"{source} gives nothing to draft from: {reason}")
    return records


def _sections(records: Sequence[Record], is_topic: bool, now: int) -> Iterator[str]:
    names = list(dict.fromkeys(name for record in records[:200] for name in _names(record)))[:500]
    columns = {name: fields.column(records, name) for name in names}
    full = {name: own for name, own in columns.items() if sum(map(is_blank, own)) <= len(own) // 5}
    distinct = {name: len(set(texts(own))) for name, own in full.items()}
    event_id = next((n for n in sorted(full, key=len) if _ID.search(n) and distinct[n] >= 0.98 * len(records)), None)
    timed = [name for name, own in full.items() if name != event_id and _is_time(name, own, now)]
    time = max(timed, key=lambda name: distinct[name] * bool(_TIME.search(name)), default=None)
    others = [name for name in columns if name not in (event_id, *timed)]
    yield f"id = {_toml(event_id)}" if event_id else '# id = "..."  # no field looks like one, so the position serves'
    fallback = "Kafka's timestamp" if is_topic else "row order"
    yield f"time = {_toml(time)}" if time else f'# time = "..."  # no field looks like one, so {fallback} serves'
    features = "features" if isinstance(records[0].get("features"), dict) else others[:50]
    yield "# What the model may learn from. Leave out the label, and anything known only after the prediction."
    yield f"# features = {_toml(features)}"
    yield from ["", "[samples.monitor]", "size = 1000"]
    if stratum := next((n for n in others if 2 <= distinct.get(n, 0) <= 20 and isinstance(columns[n][0], str)), None):
        yield from ["", "[samples.strata]", "size = 200", f"by = {_toml(stratum)}"]
    score = next((n for n in full if _SCORE.search(n) and all(0 <= number(v) <= 1 for v in full[n] if v)), None)
    yield from ["", "# [tasks.outcome]", "# classes = [false, true]", *([f"# score = {_toml(score)}"] if score else [])]
    yield from ["#", "# [tasks.outcome.feedback]  # labels that arrive by themselves"]
    yield f'# {"topic" if is_topic else "path"} = "..."'
    yield from ['# id = "..."', '# time = "..."', '# window = "1d"', "# default = false"]
    yield from ["#", "# [tasks.outcome.queue]  # labels from people", '# budget = "100/day"']


def _names(record: Record, prefix: str = "") -> Iterator[str]:
    for key, value in record.items():
        yield from _names(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


def _is_time(name: str, column: list[Any], now: int) -> bool:
    """Any large number could be an epoch time, so a column of numbers also needs a name that says so."""
    values = [value for value in column if not is_blank(value)]
    day_first = times.find_day_order(values)
    with suppress(RecordError):
        is_past = all(times.instant(value, None, day_first) < now + times.DAY for value in values[:200])
        return is_past and bool(values) and bool(_TIME.search(name) or not number(values[0]) > 0)
    return False


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
