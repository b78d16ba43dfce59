"""Lists dead letters, and puts them through the pipeline again once they or the config have been mended."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamsample.errors import InputError, StaleCommitError
from streamsample.pipeline.feed import Reader
from streamsample.pipeline.results import written
from streamsample.pipeline.session import Session
from streamsample.pipeline.wiring import assemble
from streamsample.records import times
from streamsample.records.batch import Chunk
from streamsample.records.rows import DeadLetter, decoded
from streamsample.store.shards import Commit, Shard
from streamsample.transport.files.csv_rows import Columns
from streamsample.transport.files.tables import read_rows

_STEP = 200


def outstanding(session: Session) -> list[DeadLetter]:
    letters = {letter.id: letter for letter in decoded(written(session, "dead"), DeadLetter)}
    ordered = sorted(letters.values(), key=lambda letter: (letter.source, letter.partition, letter.offset))
    return _not_replayed(session.store.home, ordered)


def replay(session: Session, mended: Path | None = None) -> tuple[int, list[str]]:
    """Returns how many went through, and why each of the others still fails. None goes through twice."""
    letters = outstanding(session) if mended is None else _with_mends(outstanding(session), mended)
    groups: dict[tuple[str, int], list[DeadLetter]] = defaultdict(list)
    for letter in letters:
        groups[letter.source, letter.partition].append(letter)
    readers = {reader.decoder.name: reader for reader in assemble(session).readers}
    failures = []
    for (source, _), own in groups.items():
        for step in (own[start : start + _STEP] for start in range(0, len(own), _STEP)):
            reasons = {letter.id: "its record was not kept" for letter in step if not _record(letter)}
            if source in readers:
                reasons |= {
                    dead.id: dead.reason for dead in readers[source].decoder.decode(_chunk(readers[source], step)).dead
                }
                _put_through(session, readers[source], [letter for letter in step if letter.id not in reasons])
            else:
                reasons = {letter.id: "its source is not in the config" for letter in step}
            failures += [f"{place}: {reason}" for place, reason in reasons.items()]
    return len(letters) - len(failures), failures


def _with_mends(letters: Iterable[DeadLetter], path: Path) -> list[DeadLetter]:
    try:
        mends = {
            mend.id: mend
            for mend in (msgspec.json.decode(row, type=DeadLetter) for row, _ in read_rows(path, Columns()))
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


def _chunk(reader: Reader, letters: Sequence[DeadLetter]) -> Chunk:
    offsets = [letter.offset for letter in letters]
    arrivals = np.array([times.from_iso(letter.arrival) for letter in letters])
    rows = None if reader.decoder.reading.topic else np.array(offsets)
    values = list(map(_record, letters))
    return Chunk(reader.stream, letters[0].partition, offsets[0], offsets[-1] + 1, offsets, values, arrivals, rows)


def _put_through(session: Session, reader: Reader, letters: Sequence[DeadLetter]) -> None:
    """No position moves, so each shard remembers the letters that it has had. The home shard's word comes last."""
    for shard in reversed(session.store.shards):
        while pending := _not_replayed(shard, letters):
            commit, key = Commit(shard, needs_room=True), shard.key(reader.decoder.name, "replayed")
            for letter in pending:
                commit.expect(key, letter.id, None)
            commit.put(key, dict.fromkeys((letter.id for letter in pending), 1))
            due = {track: commit for track in reader.tracks if track.shard is shard}
            reader.plan(reader.decoder.decode(_chunk(reader, pending)), 0, due)
            if shard is session.store.home:
                commit.count(reader.decoder.name, {"dead": -len(pending)})
            try:
                commit.apply()
            except StaleCommitError:
                session.store.went_stale()


def _not_replayed(shard: Shard, letters: Sequence[DeadLetter]) -> list[DeadLetter]:
    sources = {letter.source for letter in letters}
    done = {place.decode() for source in sources for place, _ in shard.client.hscan_iter(shard.key(source, "replayed"))}
    return [letter for letter in letters if letter.id not in done]
