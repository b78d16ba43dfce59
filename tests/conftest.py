"""Fixtures for all the tests. Those in tests/unit may use only `offline_project`, which starts no server."""

from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from support.project import Project
from support.servers import kafka_jars, kafka_server, redis_server
from support.skipping import skipping_outside_ci
from support.topics import Topics

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_url():
    """The URL of a Redis that the tests share. Each project's keys have a name of their own."""
    with redis_server() as url:
        yield url


@pytest.fixture(scope="session")
def topics():
    """The topics of a Kafka broker that the tests share."""
    with skipping_outside_ci(), kafka_server() as bootstrap:
        yield Topics(bootstrap)


@pytest.fixture(scope="session")
def local_kafka():
    """Makes sure that a test can start a broker of its own, to kill it or to secure it."""
    with skipping_outside_ci():
        kafka_jars()


@pytest.fixture
def new_project(tmp_path, redis_url):
    """A function that makes a new, empty project on the shared Redis."""
    numbers = count()
    return lambda: Project(tmp_path / str(next(numbers)), redis_url)


@pytest.fixture
def project(new_project):
    """An empty project on the shared Redis."""
    return new_project()


@pytest.fixture
def offline_project(tmp_path):
    """An empty project with no Redis, for configs and files. A command that needs Redis would start a private one."""
    return Project(tmp_path / "offline")
