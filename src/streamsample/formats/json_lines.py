"""Reads and writes JSON Lines."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from streamsample.core.values import pages
from streamsample.decoding.parsing import MAX_BYTES, parse
from streamsample.errors import InputError, RecordError

log = logging.getLogger(__name__)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_ROWS_PER_WRITE = 500


def json_rows(path: Path, file: IO[bytes]) -> Iterator[bytes]:
    """Yields the file's non-empty lines, unparsed. A last line that is still being written is left out.

    A line over the size limit is cut just past the limit, so it takes little memory and is still refused by `parse`.
    """
    is_first = True
    while line := file.readline(MAX_BYTES + 3):
        last_piece = line
        while last_piece and not last_piece.endswith(b"\n"):
            last_piece = file.readline(MAX_BYTES)
        row = line.removeprefix(_BYTE_ORDER_MARK).strip()
        if not row:
            continue
        if is_first:
            _check_first_row(row)
            is_first = False
        if not last_piece and _is_unfinished(row):
            log.warning("%s ends in an unfinished line, which is left for when it is complete", path)
            return
        yield row


def _check_first_row(row: bytes) -> None:
    """Refuses a file that holds JSON, but not one object per line."""
    if row.startswith(b"[") or row == b"{":
        raise InputError("it is one JSON document, not JSON Lines; `jq -c '.[]'` puts each object on a line")
    if b"}\r{" in row:
        raise InputError("its lines end in a carriage return alone; JSON Lines needs a line feed")


def _is_unfinished(row: bytes) -> bool:
    """Returns whether a last row without a line end may yet become a valid record."""
    if len(row) > MAX_BYTES:
        return False
    try:
        parse(row)
    except RecordError:
        return True
    return False


def write_lines(file: IO[bytes], rows: Iterable[Any]) -> None:
    """Writes structs or dicts as JSON Lines."""
    file.writelines(map(msgspec.json.Encoder().encode_lines, pages(rows, _ROWS_PER_WRITE)))
