"""Makes Redis lose its latest writes, without a restart."""


def snapshot(store):
    """Returns a function that takes the store back to this moment, as a failover to a lagging replica does."""
    client = store.client

    def keys():
        return list(client.scan_iter(f"streamsample:{{{store.name}/*", count=10_000))

    dumps = {key: client.dump(key) for key in keys()}

    def restore():
        for key in keys():
            client.delete(key)
        for key, dump in dumps.items():
            client.restore(key, 0, dump)

    return restore
