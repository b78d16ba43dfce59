import os
from contextlib import contextmanager
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from support.project import Project
from support.servers import UnavailableError, kafka_jars, kafka_server, redis_server
from support.topics import Topics

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_url():
    with redis_server() as url:
        yield url


@contextmanager
def skipping_outside_ci():
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def topics():
    with skipping_outside_ci(), kafka_server() as bootstrap:
        yield Topics(bootstrap)


@pytest.fixture(scope="session")
def local_kafka():
    """For tests that start a broker of their own, to kill or to secure it."""
    with skipping_outside_ci():
        kafka_jars()


@pytest.fixture
def new_project(tmp_path, redis_url):
    numbers = count()
    return lambda: Project(tmp_path / str(next(numbers)), redis_url)


@pytest.fixture
def project(new_project):
    return new_project()
