"""A pipeline's first start, its rebuilding after Redis was wiped, and the reset of one part."""

import logging
from typing import NamedTuple

from streamsample.core.rows import lines
from streamsample.errors import ConfigError, ServerError, WipedError
from streamsample.labelling.journal import Reset, Start
from streamsample.services import fingerprint
from streamsample.services.consumer_group import note_new_store
from streamsample.services.history import History, generations_in_rows, read_history
from streamsample.services.session import Session
from streamsample.store import outbox, workers
from streamsample.store.server import refuse_unfit, server_facts
from streamsample.store.shards import Commit, Store

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    history: History
    recorded_at: int  # when the config's fingerprint was stored


def verify(session: Session) -> None:
    """Fails unless the stored state is there, if it should be, and fits the config."""
    fingerprint.check(session.config, session.store)
    # Asked twice, since another worker may be making its first start.
    if not _is_initialised(session.store) and read_history(session).has_run and not _is_initialised(session.store):
        raise WipedError(session.config.name)


def prepare(session: Session, rebuild: bool = False) -> Prepared:
    """Checks the servers, the output and the stored state before any reading, and initialises what is missing."""
    store = session.store
    refuse_unfit(server_facts(store))
    fingerprint.check(session.config, store)
    for flaw in session.output.flaws():
        if flaw.is_fatal:
            raise ConfigError(flaw.message)
        log.warning("%s", flaw.message)
    history = read_history(session)  # first, since a first start initialises Redis before it writes to the journal
    is_initialised = _is_initialised(store)
    if is_initialised:
        _refuse_lost_resets(session, history)
    elif history.has_run and not rebuild:
        raise WipedError(session.config.name)
    recorded_at = fingerprint.record(session.config, store)
    if not is_initialised:
        _found(session, history)
    _complete_journal(session, history)
    return Prepared(history, recorded_at)


def stored_generations(store: Store) -> dict[str, int]:
    """The generation of each sample and task that has been reset."""
    stored = store.client.hgetall(store.home.key("generations"))
    return {owner.decode(): int(generation) for owner, generation in stored.items()}


def resets_lost_by_shards(store: Store) -> list[str]:
    """The samples and tasks whose latest reset only some shards know of, as after the failover of a cluster's node."""
    home, *others = (store.client.hgetall(shard.key("resets")) for shard in store.shards)
    return sorted({owner.decode() for other in others for owner, _ in home.items() ^ other.items()})


def _refuse_lost_resets(session: Session, history: History) -> None:
    """Redis has gone back to before such a reset, and the rows that it would go on to make count as void."""
    config = session.config
    stored = stored_generations(session.store)
    lost = {owner for owner, generation in history.generations.items() if generation > stored.get(owner, 0)}
    lost.update(resets_lost_by_shards(session.store))
    for kind, names in (("task", config.tasks), ("sample", config.samples)):
        for name in names:
            if f"{kind}:{name}" in lost:
                raise ServerError(f"Redis has lost a reset; run `streamsample reset {kind} {name}` again")


def _found(session: Session, history: History) -> None:
    """Initialises the shards, for a first start or a rebuild."""
    store = session.store
    generations = stored_generations(store)
    if history.has_run:
        session.output.write("journal", lines([Start(session.config.name, is_rebuild=True)]))
        in_rows = {} if history.has_start else generations_in_rows(session)
        for owner, generation in (*history.generations.items(), *in_rows.items()):
            generations[owner] = max(generation, generations.get(owner, 0))
    commit = Commit(store.home)
    commit.put(store.home.key("generations"), generations)
    commit.apply()
    note_new_store(store, is_rebuild=history.has_run)
    for shard in store.shards:
        store.client.unlink(shard.key("resets"))
        shard.found()


def _complete_journal(session: Session, history: History) -> None:
    """Writes what a rebuild would need and the journal lacks, because it is new or has lost entries."""
    entries: list[Start | Reset] = [] if history.has_run else [Start(session.config.name)]
    for owner, generation in stored_generations(session.store).items():
        if generation > history.generations.get(owner, 0):
            entries.append(Reset(owner, generation))
    if entries:
        session.output.write("journal", lines(entries))


def reset(session: Session, kind: str, name: str) -> list[str]:
    """Forget a sample, or a task with the samples of its rows. Returns what was reset.

    A task's rounds and answers are in the journal, and so come back.
    """
    config, store = session.config, session.store
    fingerprint.check(config, store, with_parts=False)
    if not _is_initialised(store):
        verify(session)
        raise ConfigError("there is nothing to reset: the pipeline has not run yet")
    if (unfinished := store.client.hget(store.home.key("terms"), "resetting")) not in (None, f"{kind} {name}".encode()):
        raise ConfigError(f"first finish the reset that was cut short: `streamsample reset {unfinished.decode()}`")
    if running := workers.running(store):
        raise ConfigError(f"stop the workers first; these are running: {', '.join(running)}")
    owners, prefixes = [f"{kind}:{name}"], []
    if kind == "task":
        owners += [f"sample:{own}" for own, sample in config.samples.items() if sample.of == name]
        prefixes = [
            f"{part}:{name}" for part in ("queue", "join", "held-events", "held-labels", "lessons", "functions")
        ]
        prefixes += [f"tasks.{name}.feedback", f"sample:training/{name}"]
    stored = [
        key for shard in store.shards for prefix in owners + prefixes for key in _keys(store, shard.key(prefix, "*"))
    ]
    terms = store.home.key("terms")
    if not stored and not unfinished:
        (config.task if kind == "task" else config.sample)(name)  # fails for a name that never was
    for shard in store.shards:
        outbox.drain_all(shard, session.output.write)
    store.home.set_field(terms, "resetting", f"{kind} {name}")
    generation = session.clock() // 1000
    session.output.write("journal", lines(Reset(owner, generation) for owner in owners))
    for key in stored:
        store.client.unlink(key)
    for shard in store.shards:
        for owner in owners:
            shard.set_field(shard.key("resets"), owner, generation)
    commit = Commit(store.home)
    commit.put(store.home.key("generations"), dict.fromkeys(owners, generation))
    commit.call("HDEL", terms, "resetting", *owners, *prefixes)
    commit.apply()
    return [owner.replace(":", " ") for owner in owners]


def _keys(store: Store, pattern: str) -> list[bytes]:
    return list(store.client.scan_iter(pattern, count=1000))


def _is_initialised(store: Store) -> bool:
    return all(shard.is_initialised() for shard in store.shards)
