"""Writes rows as JSON Lines, CSV or Parquet, by the file's name, in bounded memory and all or nothing."""

import csv
import fcntl
import gzip
import hashlib
import io
import json
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast

import msgspec

from streamsample.core.fields import flattened
from streamsample.core.values import pages, text, texts
from streamsample.errors import InputError
from streamsample.formats.csv_formulas import escaped

Rows = Iterable[Any]  # structs or dicts
Page = list[list[Any]]  # some rows, column by column
MAX_COLUMNS = 10_000
_STEP, _GROUP_BYTES = 500, 8_000_000
_NUMBERS = frozenset({int, float})
_TIMES = ("time", "label_time", "window")  # in streamsample's own rows
_OWN_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")


def write_table(path: Path, rows: Rows, manifest: Callable[[], Mapping[str, Any]] | None = None) -> None:
    """Write the rows to a file, which appears whole or not at all.

    `manifest` is called after the last row. Its result and the file's SHA-256 go to `FILE.manifest.json`.
    """
    is_packed = path.suffix.lower() == ".gz"
    is_device = path.exists() and not path.is_file()
    write = _writer(path, is_packed, is_device)
    try:
        with path.open("wb") if is_device else _replacing(path) as file:
            with gzip.GzipFile(path.name, "wb", 4, file) if is_packed else nullcontext(file) as target:
                write(cast(IO[bytes], target), rows)
            if manifest and not is_device:
                _write_manifest(path, file, manifest())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _writer(path: Path, is_packed: bool, is_device: bool) -> Callable[[IO[bytes], Rows], None]:
    """The function that writes the format which the file's name promises."""
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending == ".csv":
        return write_csv
    if ending in (".parquet", ".pq") and not is_packed:
        return _write_parquet
    if ending in ("", ".jsonl", ".ndjson", ".json") or is_device:
        return write_lines
    raise InputError(f"{path} should end in .jsonl or .csv, with or without .gz, or in .parquet")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if all goes well. It is locked until then, against a second writer."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("a+b") as file:  # appending leaves another writer's rows alone
        if not _lock(file, partial):
            raise InputError(f"{path}: another command is writing it; wait for that one, or choose another name")
        try:
            file.seek(0)
            file.truncate()  # a writer that was killed leaves its rows behind
            yield file
            file.flush()
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


def _lock(file: IO[bytes], path: Path) -> bool:
    """Lock an open file. Fails if another has the lock, or had it and has since moved the file away from `path`."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


def _write_manifest(path: Path, table: IO[bytes], manifest: Mapping[str, Any]) -> None:
    table.seek(0)
    digest = hashlib.file_digest(cast(io.BufferedRandom, table), "sha256").hexdigest()
    with _replacing(Path(f"{path}.manifest.json")) as file:
        file.write(json.dumps({**manifest, "sha256": digest}, indent=2).encode() + b"\n")


def write_lines(file: IO[bytes], rows: Rows) -> None:
    file.writelines(map(msgspec.json.Encoder().encode_lines, pages(rows, _STEP)))


def write_csv(file: IO[bytes], rows: Rows) -> None:
    """Objects are spread over columns with dotted names, and lists are JSON."""
    with _table(rows) as (columns, table):
        as_text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(as_text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([map(escaped, columns)] if columns else [])
        for page in table:
            writer.writerows(zip(*map(_cells, page), strict=True))
        as_text.detach()


def _cells(values: list[Any]) -> list[Any]:
    return [
        value if type(value) in _NUMBERS else "" if value is None else escaped(text(value) or "") for value in values
    ]


def _write_parquet(file: IO[bytes], rows: Rows) -> None:
    """A column whose values fit no one type is text."""
    import pyarrow as pa
    from pyarrow import parquet

    plain = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "vector": pa.list_(pa.float64())}
    plain |= {
        "time": pa.timestamp("us", "UTC"),
        "tags": pa.list_(pa.string()),
        "float int": pa.float64(),
        "int int64": pa.int64(),
    }

    def array(values: list[Any], kind: Any) -> Any:
        is_spelled = kind in (pa.string(), plain["time"])
        return pa.array(texts(values), pa.string()).cast(kind) if is_spelled else pa.array(values, kind)

    with _table(rows) as (columns, table):
        kinds = (own - {"empty"} if own & {"vector", "tags"} else own for own in columns.values())
        schema = pa.schema(zip(columns, (plain.get(" ".join(sorted(own)), pa.string()) for own in kinds), strict=True))
        batches = (pa.record_batch(list(map(array, page, schema.types)), schema=schema) for page in table)
        with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            for first in batches:
                group = [first, *islice(batches, _GROUP_BYTES // max(1, first.nbytes))]
                writer.write_table(pa.Table.from_batches(group))


@contextmanager
def _table(rows: Rows) -> Iterator[tuple[dict[str, set[str]], Iterator[Page]]]:
    """Each column's kinds of value, and the pages. Those wait in a file, since the last row may bring a column."""
    encode, decode = msgspec.json.Encoder().encode_lines, msgspec.json.Decoder(dict, float_hook=float).decode_lines
    columns: dict[str, set[str]] = defaultdict(set)
    sizes = []
    with TemporaryFile() as waiting:
        for step in pages(rows, _STEP):
            flat, page = list(map(flattened, decode(encode(step)))), {}
            for name in dict.fromkeys(chain.from_iterable(flat)):
                page[name] = list(map(dict.get, flat, repeat(name)))
                columns[name] |= _kinds(page[name], name) - {"NoneType"}
                if len(columns) > MAX_COLUMNS:
                    raise InputError(
                        f"the rows have more than {MAX_COLUMNS:,} different fields; write JSON Lines instead"
                    )
            pickle.dump(page, waiting)
            sizes.append(len(step))
        waiting.seek(0)
        yield columns, (list(map(pickle.load(waiting).get, columns, repeat([None] * size))) for size in sizes)


def _kinds(values: list[Any], name: str = "") -> set[str]:
    kinds = {kind.__name__ for kind in set(map(type, values))}
    if "int" in kinds and (largest := max(abs(value) for value in values if type(value) is int)) >= 2**53:
        kinds.add("int64" if largest < 2**63 else "long")  # a float cannot hold them, so beside floats they are text
    if "list" in kinds:
        inner = _kinds(list(chain.from_iterable(value for value in values if type(value) is list)))
        kinds.remove("list")
        kinds.add(
            "empty" if not inner else "vector" if inner <= {"float", "int"} else "tags" if inner == {"str"} else "list"
        )
    if name in _TIMES and kinds - {"NoneType"} == {"str"}:
        return {"time"} if all(value is None or _OWN_TIME.fullmatch(value) for value in values) else kinds
    return kinds
