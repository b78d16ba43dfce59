"""Output as JSON Lines files, one per channel."""

import fcntl
import glob
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import get_args

from streamsample.config.sources import Outputs
from streamsample.core import rows, times
from streamsample.core.rows import Channel
from streamsample.errors import InputError
from streamsample.labelling.journal import Expired
from streamsample.transport.base import Bookmark, Flaw

_JOURNAL_STEP_BYTES = 500_000
_EXPIRED_PREFIX = b'{"type":"expired"'
_SEGMENTS = 10  # per retention, which rows therefore outlive by a tenth at most


class FileOutput:
    """`path` is a folder, or the .jsonl file of labelled rows, with the other channels beside it.

    A channel with a retention is set aside now and then as a segment, NAME.jsonl.TIME, to be deleted whole.
    """

    def __init__(self, path: Path, settings: Outputs, clock: times.Clock) -> None:
        self._clock = clock
        self._path, self._settings = path, settings
        self._folder = path.parent if path.suffix == ".jsonl" else path
        self._notes_read = Bookmark()
        self._deleted_before: dict[str, int] = {}

    def _file(self, channel: Channel) -> Path:
        if self._path == self._folder:
            return self._path / f"{channel}.jsonl"
        return self._path if channel == "labelled" else self._path.with_suffix(f".{channel}.jsonl")

    def _files(self, channel: Channel) -> list[Path]:
        current = self._file(channel)
        return [
            *sorted(self._folder.glob(f"{glob.escape(current.name)}.{'[0-9]' * 16}")),
            *filter(Path.exists, [current]),
        ]

    @contextmanager
    def _locked(self) -> Iterator[int]:
        self._folder.mkdir(parents=True, exist_ok=True)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield folder
        finally:
            os.close(folder)

    def describe(self, channel: Channel) -> str:
        return os.path.relpath(self._file(channel))

    def write(self, channel: Channel, lines: bytes) -> None:
        with self._locked() as folder:
            self._append(folder, channel, lines)

    def _append(self, folder: int, channel: Channel, lines: bytes) -> None:
        path = self._file(channel)
        kept_for = self._settings.kept_for(channel)
        if (
            kept_for
            and path.exists()
            and _written(path) * _SEGMENTS // kept_for < self._clock() * _SEGMENTS // kept_for
        ):
            path.rename(f"{path}.{_written(path):016d}")
        with path.open("a+b") as file:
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
            os.fsync(folder)

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        bookmark = Bookmark() if bookmark is None else bookmark
        if not self._folder.exists():
            return
        with ExitStack() as stack:
            with self._locked():
                files = [stack.enter_context(path.open("rb")) for path in self._files(channel)]
            places = Bookmark()
            for file in files:
                name = os.fstat(file.fileno()).st_ino, hash(file.readline())  # which outlives its becoming a segment
                places[name] = file.seek(bookmark.get(name, 0))
                for line in takewhile(lambda line: line.endswith(b"\n"), file):
                    places[name] += len(line)
                    yield line
            bookmark.clear()
            bookmark.update(places)

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        path = self._file("journal")
        size = path.stat().st_size if path.exists() else 0
        if size < offset:
            raise InputError(f"{path} had {offset:,} bytes and now has {size:,}; restore it, as it holds the answers")
        if size == offset:
            return [], offset, True
        with self._locked(), path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file.readlines(_JOURNAL_STEP_BYTES) if line.endswith(b"\n")]
        return lines, (stop := offset + sum(map(len, lines))), stop >= size or not lines

    def deleted_before(self, channel: Channel) -> int | None:
        notes = (row for row in self.read("journal", self._notes_read) if row.startswith(_EXPIRED_PREFIX))
        for note in rows.decoded(notes, Expired):
            self._deleted_before[note.id] = max(note.before, self._deleted_before.get(note.id, 0))
        return self._deleted_before.get(channel)

    def flaws(self) -> list[Flaw]:
        """Files have no settings but the config's."""
        return []

    def expire(self) -> None:
        """Each deletion is first noted in the journal, for `deleted_before`."""
        with self._locked() as folder:
            for channel in get_args(Channel):
                if kept_for := self._settings.kept_for(channel):
                    for path in self._files(channel):
                        if (written := _written(path)) < self._clock() - kept_for:
                            self._append(folder, "journal", rows.lines([Expired(channel, written + 1)]))
                            path.unlink()

    def close(self) -> None:
        """No file stays open."""


def _written(path: Path) -> int:
    return path.stat().st_mtime_ns // 1000
