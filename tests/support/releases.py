"""Installs each released commit in an environment of its own, which borrows only the dependencies."""

import os
import resource
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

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
