"""The command's loop: syncs with Label Studio at intervals, and waits out servers that are down."""

import logging
import threading
from contextlib import closing

from streamsample.core import times
from streamsample.errors import ConfigError, UnavailableError
from streamsample.label_studio.api import LabelStudioClient
from streamsample.label_studio.sync import ProjectSync
from streamsample.services.session import Session
from streamsample.store.connection import redis_errors

log = logging.getLogger(__name__)


def keep_syncing(session: Session, task_name: str, stop: threading.Event, once: bool) -> None:
    """Syncs a task's queue with its Label Studio project until `stop` is set, or just one time with `once`."""
    config = session.config
    settings = config.label_studio
    if not settings:
        raise ConfigError("the config needs a [label_studio] section, with url and token")
    # Each step renews the lease on the items in Label Studio, so it must come well before the lease ends.
    pause_seconds = min(settings.poll, config.queue(task_name).lease // 2) / times.SECOND
    sync = None
    is_waiting = False
    with closing(LabelStudioClient(settings)) as client:
        while not stop.is_set():
            try:
                with redis_errors():
                    sync = sync or ProjectSync(session, task_name, settings, client)
                    counts = sync.step()
            except UnavailableError as error:
                # Waiting for the private Redis is no use, since nobody would start it again.
                is_private_redis_down = not config.redis.url and str(error).startswith("Redis")
                if once or is_private_redis_down:
                    raise
                if not is_waiting:
                    log.warning("waiting: %s", error)
                is_waiting = True
            else:
                if counts or is_waiting:
                    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
                    log.info("%s in Label Studio: %s", task_name, summary or "up to date")
                is_waiting = False
            if once:
                return
            stop.wait(pause_seconds)
