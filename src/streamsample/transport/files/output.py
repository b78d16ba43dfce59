"""Writes the output as JSON Lines files, one per channel."""

import fcntl
import glob
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, get_args

from streamsample.config.sources import Outputs
from streamsample.core import rows, times
from streamsample.core.rows import Channel
from streamsample.errors import InputError
from streamsample.labelling.journal import Expired
from streamsample.transport.base import Bookmark, Flaw

_JOURNAL_READ_BYTES = 500_000
_EXPIRED_PREFIX = b'{"type":"expired"'
_SEGMENTS_PER_RETENTION = 10  # so a row outlives its retention by a tenth at most
_SEGMENT_TIME_DIGITS = 16


class FileOutput:
    """An `Output` on files. `path` is a folder, or the .jsonl file of labelled rows, with the other channels beside it.

    A channel with a retention is rotated now and then into a segment, NAME.jsonl.TIME, which is later deleted whole.
    Processes take turns through a lock on the folder.
    """

    def __init__(self, path: Path, settings: Outputs, clock: times.Clock) -> None:
        self._path = path
        self._folder = path.parent if path.suffix == ".jsonl" else path
        self._settings = settings
        self._clock = clock
        self._deleted_before: dict[str, int] = {}  # by channel, from the journal's `Expired` entries
        self._journal_bookmark = Bookmark()  # how far the journal has been searched for those

    def describe(self, channel: Channel) -> str:
        return os.path.relpath(self._current_file(channel))

    def write(self, channel: Channel, lines: bytes) -> None:
        with self._lock_folder() as folder_descriptor:
            self._append(folder_descriptor, channel, lines)

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        if bookmark is None:
            bookmark = Bookmark()
        if not self._folder.exists():
            return
        with ExitStack() as stack:
            # Once the files are open, a rotation or a deletion no longer affects them.
            with self._lock_folder():
                files = [stack.enter_context(path.open("rb")) for path in self._all_files(channel)]
            offsets = Bookmark()
            for file in files:
                # Unlike its name, a file's inode and first line stay the same when it is rotated.
                identity = (os.fstat(file.fileno()).st_ino, hash(file.readline()))
                offsets[identity] = file.seek(bookmark.get(identity, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    offsets[identity] += len(line)
                    yield line
            bookmark.clear()
            bookmark.update(offsets)

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """Returns the journal's next rows, the byte offset after them, and whether that was its end."""
        path = self._current_file("journal")
        size = path.stat().st_size if path.exists() else 0
        if size < offset:
            raise InputError(f"{path} had {offset:,} bytes and now has {size:,}; restore it, as it holds the answers")
        if size == offset:
            return [], offset, True
        with self._lock_folder(), path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file.readlines(_JOURNAL_READ_BYTES) if line.endswith(b"\n")]
        next_offset = offset + sum(map(len, lines))
        is_at_end = next_offset >= size or not lines
        return lines, next_offset, is_at_end

    def deleted_before(self, channel: Channel) -> int | None:
        new_lines = self.read("journal", self._journal_bookmark)
        expiry_lines = (line for line in new_lines if line.startswith(_EXPIRED_PREFIX))
        for expiry in rows.decode_rows(expiry_lines, Expired):
            self._deleted_before[expiry.id] = max(expiry.before, self._deleted_before.get(expiry.id, 0))
        return self._deleted_before.get(channel)

    def flaws(self) -> list[Flaw]:
        """Returns none, since files have no settings but the config's."""
        return []

    def expire(self) -> None:
        """Deletes the files that are past their retention. Each deletion is first journalled, for `deleted_before`."""
        with self._lock_folder() as folder_descriptor:
            for channel in get_args(Channel):
                retention = self._settings.kept_for(channel)
                if not retention:
                    continue
                for path in self._all_files(channel):
                    modified_at = _modified_at(path)
                    if modified_at < self._clock() - retention:
                        self._append(
                            folder_descriptor, "journal", rows.encode_rows([Expired(channel, modified_at + 1)])
                        )
                        path.unlink()

    def close(self) -> None:
        """Does nothing, since no file stays open."""

    def _current_file(self, channel: Channel) -> Path:
        """Returns the file that the channel's new rows go to."""
        if self._path == self._folder:
            return self._folder / f"{channel}.jsonl"
        if channel == "labelled":
            return self._path
        return self._path.with_suffix(f".{channel}.jsonl")

    def _all_files(self, channel: Channel) -> list[Path]:
        """Returns the channel's existing files, oldest first."""
        current = self._current_file(channel)
        files = sorted(self._folder.glob(f"{glob.escape(current.name)}.{'[0-9]' * _SEGMENT_TIME_DIGITS}"))
        if current.exists():
            files.append(current)
        return files

    @contextmanager
    def _lock_folder(self) -> Iterator[int]:
        """Creates the folder if need be, and waits for its lock. Yields its file descriptor."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            os.close(descriptor)

    def _append(self, folder_descriptor: int, channel: Channel, lines: bytes) -> None:
        """Appends the lines durably. The caller holds the folder's lock."""
        self._rotate_if_due(channel)
        with self._current_file(channel).open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            if size:
                _drop_torn_line(file, size)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            os.fsync(folder_descriptor)  # makes the new file's name durable too

    def _rotate_if_due(self, channel: Channel) -> None:
        """Renames the current file to a segment, if it was last written in an earlier tenth of the retention."""
        path = self._current_file(channel)
        retention = self._settings.kept_for(channel)
        if not retention or not path.exists():
            return
        modified_at = _modified_at(path)
        file_period = modified_at * _SEGMENTS_PER_RETENTION // retention
        current_period = self._clock() * _SEGMENTS_PER_RETENTION // retention
        if file_period < current_period:
            path.rename(f"{path}.{modified_at:0{_SEGMENT_TIME_DIGITS}d}")


def _drop_torn_line(file: IO[bytes], size: int) -> None:
    """Removes a last line that a crash cut short. That write was never acknowledged, so its rows will come again."""
    if os.pread(file.fileno(), 1, size - 1) == b"\n":
        return
    with mmap.mmap(file.fileno(), 0) as content:
        end_of_whole_lines = content.rfind(b"\n") + 1
    file.truncate(end_of_whole_lines)


def _modified_at(path: Path) -> int:
    """Returns when the file was last written, in microseconds since the epoch."""
    return path.stat().st_mtime_ns // 1000
