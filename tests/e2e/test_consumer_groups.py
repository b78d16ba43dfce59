"""Consumer groups that a second copy or a foreign consumer also uses. Every test runs with each client library."""

import time
from contextlib import closing, suppress

import kafka
import pytest

from streamsample.config.servers import Kafka
from streamsample.core.times import system_clock
from streamsample.errors import UnavailableError
from streamsample.transport.kafka.connect import open_client
from support.kafka_scenarios import CLIENTS, SOURCE, downgrade_state, event_status, events
from support.project import Project
from support.servers import LocalKafka, LocalRedis, wait_for


@pytest.fixture(params=CLIENTS)
def project(project, topics, request):
    return project.configure(kafka={"bootstrap": topics.bootstrap, "client": request.param})


@pytest.fixture
def second_copy(project, tmp_path):
    """Makes a copy of the project's config, with another Redis and another folder."""
    with LocalRedis() as server:
        copy = Project(tmp_path / "copy")
        yield lambda: copy.configure(**project.settings | {"redis": {"url": server.url}})


def test_a_second_copy_with_another_redis_takes_no_partitions(project, topics, second_copy):
    topic = topics.create(4)
    topics.pour(topic, events(0, 100))
    project.configure(events=SOURCE | {"topic": topic})
    copy = second_copy()
    group = f"streamsample.{project.settings['name']}"
    with project.spawn("run") as first:
        wait_for(lambda: event_status(project)["read"] == 100)
        with copy.spawn("run") as second:
            wait_for(lambda: event_status(copy)["read"])
            topics.pour(topic, events(100, 200))
            wait_for(lambda: event_status(project)["read"] == event_status(copy)["read"] == 200, 15)
            wait_for(lambda: topics.committed(group) == 200, 15)
            for worker in (first, second):
                worker.terminate()
                worker.wait(20)

    topics.pour(topic, events(200, 300))
    for rebuilt, committed in ((copy, 200), (project, 300)):
        rebuilt.wipe_redis()
        rebuilt.run("--rebuild")
        assert topics.committed(group) == committed


def test_two_copies_that_both_had_the_group_end_up_in_separate_groups(project, topics, second_copy):
    topic = topics.create(4)
    topics.pour(topic, events(0, 100))
    project.configure(events=SOURCE | {"topic": topic})
    copies = [project.run(), second_copy().run()]
    for copy in copies:
        downgrade_state(copy)
    with copies[0].spawn("run"), copies[1].spawn("run"):
        wait_for(lambda: all(copy.status()["workers"] for copy in copies))
        time.sleep(2)
        topics.pour(topic, events(100, 200))
        wait_for(lambda: all(event_status(copy)["read"] == 200 for copy in copies), 30)


def test_status_shows_the_lag_of_partitions_that_nobody_reads(project, topics):
    topic = topics.create(2)
    topics.pour(topic, events(0, 10))
    project.configure(events=SOURCE | {"topic": topic}).run()
    topics.pour(topic, events(10, 30))
    assert event_status(project)["lag"] == 20

    group = f"streamsample.{project.settings['name']}"
    with (
        closing(kafka.KafkaConsumer(topic, bootstrap_servers=topics.bootstrap, group_id=group)) as other_consumer,
        project.spawn("run"),
    ):

        def has_half():
            other_consumer.poll(100)
            return len(other_consumer.assignment()) == 1 and project.status()["workers"]

        def read_plus_lag():
            source = event_status(project)
            return source["read"] + source["lag"]

        wait_for(has_half)
        topics.pour(topic, events(30, 70))
        wait_for(lambda: has_half() and read_plus_lag() == 70, 15)
        assert event_status(project)["lag"] >= 20


@pytest.mark.parametrize("name", CLIENTS)
def test_a_group_can_be_described_on_a_new_cluster_and_after_its_restart(name):
    def describe():
        with suppress(UnavailableError):
            return client.group("unused")

    with LocalKafka() as broker:
        settings = Kafka.parse({"bootstrap": broker.bootstrap, "client": name})
        with closing(open_client(settings, system_clock)) as client:
            assert wait_for(describe) == (set(), False)
            broker.kill()
            broker.start()
            assert wait_for(describe, 45) == (set(), False)
