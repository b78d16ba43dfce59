"""Reaches Redis, standalone or Cluster, and tells its passing troubles from its refusals."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import redis
from redis import exceptions as errors
from redis.backoff import NoBackoff
from redis.retry import Retry

from streamsample.config.pipeline import Config
from streamsample.config.servers import Redis, revealed
from streamsample.core.times import Clock
from streamsample.errors import FullError, ServerError, UnavailableError
from streamsample.store.private import private_server
from streamsample.store.shards import Store

CLIENT_ERRORS = (errors.RedisError, errors.RedisClusterException)
_PASSING = (
    errors.ConnectionError,
    errors.TimeoutError,
    errors.ReadOnlyError,
    errors.ClusterError,
    errors.AskError,
    errors.TryAgainError,
    errors.RedisClusterException,
)
_PASSING_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "READONLY", "MASTERDOWN", "UNBLOCKED")


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except errors.OutOfMemoryError as error:
        raise FullError("Redis is out of memory") from error
    except CLIENT_ERRORS as error:
        is_refusal = isinstance(error, errors.AuthenticationError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        is_passing = isinstance(error, _PASSING) or str(error).startswith(_PASSING_CODES)
        raise (UnavailableError if is_passing and not is_refusal else ServerError)(f"Redis: {error}") from error


@contextmanager
def connect(config: Config, clock: Clock) -> Iterator[Store]:
    with redis_errors(), ExitStack() as stack:
        if config.redis.url:
            client = _client(config.redis)
        else:
            socket = stack.enter_context(private_server(config.state_folder / "redis"))
            client = redis.Redis(unix_socket_path=socket, protocol=2, socket_timeout=None)
        yield Store(stack.enter_context(client), config.name, config.redis.shards, clock)


def takes_writes(config: Config, clock: Clock) -> bool:
    """Whether every shard takes writes on a new connection, as it would from a worker that had been restarted."""
    with suppress(ServerError), connect(config, clock) as store:
        for shard in store.shards:
            shard.run("call", [shard.key("probe")], ["DEL", 0])
        return True
    return False


def _client(settings: Redis) -> Any:
    url = revealed(settings.url) or ""
    given = {
        "username": settings.username,
        "password": revealed(settings.password),
        "ssl_ca_certs": settings.ca_file,
        "ssl_certfile": settings.cert_file,
        "ssl_keyfile": settings.key_file,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    # One retry mends a connection that was closed while idle. Longer troubles are the worker's to wait out.
    options |= {"protocol": 2, "socket_timeout": 10, "socket_connect_timeout": 5, "retry": Retry(NoBackoff(), 1)}
    # After a failover, open connections stay with the former primary. A retry connects again, to the new one.
    client = redis.Redis.from_url(url, **options, retry_on_error=[errors.ReadOnlyError, errors.MasterDownError])
    if not client.info("cluster").get("cluster_enabled"):
        return client
    client.close()
    return redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)
