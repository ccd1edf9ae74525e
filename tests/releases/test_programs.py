"""A program that follows a release's manual works on that release, and on this version."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import TIMEOUT_S

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("version", ["released", "current"])
@pytest.mark.parametrize(
    ("old_python", "name"),
    [("1b07eac", "client.py"), ("7036add", "executor.py"), ("7036add", "commands.sh")],
    indirect=["old_python"],
)
def test_a_program_keeps_working(live, old_python, name, version):
    python = old_python if version == "released" else sys.executable
    live.program = [python, "-m", "gpuco"]
    live.start()
    argv, environment = [python if name.endswith(".py") else "sh", PROGRAMS / name], live.env | {"PYTHON": python}
    options = {"cwd": live.work, "stdin": subprocess.DEVNULL, "text": True, "timeout": 2 * TIMEOUT_S}
    assert subprocess.check_output(argv, env=environment, **options) == "all is well\n"
