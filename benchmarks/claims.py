"""Eight annotators claim and answer over HTTP, with 100,000 items open: at a brisk pace, and with no pause at all.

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

ITEMS, ANNOTATORS, EACH, OVERLAP = 100_000, 8, 125, 2
PAUSES = {"five a second each": 0.2, "no pause": 0}


def annotate(port, pause, name):
    connection, seconds, ids = http.client.HTTPConnection("127.0.0.1", port), {"claim": [], "answer": []}, []

    rng = random.Random(name)

    def post(verb, **body):
        start = time.perf_counter()
        text = json.dumps({"annotator": name, **body}).encode()
        connection.request("POST", f"/api/tasks/t/{verb}", text, {"Content-Type": "application/json"})
        response = connection.getresponse()
        found = json.load(response)
        assert response.status == 200, found
        seconds[verb].append(time.perf_counter() - start)
        return found

    for _ in range(EACH):
        ids.append(post("claim")["items"][0]["id"])
        time.sleep(pause * rng.expovariate(1))
        assert post("answer", id=ids[-1], label=True)["recorded"]
    return seconds, ids


def measure(title, project, **sections):
    events = ({"id": n, "ts": T0 + n, "x": {f"f{k}": n % (k + 7) / 3 for k in range(10)}} for n in range(ITEMS))
    project.append("events.jsonl", events)
    task = {"classes": [False, True], "queue": {"budget": "3600/hour", "round": "1h", "overlap": OVERLAP}}
    source = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}
    project.configure(events=source, tasks={"t": task}, **sections).run()
    assert project.status()["tasks"]["t"]["queue"]["open"] == ITEMS
    given = Counter()
    with (
        project.spawn("serve", "--listen", f"127.0.0.1:{(port := free_port())}"),
        ThreadPoolExecutor(ANNOTATORS) as pool,
    ):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/openapi.json"))
        for pace, pause in PAUSES.items():
            names = [f"annotator-{pause}-{number}" for number in range(ANNOTATORS)]
            done = list(pool.map(partial(annotate, port, pause), names))
            assert all(len(set(ids)) == EACH for _, ids in done)
            given.update(item for _, ids in done for item in ids)
            assert max(given.values()) == OVERLAP
            for verb in ("claim", "answer"):
                median, tail = np.percentile([1000 * s for seconds, _ in done for s in seconds[verb]], [50, 99])
                print(f"{title}, {pace}: {verb} median {median:.1f} ms, 99th percentile {tail:.1f} ms", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, redis_server() as url:
        measure("journal in a file", Project(Path(folder, "file"), url))
        with kafka_server() as bootstrap:
            for client in ("kafka-python", "confluent"):
                sections = {"kafka": {"bootstrap": bootstrap, "client": client}, "output": {"topic": client}}
                measure(f"journal in Kafka, {client}", Project(Path(folder, client), url), **sections)


if __name__ == "__main__":
    main()
