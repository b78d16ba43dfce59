"""Lists dead letters, and puts them through the pipeline again once they or the config have been mended."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

import msgspec
import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.rows import DeadLetter, decoded
from streamsample.errors import InputError, StaleCommitError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_rows
from streamsample.services.results import written
from streamsample.services.session import Session
from streamsample.store.shards import Commit, Shard
from streamsample.worker.assembly import assemble
from streamsample.worker.stages import SourceReader

_STEP = 200


def outstanding(session: Session) -> list[DeadLetter]:
    return [letter for _, letters in _by_reader(session) for letter in letters]


def replay(session: Session, mended: Path | None = None) -> tuple[int, list[str]]:
    """Returns how many went through, and why each of the others still fails. None goes through twice."""
    passed, failures = 0, []
    for reader, letters in _by_reader(session):
        for _, group in groupby(_with_mends(letters, mended) if mended else letters, lambda letter: letter.partition):
            while step := list(islice(group, _STEP)):
                reasons = {letter.id: "its record was not kept" for letter in step if not _record(letter)}
                reasons |= {
                    dead.id: dead.reason for dead in reader.decoder.decode(_chunk(reader, step, session.clock())).dead
                }
                for shard in session.store.shards:
                    _put_through(shard, reader, [letter for letter in step if letter.id not in reasons])
                passed += len(step) - len(reasons)
                failures += [f"{place}: {reason}" for place, reason in reasons.items()]
    return passed, failures


def _by_reader(session: Session) -> Iterator[tuple[SourceReader, list[DeadLetter]]]:
    """The letters that some stage has yet to take, in order, less what has been added to `drop` since."""
    letters = {letter.id: letter for letter in decoded(written(session, "dead"), DeadLetter)}
    ordered = sorted(letters.values(), key=lambda letter: (letter.partition, _offset(letter)))
    for reader in assemble(session).readers:
        ids = [letter.id for letter in ordered if letter.source == reader.decoder.name]
        pending_letters = set().union(*(checkpoint.pending_letters(ids) for checkpoint in reader.checkpoints))
        yield (
            reader,
            [reader.decoder.quote(letters[one], _record(letters[one])) for one in ids if one in pending_letters],
        )


def _with_mends(letters: Iterable[DeadLetter], path: Path) -> list[DeadLetter]:
    try:
        mends = {
            mend.id: mend
            for mend in (msgspec.json.decode(row, type=DeadLetter) for row, _ in read_rows(path, WantedColumns()))
        }
    except msgspec.DecodeError as error:
        raise InputError(f"{path} should have the rows that `streamsample dead` prints: {error}") from None
    return [
        msgspec.structs.replace(letter, record=mend.record, record_base64=mend.record_base64)
        for letter in letters
        if (mend := mends.get(letter.id))
    ]


def _record(letter: DeadLetter) -> bytes | None:
    if letter.record is None:
        return letter.record_base64 or None
    return letter.record.encode() if isinstance(letter.record, str) else msgspec.json.encode(letter.record)


def _offset(letter: DeadLetter) -> int:
    """The offset with its topic's epoch, which only the letter's id has."""
    return int(letter.id.rpartition(":")[2])


def _chunk(reader: SourceReader, letters: Sequence[DeadLetter], now: int) -> Chunk:
    offsets = list(map(_offset, letters))
    arrivals = np.array([times.from_iso(letter.arrival) for letter in letters])
    rows = None if reader.decoder.settings.topic else np.array(offsets)
    values = list(map(_record, letters))
    return Chunk(
        reader.stream,
        letters[0].partition,
        offsets[0],
        offsets[-1] + 1,
        offsets,
        values,
        arrivals,
        rows,
        now if rows is None else None,
    )


def _put_through(shard: Shard, reader: SourceReader, letters: Sequence[DeadLetter]) -> None:
    """No position moves, so a count of the shard's replays guards against another replay at the same time."""
    ids, key = [letter.id for letter in letters], shard.key("replays")
    while True:
        commit = Commit(shard, needs_room=True)
        commit.expect(key, "count", shard.client.hget(key, "count"))
        commit.call("HINCRBY", key, "count", 1)
        for checkpoint in (checkpoint for checkpoint in reader.checkpoints if checkpoint.shard is shard):
            if pending_letters := checkpoint.pending_letters(ids):
                chunk = _chunk(
                    reader, [letter for letter in letters if letter.id in pending_letters], shard.store.clock()
                )
                reader.plan(reader.decoder.decode(chunk), 0, {checkpoint: commit})
                checkpoint.remove_pending_letters(commit, pending_letters)
                if checkpoint.stage == reader.decoder.name:
                    commit.count(checkpoint.stage, {"dead": -len(pending_letters)})
        with suppress(StaleCommitError):
            return commit.apply()
        shard.store.invalidate_caches()
