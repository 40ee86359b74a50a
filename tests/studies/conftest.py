from multiprocessing import forkserver

import pytest

import tests.support.processes  # noqa: F401


@pytest.fixture(autouse=True, scope="package")
def server():
    """A process has one fork server. It should be the tests' own, which imports more than a sweep's."""
    forkserver.ensure_running()
