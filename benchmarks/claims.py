"""Measures the latency of `claim` and `answer` over HTTP, with eight simulated annotators and 100,000 items open.

python -m benchmarks.claims
"""

import http.client
import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from support.project import T0, Project, answers
from support.servers import free_port, kafka_server, redis_server, wait_for

ITEMS = 100_000
ANNOTATORS = 8
ANSWERS_PER_ANNOTATOR = 125
OVERLAP = 2
MEAN_PAUSE_SECONDS = {"five a second each": 0.2, "no pause": 0}


def annotate(port, mean_pause, annotator):
    """Claims and answers items one by one. Returns the latencies in seconds by action, and the items' ids."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    rng = random.Random(annotator)
    latencies = {"claim": [], "answer": []}
    item_ids = []

    def post(action, **fields):
        start = time.perf_counter()
        body = json.dumps({"annotator": annotator, **fields}).encode()
        connection.request("POST", f"/api/tasks/t/{action}", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = json.load(response)
        assert response.status == 200, reply
        latencies[action].append(time.perf_counter() - start)
        return reply

    for _ in range(ANSWERS_PER_ANNOTATOR):
        item_ids.append(post("claim")["items"][0]["id"])
        time.sleep(mean_pause * rng.expovariate(1))
        assert post("answer", id=item_ids[-1], label=True)["recorded"]
    return latencies, item_ids


def measure(title, project, **sections):
    """Fills a queue, serves it, and prints the latencies at each pace."""
    events = ({"id": n, "ts": T0 + n, "x": {f"f{k}": n % (k + 7) / 3 for k in range(10)}} for n in range(ITEMS))
    project.append("events.jsonl", events)
    task = {"classes": [False, True], "queue": {"budget": "3600/hour", "round": "1h", "overlap": OVERLAP}}
    source = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}
    project.configure(events=source, tasks={"t": task}, **sections).run()
    assert project.status()["tasks"]["t"]["queue"]["open"] == ITEMS
    answers_per_item = Counter()
    port = free_port()
    with project.spawn("serve", "--listen", f"127.0.0.1:{port}"), ThreadPoolExecutor(ANNOTATORS) as pool:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/openapi.json"))
        for pace, mean_pause in MEAN_PAUSE_SECONDS.items():
            annotators = [f"annotator-{mean_pause}-{number}" for number in range(ANNOTATORS)]
            results = list(pool.map(partial(annotate, port, mean_pause), annotators))
            for _, item_ids in results:
                assert len(set(item_ids)) == ANSWERS_PER_ANNOTATOR
                answers_per_item.update(item_ids)
            assert max(answers_per_item.values()) == OVERLAP
            for action in ("claim", "answer"):
                milliseconds = [1000 * seconds for latencies, _ in results for seconds in latencies[action]]
                median, tail = np.percentile(milliseconds, [50, 99])
                print(f"{title}, {pace}: {action} median {median:.1f} ms, 99th percentile {tail:.1f} ms", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, redis_server() as url:
        measure("journal in a file", Project(Path(folder, "file"), url))
        with kafka_server() as bootstrap:
            for client in ("kafka-python", "confluent"):
                sections = {"kafka": {"bootstrap": bootstrap, "client": client}, "output": {"topic": client}}
                measure(f"journal in Kafka, {client}", Project(Path(folder, client), url), **sections)


if __name__ == "__main__":
    main()
