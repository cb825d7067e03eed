import os
import tempfile

import pytest

from pliant.compiler.backend import workers
from pliant.vm.host import host_cpu


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden",
        action="store_true",
        help="write what each pass gives into its cases, and the listings into the docs",
    )


def pytest_configure(config):
    """The tests share a cache of their own, so that they neither fill nor depend on the user's."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        workers._MOST_WORKERS = 0  # The other tests already keep every core busy.
    else:
        folder = tempfile.TemporaryDirectory(prefix="pliant-cache-")
        os.environ["PLIANT_CACHE_DIR"] = folder.name
        os.environ.pop("PLIANT_CACHE_BYTES", None)
        config.add_cleanup(folder.cleanup)


@pytest.fixture
def as_level(monkeypatch):
    """Sets PLIANT_CPU, which a process reads only once."""

    def behave_as(level):
        monkeypatch.setenv("PLIANT_CPU", level)
        host_cpu.cache_clear()

    yield behave_as
    host_cpu.cache_clear()
