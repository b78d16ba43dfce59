"""What a worker shows of itself."""

import json
import socket
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamsample.worker.assembly import open_worker
from streamsample.worker.endpoints import serving
from support.project import T0, Project
from support.servers import LocalRedis, free_port, wait_for

EVENTS = [{"id": n, "ts": T0 + n} for n in range(100)]


def get(port, path):
    with suppress(urllib.error.URLError):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
    return None, ""


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        (
            sample.name.removeprefix("streamsample_"),
            *(v for k, v in sample.labels.items() if k != "pipeline"),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_readiness_and_logs_through_a_redis_restart(tmp_path, topics):
    topics.send(topic := topics.create(), [*EVENTS, b"broken"])
    port = free_port()
    with LocalRedis("--appendonly", "yes") as server:
        project = Project(tmp_path, server.url).configure(
            kafka={"bootstrap": topics.bootstrap, "session_timeout": "3s"},
            events={"topic": topic, "id": "id", "time": "ts"},
            samples={"s": {"size": 5}},
            monitoring={"listen": f"127.0.0.1:{port}", "log_format": "json"},
        )
        with project.spawn("run") as worker:
            wait_for(lambda: metrics(port).get(("sample_events", "offered", "s")) == 100)
            expected = {
                ("records", "dead", "events"): 1,
                ("warning", "dead", "events"): 1,
                ("lag_records", "events"): 0,
                ("clock_seconds", "events"): T0 + 99,
                ("worker_ready",): 1,
            }
            assert expected.items() <= metrics(port).items()

            server.kill()
            wait_for(lambda: get(port, "/readyz")[1].startswith("waiting: Redis"))
            topics.send(topic, EVENTS)
            time.sleep(4)  # past the session's time-out
            assert (get(port, "/healthz")[0], get(port, "/readyz")[0], metrics(port)["worker_ready",]) == (200, 503, 0)
            server.start()
            wait_for(lambda: metrics(port).get(("records", "accepted", "events")) == 200)
            wait_for(lambda: get(port, "/readyz") == (200, "ok\n"))
            worker.terminate()
            assert worker.wait(20) == 0

    lines = [json.loads(line) for line in (tmp_path / "stderr.log").read_text().splitlines()]
    assert {line["pipeline"] for line in lines} == {project.settings["name"]}
    first_words = [line["message"].split()[0] for line in lines if "dead letters" not in line["message"]]
    assert first_words == ["reading", "waiting:", "going"]  # it joined the group once


def test_a_worker_that_lives_but_consumes_nothing_is_not_healthy(project, topics):
    topics.send(topic := topics.create(), EVENTS)
    port = free_port()
    monitoring = {"listen": f"127.0.0.1:{port}", "stall_after": "1500ms"}
    project.configure(kafka={"bootstrap": topics.bootstrap}, events={"topic": topic}, monitoring=monitoring)
    with project.session() as session, open_worker(session) as worker, serving(session, worker):
        source = worker.consumers[0].source
        source.pause = lambda _: None  # a partition is assigned paused, so it is never resumed
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            wait_for(lambda: source.positions() and get(port, "/healthz")[0] == 503)
            assert time.monotonic() - worker.last_turn < 1.5
            del source.pause
            wait_for(lambda: get(port, "/healthz")[0] == 200)
            source.has_joined = False  # a rebalance that never ends
            assert get(port, "/readyz") == (503, "joining the consumer group\n")
            wait_for(lambda: get(port, "/healthz")[0] == 503)
        finally:
            worker.stop.set()
            thread.join()


def test_the_endpoints_listen_on_ipv6(project):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
            port = probe.getsockname()[1]
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    project.append("events.jsonl", EVENTS)
    project.configure(
        events={"path": "events.jsonl"}, samples={"s": {"size": 5}}, monitoring={"listen": f"[::1]:{port}"}
    )
    with (
        project.session() as session,
        open_worker(session) as worker,
        serving(session, worker),
        urllib.request.urlopen(f"http://[::1]:{port}/metrics", timeout=20) as response,
    ):
        assert response.status == 200
