"""One lab of three nodes for the whole session. A test may leave it broken, and the next gets it mended."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.cluster.transport.lab.machines import Lab


@pytest.fixture(scope="session")
def _lab_of_three(tmp_path_factory):
    if os.geteuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("only the real root can be several users")
    with contextlib.closing(Lab(tmp_path_factory.mktemp("lab-of-three"))) as lab:
        lab.start()
        yield lab


@pytest.fixture
def lab(_lab_of_three):
    _lab_of_three.mend()
    return _lab_of_three
