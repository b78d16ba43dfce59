"""Writes rows to a file in the format that its name promises, atomically and in bounded memory."""

import fcntl
import gzip
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

from streamsample.errors import InputError
from streamsample.formats.csv_writing import write_csv
from streamsample.formats.json_lines import write_lines
from streamsample.formats.registry import Writer, format_ending, format_of, is_gzipped

# `write_csv` and `write_lines` are for streams that have no file name, such as stdout or an HTTP response.
__all__ = ["write_csv", "write_lines", "write_table"]

_GZIP_LEVEL = 4


def write_table(path: Path, rows: Iterable[Any], manifest: Callable[[], Mapping[str, Any]] | None = None) -> None:
    """Writes structs or dicts to a file, which appears whole or not at all.

    `manifest` is called after the last row. Its result and the file's SHA-256 go to `FILE.manifest.json`.
    A device or a pipe, such as /dev/stdout, is written directly and gets no manifest.
    """
    is_device = path.exists() and not path.is_file()
    write = _choose_writer(path, is_device)
    try:
        with path.open("wb") if is_device else _replace_atomically(path) as file:
            with gzip.GzipFile(path.name, "wb", _GZIP_LEVEL, file) if is_gzipped(path) else nullcontext(file) as target:
                write(cast(IO[bytes], target), rows)
            if manifest and not is_device:
                _write_manifest(path, file, manifest())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _choose_writer(path: Path, is_device: bool) -> Writer:
    """Returns the writer for the file's ending. A device, or a name without an ending, gets JSON Lines by default."""
    file_format = format_of(path)
    if file_format and file_format.write and (file_format.can_write_gzipped or not is_gzipped(path)):
        return file_format.write
    if is_device or not format_ending(path):
        return write_lines
    raise InputError(f"{path} should end in .jsonl or .csv, with or without .gz, or in .parquet")


@contextmanager
def _replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` if the block succeeds. A lock keeps a second writer out."""
    partial_path = path.with_name(f".{path.name}.partial")
    with partial_path.open("a+b") as file:  # append mode, so that opening it does not erase another writer's rows
        if not _try_lock(file, partial_path):
            raise InputError(f"{path}: another command is writing it; wait for that one, or choose another name")
        try:
            file.seek(0)
            file.truncate()  # a writer that was killed leaves its rows behind
            yield file
            file.flush()
            partial_path.replace(path)
        except BaseException:
            partial_path.unlink(missing_ok=True)
            raise


def _try_lock(file: IO[bytes], path: Path) -> bool:
    """Locks an open file. Returns False if another writer has the lock, or had it and has since renamed the file."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


def _write_manifest(path: Path, table_file: IO[bytes], manifest: Mapping[str, Any]) -> None:
    table_file.seek(0)
    digest = hashlib.file_digest(cast(io.BufferedRandom, table_file), "sha256").hexdigest()
    with _replace_atomically(Path(f"{path}.manifest.json")) as file:
        file.write(json.dumps({**manifest, "sha256": digest}, indent=2).encode() + b"\n")
