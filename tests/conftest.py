import gc
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpuco.common.paths import Home
from gpuco.settings.catalog import Catalog
from tests.support.live import Live

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A script starts a background command with Ctrl-C ignored, and every command that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure():
    os.environ["PATH"] = f"{Path(__file__).parent / 'support/bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # on busy cores, its threads mostly wait for each other


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the tests have imported


@pytest.fixture(autouse=True)
def _private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCO_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUCO_SPEED", raising=False)


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "home").mkdir(exist_ok=True)
    return Catalog(Home())


@pytest.fixture
def live(tmp_path):
    """The real command, with a home of its own and no agent yet."""
    node = Live(tmp_path)
    yield node
    node.close()


@pytest.fixture
def real_time(live):
    """Give `live` the true clock, so that no grace period or limit can run out because the machine is slow."""
    live.env["GPUCO_SPEED"] = "1"


@pytest.fixture
def agent(live):
    """The same, with an agent on two mock cards."""
    live.start()
    return live


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    """The path of a stand-in libcuda.so.1."""
    library = tmp_path_factory.mktemp("lib") / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).parent / "support/libcuda.c"], check=True)
    return library
