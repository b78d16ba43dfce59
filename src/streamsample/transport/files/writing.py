"""Writes rows as JSON Lines, CSV or Parquet, by the file's name, in bounded memory and all or nothing."""

import csv
import gzip
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from streamsample.errors import InputError
from streamsample.records.fields import flattened
from streamsample.records.values import Record, pages, texts
from streamsample.transport.files.csv_cells import csv_cells, escaped

Rows = Callable[[], Iterable[Any]]  # structs or dicts. A table's columns take one pass, and its rows another
MAX_COLUMNS = 10_000
_STEP, _CELLS_A_GROUP = 2000, 600_000
_TIMES = ("time", "label_time", "window")  # in streamsample's own rows
_OWN_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")


def write_table(path: Path, rows: Rows) -> None:
    is_packed, kind = path.suffix.lower() == ".gz", Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".tsv", ".xls", ".xlsx") or (is_packed and kind == ".parquet"):
        raise InputError(f"{path} should end in .jsonl or .csv, with or without .gz, or in .parquet")
    write = {".csv": write_csv, ".parquet": _write_parquet}.get(kind, write_lines)
    is_device = path.exists() and not path.is_file()
    partial = path if is_device else path.with_name(f".{path.name}.partial")
    try:
        with gzip.open(partial, "wb", 4) if is_packed else partial.open("wb") as file:
            write(cast(IO[bytes], file), rows)
        if not is_device:
            partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)


def write_lines(file: IO[bytes], rows: Rows) -> None:
    file.writelines(map(msgspec.json.Encoder().encode_lines, pages(rows(), _STEP)))


def write_csv(file: IO[bytes], rows: Rows) -> None:
    """Objects are spread over columns with dotted names, and lists are JSON."""
    names, as_text = list(_columns(rows)), io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(as_text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([map(escaped, names)] if names else [])
    writer.writerows(csv_cells(row, names) for row in _flat(rows))
    as_text.detach()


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
    kinds = {
        name: " ".join(sorted(own - {"empty"} if own & {"vector", "tags"} else own))
        for name, own in _columns(rows).items()
    }
    schema = pa.schema([(name, plain.get(kind, pa.string())) for name, kind in kinds.items()])
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for step in pages(_flat(rows), max(100, _CELLS_A_GROUP // max(40, len(kinds)))):
            arrays = []
            for name, kind in kinds.items():
                values, wanted = list(map(dict.get, step, repeat(name))), schema.field(name).type
                if kind in plain and kind != "time":
                    arrays.append(pa.array(values, wanted))
                else:
                    arrays.append(pa.array(texts(values), pa.string()).cast(wanted))
            writer.write_table(pa.table(arrays, schema))


def _columns(rows: Rows) -> dict[str, set[str]]:
    """Each with the kinds of value that it has."""
    found: dict[str, set[str]] = defaultdict(set)
    for step in pages(_flat(rows), _STEP):
        for name in dict.fromkeys(chain.from_iterable(step)):
            found[name] |= _kinds([value for value in map(dict.get, step, repeat(name)) if value is not None], name)
            if len(found) > MAX_COLUMNS:
                raise InputError(f"the rows have more than {MAX_COLUMNS:,} different fields; write JSON Lines instead")
    return found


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
    return {"time"} if name in _TIMES and kinds == {"str"} and all(map(_OWN_TIME.fullmatch, values)) else kinds


def _flat(rows: Rows) -> Iterator[Record]:
    encode, decode = msgspec.json.Encoder().encode_lines, msgspec.json.Decoder(dict, float_hook=float).decode_lines
    return (flattened(row) for step in pages(rows(), _STEP) for row in decode(encode(step)))
