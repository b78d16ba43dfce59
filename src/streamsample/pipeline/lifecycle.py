"""A pipeline's first start, its rebuilding after Redis was wiped, and the reset of one part."""

from itertools import islice

from streamsample.errors import ConfigError, WipedError
from streamsample.labelling.journal import JournalEntry, Reset, Start
from streamsample.pipeline import compatibility
from streamsample.pipeline.session import Session
from streamsample.records import times
from streamsample.records.rows import decoded, lines
from streamsample.store import outbox, workers
from streamsample.store.server import refuse_unfit, server_facts
from streamsample.store.shards import Commit, Store


def verify(session: Session) -> None:
    """Fails unless the stored state is there, if it should be, and fits the config."""
    compatibility.check(session.config, session.store)
    # Asked twice, since another worker may be making its first start.
    if not _is_founded(session.store) and _history(session) and not _is_founded(session.store):
        raise WipedError(session.config.name)


def prepare(session: Session, rebuild: bool = False) -> None:
    """What comes before any reading."""
    store = session.store
    refuse_unfit(server_facts(store))
    if rebuild:
        compatibility.check(session.config, store)
    else:
        verify(session)
    compatibility.record(session.config, store)
    if _is_founded(store) and store.client.hexists(store.home.key("terms"), "journalled"):
        return
    history, commit = _history(session), Commit(store.home)
    commit.put(store.home.key("generations"), {e.id: e.generation for e in history if isinstance(e, Reset)})
    commit.apply()
    for shard in store.shards:
        shard.found()
    if not history:
        session.output.write("journal", lines([Start(session.config.name)]))
    store.home.set_field(store.home.key("terms"), "journalled", 1)


def reset(session: Session, kind: str, name: str) -> list[str]:
    """Forget a sample, or a task with the samples of its rows. Returns what was reset.

    A task's rounds and answers are in the journal, and so come back.
    """
    config, store = session.config, session.store
    compatibility.check(config, store, with_parts=False)
    if not _is_founded(store):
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
    generation = times.now() // 1000
    session.output.write("journal", lines(Reset(owner, generation) for owner in owners))
    for key in stored:
        store.client.unlink(key)
    commit = Commit(store.home)
    commit.put(store.home.key("generations"), dict.fromkeys(owners, generation))
    commit.call("HDEL", terms, "resetting", *owners, *prefixes)
    commit.apply()
    return [owner.replace(":", " ") for owner in owners]


def _keys(store: Store, pattern: str) -> list[bytes]:
    return list(store.client.scan_iter(pattern, count=1000))


def _is_founded(store: Store) -> bool:
    return all(shard.is_founded() for shard in store.shards)


def _history(session: Session) -> list[Start | Reset]:
    history = [e for e in decoded(session.output.read("journal"), JournalEntry) if isinstance(e, Start | Reset)]
    for other in islice((e.id for e in history if isinstance(e, Start) and e.id != session.config.name), 1):
        where = session.output.describe("labelled")
        raise ConfigError(f'the output {where} belongs to the pipeline "{other}"; give this one an output of its own')
    return history
