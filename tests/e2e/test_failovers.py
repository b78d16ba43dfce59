"""Redis fails over or loses its latest writes, and workers are killed."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import redis
import urllib3

from streamsample.core import times
from streamsample.worker.assembly import open_worker
from streamsample.worker.health import why_not_alive
from support.project import T0, Project
from support.servers import LocalRedis, Proxy, wait_for

SOURCE = {"id": "id", "time": "ts"}


def events(start, stop):
    return [{"id": n, "ts": T0 + 60 * n} for n in range(start, stop)]


def records_read(project):
    return project.status()["sources"]["events"]["read"]


def topic_job(project, topics, **sections):
    topics.send(topic := topics.create(), events(0, 10))
    project.configure(kafka={"bootstrap": topics.bootstrap}, events=SOURCE | {"topic": topic}, **sections)
    return topic


@contextmanager
def replicated_redis():
    """Yields one address, and a function that fails it over. Open connections stay with the old primary."""
    options = ("--repl-diskless-sync-delay", "0")
    with LocalRedis(*options) as old, LocalRedis(*options) as new, Proxy(old.port) as proxy:
        new.client().replicaof("127.0.0.1", old.port)
        wait_for(lambda: new.client().info()["master_link_status"] == "up")

        def fail_over():
            wait_for(lambda: new.client().dbsize() == old.client().dbsize())
            new.client().replicaof("NO", "ONE")
            proxy.target = new.port
            old.client().replicaof("127.0.0.1", new.port)

        yield f"redis://127.0.0.1:{proxy.port}", fail_over


def test_a_worker_follows_a_failover_behind_one_address(tmp_path, topics):
    with replicated_redis() as (url, fail_over):
        topic = topic_job(project := Project(tmp_path, url), topics)
        with project.spawn("run"):
            wait_for(lambda: records_read(project) == 10)
            fail_over()
            topics.send(topic, events(10, 20))
            wait_for(lambda: records_read(project) == 20, 15)


def test_serve_follows_a_failover_behind_one_address(tmp_path):
    with replicated_redis() as (url, fail_over):
        project = Project(tmp_path, url)
        task = {"classes": [False, True], "queue": {"budget": "24/hour"}}
        project.configure(events=SOURCE | {"path": project.append("events.jsonl", events(0, 10))}, tasks={"t": task})
        with project.run().serve() as address:
            fail_over()
            reply = urllib3.request("POST", f"{address}/api/tasks/t/claim", json={"annotator": "ann"}, retries=False)
            assert reply.status == 200, reply.data


def test_a_worker_that_waits_for_a_redis_that_new_connections_reach_is_not_healthy(project, topics, monkeypatch):
    topic_job(project, topics)

    def refuse(*_):
        raise redis.ReadOnlyError("You can't write against a read only replica.")

    with project.session() as session, open_worker(session) as worker:
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            wait_for(lambda: records_read(project) == 10)
            monkeypatch.setattr(session.store.client, "evalsha", refuse)
            wait_for(lambda: why_not_alive(worker, 2 * times.SECOND), 10)
            monkeypatch.undo()
            wait_for(lambda: not why_not_alive(worker, 2 * times.SECOND), 10)
        finally:
            worker.stop.set()
            thread.join()


def snapshot(project, shard="*"):
    """Returns a function that takes the pipeline's keys back to now, as a failover to a lagging replica does."""
    client = redis.Redis.from_url(project.settings["redis"]["url"], protocol=2)
    pattern = f"streamsample:{{{project.settings['name']}/{shard}}}:*"
    dumps = {key: client.dump(key) for key in client.scan_iter(pattern)}

    def go_back():
        with client.pipeline() as transaction:
            transaction.delete(*client.scan_iter(pattern))
            for key, dump in dumps.items():
                transaction.restore(key, 0, dump, replace=True)
            transaction.execute()

    return go_back


@pytest.mark.parametrize("shard", ["*", "1"])
def test_a_reset_that_redis_has_lost_stops_the_worker_until_it_is_made_again(project, topics, shard):
    topic_job(project, topics, shards=2, samples={"s": {"rate": 1}})
    go_back = snapshot(project.run(), shard)
    project.ok("reset", "sample", "s")
    with project.spawn("run") as worker:
        wait_for(lambda: project.rows("sample", "s"))
        go_back()
        assert worker.wait(10) == 1
    assert "`streamsample reset sample s`" in (project.folder / "stderr.log").read_text()
    assert "`streamsample reset sample s`" in project.fails("run", "--once")
    project.ok("reset", "sample", "s")
    assert len(project.run().rows("sample", "s")) == 10


def test_a_fingerprint_that_redis_has_lost_is_stored_again(project, topics):
    topic_job(project, topics)
    go_back = snapshot(project.run())
    with project.configure(samples={"added": {"size": 5}}).spawn("run") as worker:
        wait_for(lambda: project.rows("sample", "added"))
        go_back()
        wait_for(lambda: project.rows("sample", "added"))
        worker.terminate()
        assert worker.wait(20) == 0
    assert "does not fit the stored state" in project.configure(samples={"added": {"size": 6}}).fails("run", "--once")


def test_each_real_rebuild_is_journalled(project):
    project.configure(events={"path": project.append("events.jsonl", events(0, 10))}).run("--rebuild").run("--rebuild")
    project.wipe_redis()
    project.run("--rebuild").run("--rebuild")
    assert [entry.get("is_rebuild", False) for entry in project.written("journal")] == [False, True]


def test_a_worker_that_keeps_being_killed_is_restarted_ever_more_slowly(project, topics):
    topic_job(project, topics)
    killed = set()
    pauses = []

    def new_workers():
        listing = subprocess.run(["pgrep", "-P", str(parent.pid), "-f", "spawn_main"], capture_output=True, check=False)
        return set(map(int, listing.stdout.split())) - killed

    with project.spawn("run", "--workers", "2") as parent:
        wait_for(lambda: len(new_workers()) == 2)
        for _ in range(3):
            for pid in new_workers():
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            since = time.monotonic()
            wait_for(lambda: len(new_workers()) == 2)
            pauses.append(time.monotonic() - since)
        parent.terminate()
        parent.wait(20)
    assert pauses[2] >= 2
