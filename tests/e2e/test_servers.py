"""Workers on servers that fail, fill up, are wiped or are clustered."""

import os
import signal

from support import faults
from support.project import Project
from support.servers import LocalCluster, LocalRedis, wait_for
from support.small_pipeline import configure, events, results


def events_read(project):
    return project.status()["sources"]["events"]["read"]


def test_a_short_fault_run(tmp_path, local_kafka):
    summary = faults.run(tmp_path, 20_000, kills=1)
    assert summary["outcomes"]["observed"] > 1000
    assert summary["repeated_rows"] > 0  # what Redis lost was really done again


def test_a_cluster_gives_what_one_server_does(project, tmp_path):
    with LocalCluster() as cluster:
        clustered = configure(Project(tmp_path / "clustered", cluster.url), shards=8).run()
        assert all(node.client().dbsize() for node in cluster.nodes)
        assert results(clustered) == results(configure(project).run())
        clustered.ok("reset", "task", "t")
        assert clustered.run().outcomes("t") == project.outcomes("t")
        too_few_shards = configure(Project(tmp_path / "few_shards", cluster.url))
        assert "primaries hold no shard" in too_few_shards.ok("check").out


def test_a_redis_that_may_evict_is_refused(tmp_path):
    with LocalRedis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as server:
        project = configure(Project(tmp_path, server.url))
        assert "set maxmemory-policy to noeviction" in project.fails("run")
        assert server.client().dbsize() == 0


def test_when_redis_is_full_the_labels_that_free_it_still_get_in(tmp_path, topics):
    event_topic = topics.create()
    label_topic = topics.create()
    topics.pour(event_topic, [event | {"noise": os.urandom(500).hex()} for event in events(0, 20_000)])
    with LocalRedis("--maxmemory", "6mb") as server:
        project = Project(tmp_path, server.url)
        configure(project, {"topic": event_topic}, {"topic": label_topic}, kafka={"bootstrap": topics.bootstrap})
        with project.spawn("run") as worker:
            wait_for(lambda: list(project.status()["workers"].values()) == ["Redis is out of memory"])
            assert events_read(project) < 20_000
            topics.pour(label_topic, events(0, 20_000)[::10])
            wait_for(lambda: events_read(project) == 20_000)
            worker.terminate()
            assert worker.wait(20) == 0
        assert project.run().status()["tasks"]["t"]["join"]["events"]["observed"] == 2000
    assert (tmp_path / "stderr.log").read_text().count("reading topic") == 1  # it never left the group


def test_a_wipe_stops_a_running_worker(project, topics):
    topic = topics.create()
    topics.send(topic, events(0, 10))
    project.configure(kafka={"bootstrap": topics.bootstrap}, events={"topic": topic})
    with project.spawn("run") as worker:
        wait_for(lambda: events_read(project))
        project.wipe_redis()
        assert worker.wait(20) == 1
    assert "--rebuild" in (project.folder / "stderr.log").read_text()


def test_workers_share_the_topics_are_restarted_and_leave_the_group_on_sigterm(project, topics):
    topic = topics.create(4)
    topics.send(topic, events(0, 1000), key="id")
    project.configure(kafka={"bootstrap": topics.bootstrap, "session_timeout": "3s"}, events={"topic": topic})
    group = f"streamsample.{project.settings['name']}"

    def member_count():
        with topics.admin() as admin:
            return len(admin.describe_groups([group])[group]["members"])

    def worker_pids():
        return {int(name.rpartition("-")[2]) for name in project.status()["workers"]}

    with project.spawn("run", "--workers", "2") as parent:
        wait_for(lambda: len(worker_pids()) == 2 and member_count() == 2)
        assert "stop the workers first" in project.fails("reset", "sample", "any")
        first_pids = worker_pids()
        os.kill(min(first_pids), signal.SIGKILL)
        wait_for(lambda: worker_pids() - first_pids)
        topics.send(topic, events(1000, 2000), key="id")
        wait_for(lambda: events_read(project) == 2000 and member_count() == 2)
        parent.terminate()
        assert parent.wait(20) == 0
        assert member_count() == 0
