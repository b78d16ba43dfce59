"""One worker through a long stream with a short window: does memory stay flat, and do scripts stay short?

python -m benchmarks.soak [--events N] [--client confluent]
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from support.project import T0, Project
from support.servers import LocalKafka, LocalRedis
from support.topics import Topics

RATE = 2000  # events a second
WINDOW_S = 30
SLOW_LOG = ("--slowlog-log-slower-than", "20000", "--slowlog-max-len", "100000")  # of commands over 20 ms


def events(count):
    rng = random.Random(0)
    pool = [json.dumps({f"f{n}": round(rng.gauss(0, 1), 4) for n in range(10)}).encode() for _ in range(50_021)]
    for n in range(count):
        fields = n, T0 * 1000 + n * 1000 // RATE, n * n % 7, 1 + n * 31 % 97, pool[n % len(pool)]
        yield b'{"id":"e%09d","ts":%d,"country":"c%d","amount":%d,"features":%b}' % fields


def labels(count):
    """Yields labels in time order for one event in ten, each up to 25 s after its event."""
    for n in range(0, count, 10):
        events_ago = n * 7919 % (25 * RATE // 10) * 10
        time_ms = T0 * 1000 + n * 1000 // RATE
        if events_ago <= n:
            yield b'{"id":"e%09d","ts":%d,"y":%d}' % (n - events_ago, time_ms, n * n % 3)


def resident_bytes(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status.get("VmRSS", "0 kB").split()[0]) * 1024


def configure(project, topics, client, count):
    """Puts the traffic on two topics, and configures the project to read them."""
    event_topic = topics.create(4)
    label_topic = topics.create(4)
    topics.pour(event_topic, events(count))
    topics.pour(label_topic, labels(count))
    feedback = {"topic": label_topic, "id": "id", "time": "ts", "label": "y", "window": f"{WINDOW_S}s"}
    return project.configure(
        kafka={"bootstrap": topics.bootstrap, "client": client},
        events={"topic": event_topic, "id": "id", "time": "ts", "features": ["features", "country"]},
        samples={
            "uniform": {"size": 1000},
            "weighted": {"size": 1000, "weight": "amount", "half_life": "5m"},
            "recent": {"size": 100, "by": "country", "every": "1m", "retention": "10m"},
        },
        tasks={"t": {"classes": [0, 1], "feedback": feedback, "queue": {"budget": "100/hour"}}},
    )


def watch_memory(project, server, count):
    """Runs the worker to the end. Returns its and Redis's sizes in bytes, as a list for each tenth of the events."""
    counts_key = f"streamsample:{{{project.settings['name']}/0}}:events:counts"
    worker_sizes = [[] for _ in range(10)]
    redis_sizes = [[] for _ in range(10)]
    with project.spawn("run", "--once") as worker:
        while worker.poll() is None:
            events_read = int(server.hget(counts_key, "accepted") or 0)
            if events_read < count:
                tenth = events_read * 10 // count
                worker_sizes[tenth].append(resident_bytes(worker.pid))
                redis_sizes[tenth].append(server.info("memory")["used_memory"])
            time.sleep(0.1)
        assert worker.returncode == 0, (project.folder / "stderr.log").read_text()
    return {"worker": worker_sizes, "redis": redis_sizes}


def run(folder, count, client):
    with LocalKafka() as broker, LocalRedis(*SLOW_LOG) as node:
        server = node.client()
        project = configure(Project(folder, node.url), Topics(broker.bootstrap), client, count)
        started = time.monotonic()
        memory = watch_memory(project, server, count)
        status = project.status()
        slow_commands_ms = [entry["duration"] / 1000 for entry in server.slowlog_get(100_000)]
        assert status["balanced"]
        assert status["tasks"]["t"]["join"]["labels"] == {"matched": sum(1 for _ in labels(count))}
        scripts = server.info("commandstats")["cmdstat_evalsha"]["calls"]

    summary = {"events": count, "seconds": round(time.monotonic() - started)}
    for process, sizes_by_tenth in memory.items():
        for statistic in (median, max):
            sizes = list(map(statistic, sizes_by_tenth))
            print(f"{process} MB, {statistic.__name__} per tenth:", *(f"{size / 1e6:.1f}" for size in sizes))
            after_warm_up = sizes[1:]
            summary[f"{process}_{statistic.__name__}_spread"] = round(max(after_warm_up) / min(after_warm_up) - 1, 3)
    return summary | {
        "scripts": scripts,
        "over_50_ms": sum(ms > 50 for ms in slow_commands_ms),
        "longest_ms": max(slow_commands_ms, default=None),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--client", default="kafka-python")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), args.events, args.client)))
