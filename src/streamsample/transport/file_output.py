"""Output as JSON Lines files, one per channel."""

import fcntl
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from streamsample.errors import InputError
from streamsample.records.rows import Channel

_JOURNAL_STEP_BYTES = 500_000


class FileOutput:
    """`path` is a folder, or the .jsonl file of labelled rows, with the other channels beside it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _file(self, channel: Channel) -> Path:
        if self._path.suffix != ".jsonl":
            return self._path / f"{channel}.jsonl"
        return self._path if channel == "labelled" else self._path.with_suffix(f".{channel}.jsonl")

    def describe(self, channel: Channel) -> str:
        return os.path.relpath(self._file(channel))

    def write(self, channel: Channel, lines: bytes) -> None:
        path = self._file(channel)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                # A crash cut the last write short. It was never acknowledged, so its rows come again.
                with mmap.mmap(file.fileno(), 0) as content:
                    whole = content.rfind(b"\n") + 1
                file.truncate(whole)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)

    def read(self, channel: Channel) -> Iterator[bytes]:
        if (path := self._file(channel)).exists():
            with path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))

    def journal_after(self, offset: int) -> tuple[list[bytes], int]:
        path = self._file("journal")
        size = path.stat().st_size if path.exists() else 0
        if size < offset:
            raise InputError(f"{path} had {offset:,} bytes and now has {size:,}; restore it, as it holds the answers")
        if size == offset:
            return [], offset
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            file.seek(offset)
            lines = [line for line in file.readlines(_JOURNAL_STEP_BYTES) if line.endswith(b"\n")]
        return lines, offset + sum(map(len, lines))

    def close(self) -> None:
        """Files are open only while they are used."""
