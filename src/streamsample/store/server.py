"""What Redis says of itself."""

from dataclasses import dataclass
from typing import Any

from streamsample.errors import ServerError
from streamsample.store.shards import Store


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """On a cluster: of the primaries that hold this pipeline's shards."""

    version: str
    nodes: int
    idle_nodes: int
    used_bytes: int
    limit_bytes: int
    evicting_policy: str | None
    is_persistent: bool


def server_facts(store: Store) -> ServerFacts:
    client, idle = store.client, 0
    infos: list[dict[str, Any]]
    if hasattr(client, "get_primaries"):
        nodes = {(node := client.get_node_from_key(shard.key())).name: node for shard in store.shards}
        infos = [client.get_redis_connection(node).info() for node in nodes.values()]
        idle = len(client.get_primaries()) - len(nodes)
    else:
        infos = [client.info()]
    # No key of ours has a time to live, so the volatile- policies leave them alone.
    policies = [info["maxmemory_policy"] for info in infos if info.get("maxmemory_policy", "").startswith("allkeys")]
    return ServerFacts(
        version=str(infos[0]["redis_version"]),
        nodes=len(infos),
        idle_nodes=idle,
        used_bytes=sum(info["used_memory"] for info in infos),
        limit_bytes=sum(info.get("maxmemory") or info.get("total_system_memory", 0) for info in infos),
        evicting_policy=policies[0] if policies else None,
        is_persistent=all(info.get("aof_enabled") for info in infos),
    )


def refuse_unfit(facts: ServerFacts) -> None:
    if int(facts.version.partition(".")[0]) < 7:
        raise ServerError(f"Redis is version {facts.version}; it should be 7.0 or newer")
    if facts.evicting_policy:
        raise ServerError(
            f"Redis has maxmemory-policy {facts.evicting_policy}, so it may evict samples and waiting events; "
            "set maxmemory-policy to noeviction"
        )
