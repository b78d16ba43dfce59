"""Lets a test be skipped on a developer's machine, but never in CI."""

import os
from contextlib import contextmanager

import pytest

from support.servers import UnavailableError


@contextmanager
def skipping_outside_ci():
    """Skips the test if a program that it needs is not installed. In CI that is a failure instead."""
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
