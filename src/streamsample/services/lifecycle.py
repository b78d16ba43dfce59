"""A pipeline's first start, its rebuilding after Redis was wiped, and the reset of a sample or task."""

import logging
from typing import NamedTuple

from streamsample.core.rows import encode_rows
from streamsample.errors import ConfigError, ServerError, WipedError
from streamsample.labelling.journal import Reset, Start
from streamsample.services import fingerprint
from streamsample.services.consumer_group import note_new_store
from streamsample.services.flushing import drain_outboxes
from streamsample.services.history import History, generations_in_rows, read_history
from streamsample.services.session import Session
from streamsample.store import resets, stages, workers
from streamsample.store.server import require_supported, server_facts

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    history: History
    recorded_at: int  # when the config's fingerprint was stored


def verify(session: Session) -> None:
    """Fails unless the stored state is there, if it should be, and fits the config."""
    fingerprint.check(session.config, session.store)
    # Redis is asked twice, since another worker may be making its first start.
    if not session.store.is_initialised() and read_history(session).has_run and not session.store.is_initialised():
        raise WipedError(session.config.name)


def prepare(session: Session, rebuild: bool = False) -> Prepared:
    """Checks the servers, the output and the stored state before any reading, and initialises what is missing."""
    store = session.store
    require_supported(server_facts(store))
    fingerprint.check(session.config, store)
    for flaw in session.output.flaws():
        if flaw.is_fatal:
            raise ConfigError(flaw.message)
        log.warning("%s", flaw.message)
    history = read_history(session)  # first, since a first start initialises Redis before it writes to the journal
    is_initialised = store.is_initialised()
    if is_initialised:
        _refuse_lost_resets(session, history)
    elif history.has_run and not rebuild:
        raise WipedError(session.config.name)
    recorded_at = fingerprint.record(session.config, store)
    if not is_initialised:
        _initialise(session, history)
    _complete_journal(session, history)
    return Prepared(history, recorded_at)


def reset(session: Session, kind: str, name: str) -> list[str]:
    """Deletes the state of a sample, or of a task and the samples of its rows. Returns what was reset.

    A task's rounds and answers are in the journal, and so come back.
    """
    config = session.config
    store = session.store
    fingerprint.check(config, store, with_parts=False)
    if not store.is_initialised():
        verify(session)
        raise ConfigError("there is nothing to reset: the pipeline has not run yet")
    unfinished = resets.unfinished(store)
    if unfinished not in (None, f"{kind} {name}"):
        raise ConfigError(f"first finish the reset that was cut short: `streamsample reset {unfinished}`")
    if running := workers.running(store):
        raise ConfigError(f"stop the workers first; these are running: {', '.join(running)}")

    if kind == "task":
        samples = [stages.sample(sample) for sample, settings in config.samples.items() if settings.of == name]
        parts = [stages.task(name), *samples]
        stage_names = [*parts, *stages.all_of_task(name)]
    else:
        parts = [stages.sample(name)]
        stage_names = parts
    if not unfinished and not resets.keys_of(store, stage_names):
        look_up = config.task if kind == "task" else config.sample
        look_up(name)  # fails for a name that is neither stored nor in the config

    drain_outboxes(session)
    resets.begin(store, f"{kind} {name}")
    generation = session.clock() // 1000
    session.output.write("journal", encode_rows(Reset(part, generation) for part in parts))
    resets.finish(store, parts, stage_names, generation)
    return [part.replace(":", " ") for part in parts]


def _refuse_lost_resets(session: Session, history: History) -> None:
    """Fails if Redis has gone back to before a reset. Readers would ignore the rows that it went on to make."""
    stored = resets.generations(session.store)
    lost = {part for part, generation in history.generations.items() if generation > stored.get(part, 0)}
    lost.update(resets.lost_by_some_shards(session.store))
    arguments = {stages.task(name): f"task {name}" for name in session.config.tasks}
    arguments |= {stages.sample(name): f"sample {name}" for name in session.config.samples}
    for part in arguments:
        if part in lost:
            raise ServerError(f"Redis has lost a reset; run `streamsample reset {arguments[part]}` again")


def _initialise(session: Session, history: History) -> None:
    """Initialises the shards, for a first start or a rebuild."""
    store = session.store
    generations = resets.generations(store)
    if history.has_run:
        session.output.write("journal", encode_rows([Start(session.config.name, is_rebuild=True)]))
        in_rows = {} if history.has_start else generations_in_rows(session)
        for part, generation in (*history.generations.items(), *in_rows.items()):
            generations[part] = max(generation, generations.get(part, 0))
    resets.restore_generations(store, generations)
    note_new_store(store, is_rebuild=history.has_run)
    for shard in store.shards:
        shard.mark_initialised()


def _complete_journal(session: Session, history: History) -> None:
    """Writes what a rebuild would need and the journal lacks, because it is new or has lost entries."""
    entries: list[Start | Reset] = [] if history.has_run else [Start(session.config.name)]
    for part, generation in resets.generations(session.store).items():
        if generation > history.generations.get(part, 0):
            entries.append(Reset(part, generation))
    if entries:
        session.output.write("journal", encode_rows(entries))
