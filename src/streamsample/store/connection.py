"""Connects to Redis, standalone or Cluster, and sorts its errors into those worth a retry and those that are not."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import redis
from redis import exceptions as errors
from redis.backoff import NoBackoff
from redis.retry import Retry

from streamsample.config.pipeline import Config
from streamsample.config.servers import Redis, secret_text
from streamsample.core.times import Clock
from streamsample.errors import FullError, ServerError, UnavailableError
from streamsample.store.private import private_server
from streamsample.store.shards import Commit, Store

CLIENT_ERRORS = (errors.RedisError, errors.RedisClusterException)
_TRANSIENT_ERRORS = (
    errors.ConnectionError,
    errors.TimeoutError,
    errors.ReadOnlyError,
    errors.ClusterError,
    errors.AskError,
    errors.TryAgainError,
    errors.RedisClusterException,
)
_TRANSIENT_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "READONLY", "MASTERDOWN", "UNBLOCKED")


@contextmanager
def redis_errors() -> Iterator[None]:
    """Turns the client's errors into FullError, into UnavailableError if a retry may help, or else into ServerError."""
    try:
        yield
    except errors.OutOfMemoryError as error:
        raise FullError("Redis is out of memory") from error
    except CLIENT_ERRORS as error:
        if _is_transient(error):
            raise UnavailableError(f"Redis: {error}") from error
        raise ServerError(f"Redis: {error}") from error


def _is_transient(error: Exception) -> bool:
    # The client reports a wrong password or certificate as a connection error, but waiting mends neither.
    if isinstance(error, errors.AuthenticationError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    return isinstance(error, _TRANSIENT_ERRORS) or str(error).startswith(_TRANSIENT_CODES)


@contextmanager
def connect(config: Config, clock: Clock) -> Iterator[Store]:
    """Yields the pipeline's store, on the server at `redis.url` or else on the private server."""
    with redis_errors(), ExitStack() as stack:
        if config.redis.url:
            client = _client(config.redis)
        else:
            socket_path = stack.enter_context(private_server(config.state_folder / "redis"))
            client = redis.Redis(unix_socket_path=socket_path, protocol=2, socket_timeout=None)
        yield Store(stack.enter_context(client), config.name, config.redis.shards, clock)


def has_room(store: Store) -> bool:
    """Tells whether every shard would take a commit that needs memory."""
    with suppress(FullError), redis_errors():
        for shard in store.shards:
            probe = Commit(shard, needs_room=True)
            probe.call("HEXISTS", shard.key("probe"), "field")
            probe.apply()
        return True
    return False


def accepts_writes(config: Config, clock: Clock) -> bool:
    """Returns whether every shard accepts writes on a new connection, as a restarted worker would have."""
    with suppress(ServerError), connect(config, clock) as store:
        for shard in store.shards:
            shard.run("call", [shard.key("probe")], ["DEL", 0])  # a write that changes nothing
        return True
    return False


def _client(settings: Redis) -> Any:
    """Returns a client for the configured server: a Cluster client, if the server says that it is part of one."""
    url = secret_text(settings.url) or ""
    credentials = {
        "username": settings.username,
        "password": secret_text(settings.password),
        "ssl_ca_certs": settings.ca_file,
        "ssl_certfile": settings.cert_file,
        "ssl_keyfile": settings.key_file,
    }
    options: dict[str, Any] = {name: value for name, value in credentials.items() if value}
    # One retry mends a connection that was closed while idle. The worker's loop waits out longer outages.
    options |= {"protocol": 2, "socket_timeout": 10, "socket_connect_timeout": 5, "retry": Retry(NoBackoff(), 1)}
    # After a failover, open connections stay with the former primary. A retry connects again, to the new one.
    client = redis.Redis.from_url(url, **options, retry_on_error=[errors.ReadOnlyError, errors.MasterDownError])
    if not client.info("cluster").get("cluster_enabled"):
        return client
    client.close()
    return redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)
