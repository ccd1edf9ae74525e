import pytest
from hypothesis import HealthCheck, settings

from gpuco.common.paths import Home
from gpuco.settings.catalog import Catalog
from tests.support.live import Live

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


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
def agent(live):
    """The same, with an agent on two mock cards."""
    live.start()
    return live
