"""Reads the Redis server's version, memory and settings, and checks that it can be trusted with the state."""

from dataclasses import dataclass
from typing import Any

from streamsample.errors import ServerError
from streamsample.store.shards import Store


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """What INFO says of the server or, on a cluster, of the primaries that hold this pipeline's shards."""

    version: str
    nodes: int
    idle_nodes: int  # the primaries that hold none of the shards
    used_bytes: int
    limit_bytes: int  # `maxmemory`, or else the machine's memory
    evicting_policy: str | None  # the `maxmemory-policy`, if it may evict the pipeline's keys
    is_persistent: bool


def server_facts(store: Store) -> ServerFacts:
    """Asks the server, or each primary that holds a shard, about itself."""
    client = store.client
    infos: list[dict[str, Any]]
    if hasattr(client, "get_primaries"):  # a Cluster client
        shard_nodes = [client.get_node_from_key(shard.key()) for shard in store.shards]
        nodes_by_name = {node.name: node for node in shard_nodes}
        infos = [client.get_redis_connection(node).info() for node in nodes_by_name.values()]
        idle_nodes = len(client.get_primaries()) - len(nodes_by_name)
    else:
        infos = [client.info()]
        idle_nodes = 0
    # The state has no time to live, so the volatile- policies leave it alone.
    policies = [info.get("maxmemory_policy", "") for info in infos]
    evicting_policy = next((policy for policy in policies if policy.startswith("allkeys")), None)
    return ServerFacts(
        version=str(infos[0]["redis_version"]),
        nodes=len(infos),
        idle_nodes=idle_nodes,
        used_bytes=sum(info["used_memory"] for info in infos),
        limit_bytes=sum(info.get("maxmemory") or info.get("total_system_memory", 0) for info in infos),
        evicting_policy=evicting_policy,
        is_persistent=all(info.get("aof_enabled") for info in infos),
    )


def require_supported(facts: ServerFacts) -> None:
    """Raises ServerError if the server is too old, or may evict keys."""
    major_version = int(facts.version.partition(".")[0])
    if major_version < 7:
        raise ServerError(f"Redis is version {facts.version}; it should be 7.0 or newer")
    if facts.evicting_policy:
        raise ServerError(
            f"Redis has maxmemory-policy {facts.evicting_policy}, so it may evict samples and waiting events; "
            "set maxmemory-policy to noeviction"
        )
