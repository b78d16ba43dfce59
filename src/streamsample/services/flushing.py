"""Finishes work that is waiting in Redis, so that a command or `serve` need not wait for a worker to do it."""

from streamsample.services.publishing import LabelPublisher
from streamsample.services.session import Session
from streamsample.store import outbox
from streamsample.store.unpublished_answers import UnpublishedAnswers


def flush(session: Session) -> None:
    """Publishes the recorded answers, and writes the rows in the outboxes to the output."""
    publish_answers(session)
    drain_outboxes(session)


def publish_answers(session: Session) -> None:
    """Passes recorded answers on to samples, training logs and workers' models, unless another process has."""
    for task in session.config.tasks:
        if UnpublishedAnswers(session.store, task).offsets():
            LabelPublisher(session.config, task, session.store).publish_answers()


def drain_outboxes(session: Session) -> None:
    for shard in session.store.shards:
        outbox.drain_all(shard, session.output.write)
