"""Lists dead letters, and puts them through the pipeline again once they or the config have been mended."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.rows import DeadLetter, decode_rows
from streamsample.core.values import pages
from streamsample.errors import InputError, StaleCommitError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_rows
from streamsample.services.results import written
from streamsample.services.session import Session
from streamsample.store.checkpoints import dead_letter_commit
from streamsample.store.shards import Shard
from streamsample.worker.assembly import assemble
from streamsample.worker.stages import SourceReader

_LETTERS_PER_COMMIT = 200


def outstanding(session: Session) -> list[DeadLetter]:
    """Returns the dead letters that have not been replayed."""
    return [letter for _, letters in _pending_by_reader(session) for letter in letters]


def replay(session: Session, mended: Path | None = None) -> tuple[int, list[str]]:
    """Replays the dead letters or, with a file of `mended` ones, only those. No stage takes a record twice.

    Returns how many went through, and why each of the others still fails.
    """
    replayed = 0
    failures = []
    for reader, pending in _pending_by_reader(session):
        letters = _with_mended_records(pending, mended) if mended else pending
        for _, of_partition in groupby(letters, attrgetter("partition")):
            for page in pages(of_partition, _LETTERS_PER_COMMIT):
                reasons = _reasons_to_fail(reader, page, session.clock())
                usable = [letter for letter in page if letter.id not in reasons]
                for shard in session.store.shards:
                    _commit(shard, reader, usable)
                replayed += len(usable)
                failures += [f"{letter_id}: {reason}" for letter_id, reason in reasons.items()]
    return replayed, failures


def _pending_by_reader(session: Session) -> Iterator[tuple[SourceReader, list[DeadLetter]]]:
    """Returns the letters that some stage has yet to take, in order, without the fields that `drop` names today."""
    by_id = {letter.id: letter for letter in decode_rows(written(session, "dead"), DeadLetter)}
    ordered = sorted(by_id.values(), key=lambda letter: (letter.partition, _offset(letter)))
    for reader in assemble(session).readers:
        letters = [letter for letter in ordered if letter.source == reader.decoder.name]
        ids = [letter.id for letter in letters]
        pending = set().union(*(checkpoint.pending_letters(ids) for checkpoint in reader.checkpoints))
        yield reader, [reader.decoder.quote(letter, _record(letter)) for letter in letters if letter.id in pending]


def _with_mended_records(letters: Iterable[DeadLetter], path: Path) -> list[DeadLetter]:
    try:
        rows = [msgspec.json.decode(row, type=DeadLetter) for row, _ in read_rows(path, WantedColumns())]
    except msgspec.DecodeError as error:
        raise InputError(f"{path} should have the rows that `streamsample dead` prints: {error}") from None
    mended = {row.id: row for row in rows}
    return [
        msgspec.structs.replace(letter, record=mended[letter.id].record, record_base64=mended[letter.id].record_base64)
        for letter in letters
        if letter.id in mended
    ]


def _reasons_to_fail(reader: SourceReader, letters: Sequence[DeadLetter], now: int) -> dict[str, str]:
    """Returns, by id, why letters would be dead letters again."""
    reasons = {letter.id: "its record was not kept" for letter in letters if not _record(letter)}
    return reasons | {dead.id: dead.reason for dead in reader.decoder.decode(_chunk(reader, letters, now)).dead}


def _commit(shard: Shard, reader: SourceReader, letters: Sequence[DeadLetter]) -> None:
    """Gives each of a shard's stages the letters that it skipped."""
    ids = [letter.id for letter in letters]
    checkpoints = [checkpoint for checkpoint in reader.checkpoints if checkpoint.shard is shard]
    while True:
        commit = dead_letter_commit(shard)
        for checkpoint in checkpoints:
            pending = checkpoint.pending_letters(ids)
            if not pending:
                continue
            chunk = _chunk(reader, [letter for letter in letters if letter.id in pending], shard.store.clock())
            reader.plan(reader.decoder.decode(chunk), record_count=0, commits={checkpoint: commit})  # counted before
            checkpoint.remove_pending_letters(commit, pending)
            if checkpoint.stage == reader.decoder.name:
                commit.count(checkpoint.stage, {"dead": -len(pending)})
        with suppress(StaleCommitError):
            return commit.apply()


def _chunk(reader: SourceReader, letters: Sequence[DeadLetter], now: int) -> Chunk:
    """Returns the letters of one partition as their source would give them."""
    offsets = list(map(_offset, letters))
    values = list(map(_record, letters))
    arrivals = np.array([times.from_iso(letter.arrival) for letter in letters])
    chunk = Chunk(reader.stream, letters[0].partition, offsets[0], offsets[-1] + 1, offsets, values, arrivals)
    if reader.decoder.settings.topic:
        return replace(chunk, read_at=now)
    return replace(chunk, rows=np.array(offsets))


def _record(letter: DeadLetter) -> bytes | None:
    if letter.record is None:
        return letter.record_base64 or None
    return letter.record.encode() if isinstance(letter.record, str) else msgspec.json.encode(letter.record)


def _offset(letter: DeadLetter) -> int:
    """Returns the offset with its topic's epoch, which only the letter's id has."""
    return int(letter.id.rpartition(":")[2])
