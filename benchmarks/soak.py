"""One worker through a long stream with a short window: does memory stay flat, and do scripts stay short?

python -m benchmarks.soak [--events N] [--client confluent]
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from support.project import T0, Project
from support.servers import LocalKafka, LocalRedis
from support.topics import Topics

RATE, WINDOW = 2000, 30  # events a second, and seconds


def events(count):
    rng = random.Random(0)
    pool = [json.dumps({f"f{n}": round(rng.gauss(0, 1), 4) for n in range(10)}).encode() for _ in range(50_021)]
    for n in range(count):
        fields = n, T0 * 1000 + n * 1000 // RATE, n * n % 7, 1 + n * 31 % 97, pool[n % len(pool)]
        yield b'{"id":"e%09d","ts":%d,"country":"c%d","amount":%d,"features":%b}' % fields


def labels(count):
    """For one event in ten, each up to 25 s late."""
    for n in range(0, count, 10):
        late = n * 7919 % (25 * RATE // 10) * 10
        stamp = T0 * 1000 + n * 1000 // RATE
        if late <= n:
            yield b'{"id":"e%09d","ts":%d,"y":%d}' % (n - late, stamp, n * n % 3)


def resident_bytes(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status.get("VmRSS", "0 kB").split()[0]) * 1024


def run(folder, count, client):
    with (
        LocalKafka() as broker,
        LocalRedis("--slowlog-log-slower-than", "20000", "--slowlog-max-len", "100000") as node,
    ):
        topics, server = Topics(broker.bootstrap), node.client()
        event_topic, label_topic = topics.create(4), topics.create(4)
        topics.pour(event_topic, events(count))
        topics.pour(label_topic, labels(count))
        feedback = {"topic": label_topic, "id": "id", "time": "ts", "label": "y", "window": f"{WINDOW}s"}
        project = Project(folder, node.url).configure(
            kafka={"bootstrap": broker.bootstrap, "client": client},
            events={"topic": event_topic, "id": "id", "time": "ts", "features": ["features", "country"]},
            samples={
                "uniform": {"size": 1000},
                "weighted": {"size": 1000, "weight": "amount", "half_life": "5m"},
                "recent": {"size": 100, "by": "country", "every": "1m", "retention": "10m"},
            },
            tasks={"t": {"classes": [0, 1], "feedback": feedback, "queue": {"budget": "100/hour"}}},
        )
        key, tenths = f"streamsample:{{{project.settings['name']}/0}}:events:counts", defaultdict(list)
        started = time.monotonic()
        with project.spawn("run", "--once") as worker:
            while worker.poll() is None:
                read = int(server.hget(key, "accepted") or 0)
                if read < count:
                    tenths[read * 10 // count].append(
                        (resident_bytes(worker.pid), server.info("memory")["used_memory"])
                    )
                time.sleep(0.1)
            assert worker.returncode == 0, (folder / "stderr.log").read_text()
        report, slow = project.status(), [entry["duration"] / 1000 for entry in server.slowlog_get(100_000)]
        assert report["balanced"]
        assert report["tasks"]["t"]["join"]["labels"] == {"matched": sum(1 for _ in labels(count))}
        scripts = server.info("commandstats")["cmdstat_evalsha"]["calls"]

    summary = {"events": count, "seconds": round(time.monotonic() - started)}
    for column, name in enumerate(("worker", "redis")):
        for how in (median, max):
            figures = [how(sample[column] for sample in tenths[tenth]) for tenth in range(10)]
            print(f"{name} MB, {how.__name__} per tenth:", *(f"{figure / 1e6:.1f}" for figure in figures))
            summary[f"{name}_{how.__name__}_spread"] = round(max(figures[1:]) / min(figures[1:]) - 1, 3)
    return summary | {
        "scripts": scripts,
        "over_50_ms": sum(ms > 50 for ms in slow),
        "longest_ms": max(slow, default=None),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--client", default="kafka-python")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), args.events, args.client)))
