"""Asks logind what it does when a user logs out, and turns lingering on.

Its running settings are asked for, so drop-ins and each distribution's defaults need no reading here.
"""

from __future__ import annotations

import subprocess

from gpuco.common.errors import GpucoError
from gpuco.common.users import user_name

TIMEOUT_S = 15.0
FIRST_USER_ID = 1000  # logind leaves the shared memory of system users alone


class Logind:
    def __init__(self) -> None:
        self._settings = _properties()

    @property
    def is_running(self) -> bool:
        return bool(self._settings)

    def ends_sessions_of(self, uid: int) -> bool:
        """Whether it kills what is left in this user's session at its logout. Lingering does not prevent that."""
        only, excluded = (self._settings.get(key, "").split() for key in ("KillOnlyUsers", "KillExcludeUsers"))
        if (name := user_name(uid)) in (excluded or ["root"]):
            return False
        return name in only if only else self._settings.get("KillUserProcesses") == "yes"

    def deletes_memory_of(self, uid: int) -> bool:
        return self._settings.get("RemoveIPC", "yes") == "yes" and uid >= FIRST_USER_ID


def is_lingering(uid: int) -> bool:
    return _properties(str(uid)).get("Linger") == "yes"


def enable_lingering(uid: int) -> str | None:
    """Return why it could not be done, if so. Nobody is asked for a password."""
    return problem_of(["loginctl", "enable-linger", user_name(uid), "--no-ask-password"])


def problem_of(argv: list[str], environment: dict[str, str] | None = None) -> str | None:
    """Run one of systemd's commands, and return what it said if it failed."""
    try:
        done = _run(argv, environment)
    except OSError as error:
        return f"{argv[0]}: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"{argv[0]} did not answer"
    return (" ".join(done.stderr.split()).rstrip(".") or f"{argv[0]} failed") if done.returncode else None


def _properties(*user: str) -> dict[str, str]:
    """Return logind's properties of a user, or without one its own. There are none where it does not run."""
    try:
        shown = _run(["loginctl", "show-user", *user])
    except OSError:
        return {}
    except subprocess.TimeoutExpired:
        raise GpucoError(
            "logind does not answer, so jobs may not survive a logout. See `systemctl status systemd-logind`."
        ) from None
    return dict(line.split("=", 1) for line in shown.stdout.splitlines() if "=" in line)


def _run(argv: list[str], environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=TIMEOUT_S
    )
