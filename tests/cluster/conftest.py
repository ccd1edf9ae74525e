import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.live import Live


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        nodes = {}
        for name in ("one", "two"):
            (tmp_path / name).mkdir()
            nodes[name] = stack.enter_context(contextlib.closing(Live(tmp_path / name)))
            nodes[name].env["GPUCO_SPEED"] = "1"
            nodes[name].start()
        yield stack.enter_context(Cluster(nodes))
