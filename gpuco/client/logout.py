"""Sees to it that jobs survive their user's logout, before a submission and when an agent is started.

Asking logind takes as long as a submit. So a good outcome is remembered, until something changes that bears on it.
"""

from __future__ import annotations

import contextlib
import os

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, NoAgentError, VersionMismatchError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    Restart = Callable[[Sequence[str]], None]

LINGER_FOLDER = "/var/lib/systemd/linger"
SHARED_FOLDER = "/dev/shm"  # for the users of a system agent, who have no state folder
SAFE, FORBIDDEN = "safe", "forbidden"

_tried: set[str] = set()  # circumstances, so that one program is told once


def survive_logout(home: Home, other_pids: Sequence[int] = (), restart: Restart | None = None) -> None:
    """Do what is needed for the running agent, its jobs and `other_pids`, and say so. A failure is said every time.

    `restart` starts the agent again behind the given words. Only whoever has just started it knows how.
    """
    if home.is_cluster or "GPUCO_JOB_ID" in os.environ or not os.path.exists(home.socket):
        return
    circumstances = _circumstances(home)
    if circumstances in _tried and not other_pids:
        return
    try:
        known = None if other_pids else _recall(home, circumstances)
        if known == SAFE or (known == FORBIDDEN and not call(home, requests.LOGOUT)["may_prevent"]):
            return
        if outcome := _prevent(home, other_pids, restart):
            _remember(home, outcome)
    except (NoAgentError, VersionMismatchError):  # the caller's next request meets that too
        return
    except GpucoError as error:
        print_notice(f"warning: {error}")
    _tried.add(_circumstances(home))


def logout_warnings(home: Home, may_prevent: bool) -> list[str]:
    """Return what a logout would do now, with the remedy. `may_prevent` is the config's word, if no agent runs."""
    from gpuco.client.logind import Logind
    from gpuco.client.logout_risk import LogoutRisk, movable_pids

    try:
        if not (manager := Logind()).is_running:
            return []
        pids = [] if home.is_system else [os.getpid()]  # the next agent would start beside this process
        with contextlib.suppress(GpucoError):
            agent = call(home, requests.LOGOUT)
            pids, may_prevent = movable_pids(home, agent["pids"]), agent["may_prevent"]
        return list(filter(None, [LogoutRisk(home, manager, pids).describe(may_prevent)]))
    except GpucoError as error:
        return [str(error)]


def _prevent(home: Home, other_pids: Sequence[int], restart: Restart | None) -> str | None:
    """Return the outcome to remember; or None, if the next command is to try again."""
    from gpuco.client.logind import Logind
    from gpuco.client.logout_risk import LogoutRisk, movable_pids

    if not (manager := Logind()).is_running:
        return SAFE
    agent = call(home, requests.LOGOUT)
    risk = LogoutRisk(home, manager, [*movable_pids(home, agent["pids"]), *other_pids])
    if not agent["may_prevent"]:
        if warning := risk.describe(is_allowed=False):
            print_notice(f"warning: {warning}")
        return FORBIDDEN
    has_jobs = len(agent["pids"]) > 1  # which a restart would leave behind
    if line := risk.prevent(None if has_jobs or other_pids else restart):
        print_notice(line)
    return None if risk.harm else SAFE


def _circumstances(home: Home) -> str:
    """Return text that changes with the agent, its launcher, anyone's lingering, the login and the PATH."""
    changed_at = []
    for path in (home.socket, home.launcher_pid, LINGER_FOLDER):
        with contextlib.suppress(OSError):
            changed_at.append(os.stat(path).st_mtime_ns)
    return ascii((os.getuid(), changed_at, os.environ.get("XDG_SESSION_ID"), os.environ.get("PATH")))


def _recall(home: Home, circumstances: str) -> str | None:
    with contextlib.suppress(OSError), open(_memory_path(home), errors="replace", opener=_open_own) as file:
        outcome, _, its_circumstances = file.read().partition(" ")
        return outcome if its_circumstances == circumstances else None
    return None


def _remember(home: Home, outcome: str) -> None:
    with contextlib.suppress(OSError), open(_memory_path(home), "a", opener=_open_own) as file:
        file.truncate(0)
        file.write(f"{outcome} {_circumstances(home)}")


def _memory_path(home: Home) -> str:
    if os.access(home.own_dir, os.W_OK):
        return os.path.join(home.own_dir, "logout")
    return os.path.join(SHARED_FOLDER, f"gpuco-logout-{os.geteuid()}")


def _open_own(path: str, flags: int) -> int:
    """Refuse whatever another user may have put in the shared folder under this name."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    if (status := os.fstat(descriptor)).st_uid != os.geteuid() or status.st_nlink != 1:
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor
