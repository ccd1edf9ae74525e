"""Installs each released commit in an environment of its own, which borrows only the dependencies."""

import os
import resource
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.live import GPUCO

RELEASES = [
    "1b07eac",
    "7036add",
]
# 1b07eac can submit nothing on Python 3.15, so it is shown "unlimited" as earlier Pythons write it.
OLD_LIMITS = (
    "import resource as r; r.getrlimit = lambda n, get=r.getrlimit: tuple(-1 if x >> 63 else x for x in get(n))"
)
REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="session", params=RELEASES)
def old_python(request, tmp_path_factory):
    """The Python that has the release installed."""
    folder = tmp_path_factory.mktemp(f"release-{request.param}")
    archive = folder / "gpuco.tar.gz"
    git = ["git", "-C", REPOSITORY, "archive", "--prefix=gpuco/", "--output", archive, request.param]
    if subprocess.run(git).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"This checkout lacks the commit {request.param}. Run `git fetch --unshallow`.")
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", packages, archive], check=True)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    if resource.RLIM_INFINITY > 0:
        (packages / "limits.pth").write_text(OLD_LIMITS)
    python = str(folder / "venv/bin/python")
    found = subprocess.check_output([python, "-c", "import gpuco; print(gpuco.__file__)"], cwd=folder, text=True)
    assert found.startswith(str(packages))
    return python


def start_released_agent(live, old_python):
    live.program = [old_python, "-m", "gpuco"]
    live.start()
    return live


def end_released_agent(live, how="stopped"):
    """Switch to this version's command, and end the agent: "stopped" by that command, or "killed"."""
    live.program = [GPUCO]
    live.run("agent", "--stop") if how == "stopped" else live.kill()
    live.process.wait()
    (live.work.parent / "agent.out").unlink()  # what a release prints as it ends cannot be fixed any more


def upgrade(live, how="stopped"):
    end_released_agent(live, how)
    live.start()


def assert_kept(old, new, where=""):
    """The new value holds all of the old one, and perhaps more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for position, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{position}]")
    else:
        assert new == old, where
