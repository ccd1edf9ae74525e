"""Tells a full installation from a client alone, as `pip install --no-deps` leaves it, and finds a full one.

A light client needs only `cloudpickle`. It has `Client`, `Executor`, the Hydra launcher, `gpuco.progress` and
`gpuco.report`. It starts the agent from a full gpuco on the `PATH`, and must have that agent's version. Its `gpuco`
command runs a plain `submit` itself, and passes everything else on to the full one.
"""

from __future__ import annotations

import os
import sys

from gpuco.common.errors import GpucoError

AGENT_MODULES = ("chardet", "plotext", "psutil", "pynvml", "rich", "sklearn", "textual", "tomli", "tomli_w")
CLIENT_ONLY = "(client only)"  # in the output of --version
NO_FULL_INSTALLATION = (
    "This environment has only gpuco's client, and no full gpuco is on the PATH. Install one with `pipx install`, "
    "or start an agent from one with `gpuco agent --detach`."
)


def is_client_only() -> bool:
    return not all(any(finder.find_spec(name, None) for finder in sys.meta_path) for name in AGENT_MODULES)


def own_command(module: str = "gpuco") -> list[str]:
    """Return the command that runs a module of this installation. `-m` would import the user's `random.py`, say."""
    program = "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    return [sys.executable, "-c", f"{program}runpy.run_module({module!r}, run_name='__main__')"]


def full_gpuco() -> list[str]:
    """Return the command that runs a full installation: this one, or else the first on the PATH."""
    if not is_client_only():
        return [sys.executable, "-m", "gpuco"]
    import subprocess

    for folder in filter(os.path.isabs, os.get_exec_path()):
        try:
            answer = subprocess.run([path := os.path.join(folder, "gpuco"), "--version"], capture_output=True)
        except OSError:
            continue
        if answer.returncode == 0 and CLIENT_ONLY.encode() not in answer.stdout:
            return [path]
    raise GpucoError(NO_FULL_INSTALLATION)
