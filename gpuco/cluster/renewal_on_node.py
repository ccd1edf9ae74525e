"""Carries out a `retry` or an `edit --current-code` for a node's own jobs that was typed on another machine.

Their code is on their node, so that takes the snapshot. It does so in a process with the user's home, and not Ray's.
"""

from __future__ import annotations

import json
import os
import pwd
import subprocess
import sys
from typing import Any

from gpuco.client.snapshot.renewal import call_with_current_code
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.protocol.wire import error_reply

TIMEOUT_S = 50.0


def run(gpuco_home: str, request: str, arguments: dict[str, Any]) -> bytes:
    """Return the reply, as an agent would send it."""
    environment = os.environ | {"HOME": pwd.getpwuid(os.getuid()).pw_dir, "GPUCO_HOME": gpuco_home}
    argv, given = [sys.executable, "-m", __name__, request], json.dumps(arguments).encode()
    try:
        return subprocess.check_output(argv, input=given, env=environment, cwd="/", timeout=TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        problem = "The job's node could not take its current code. Run the command on that node itself."
        return json.dumps(error_reply(GpucoError(problem))).encode()


def main(request: str) -> None:
    try:
        changes = call_with_current_code(Home(), requests.Request(request), **json.load(sys.stdin))
    except GpucoError as error:
        print(json.dumps(error_reply(error)))
    else:
        print(json.dumps({"result": changes}))


if __name__ == "__main__":
    main(sys.argv[1])
