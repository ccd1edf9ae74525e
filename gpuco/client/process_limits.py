"""Lets a job have its submitter's resource limits and niceness, even if the agent was started with stricter ones.

The kernel lets no ordinary process raise a hard limit or lower its niceness. So a submitter that is less limited
than the agent's launcher starts a new launcher, from which all later jobs descend.
"""

from __future__ import annotations

import os
import re
import resource

from gpuco.client.connection import Exchange
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.protocol import requests

LIMITS = (
    "RLIMIT_AS",
    "RLIMIT_CORE",
    "RLIMIT_CPU",
    "RLIMIT_DATA",
    "RLIMIT_FSIZE",
    "RLIMIT_MEMLOCK",
    "RLIMIT_NOFILE",
    "RLIMIT_NPROC",
    "RLIMIT_STACK",
)
UNLIMITED = -1  # in a request; RLIM_INFINITY differs between versions of Python
_LARGEST = (1 << 63) - 1
TIMEOUT_S = 5.0
# The launcher is then no descendant of the submitter, whose whole tree may be killed, as a notebook's is.
IN_BACKGROUND = 'exec 3<&0; "$@" <&3 3<&- >&2 & echo $!'


def soft_limits() -> dict[str, int]:
    limits = {name: _as_number(resource.getrlimit(getattr(resource, name))[0]) for name in LIMITS}
    return {name: UNLIMITED if soft == _LARGEST else soft for name, soft in limits.items()}


def _as_number(limit: int) -> int:
    """Return a limit as a number that compares rightly, whichever way "unlimited" is written."""
    return limit if 0 <= limit < _LARGEST else _LARGEST


def relax_launcher(home: Home) -> None:
    """Replace the agent's launcher, if that is more limited than this process in some way, and less in none."""
    if "GPUCO_JOB_ID" in os.environ:  # a launcher would end with that job, and so would those that it launched
        return
    try:
        with open(home.launcher_pid, "rb") as file:
            pid = int(file.read(20))
        theirs, ours = _headroom(pid), _headroom(os.getpid())
        is_freer = theirs != ours and all(own >= its for own, its in zip(ours, theirs, strict=True))
        if is_freer and _is_confined_alike(pid):
            _replace_launcher(home)
    except (OSError, ValueError, GpucoError):  # the job's warnings then say which limits it lacks
        return


def _headroom(pid: int) -> list[int]:
    hard_limits = (resource.prlimit(pid, getattr(resource, name))[1] for name in LIMITS)
    return [-os.getpriority(os.PRIO_PROCESS, pid), *map(_as_number, hard_limits)]


def _is_confined_alike(launcher_pid: int) -> bool:
    """One login is as good as another. A launcher that was moved out of one has its successor moved out too."""
    theirs, ours = _cgroups(launcher_pid), _cgroups(os.getpid())
    ignored = r"(?m)/(session-\w+\.scope|user@\d+\.service.*)$" if "/gpuco-agent-" in theirs else r"session-\w+\.scope"
    is_in_same_cgroups = re.sub(ignored, "", theirs) == re.sub(ignored, "", ours)
    return is_in_same_cgroups and _confinement(launcher_pid) == _confinement(os.getpid())


def _cgroups(pid: int) -> str:
    with open(f"/proc/{pid}/cgroup") as file:
        return file.read()


def _confinement(pid: int) -> list[object]:
    """Return the rest of what a process passes on to its children. Other submitters' jobs must not get a new one."""
    with open(f"/proc/{pid}/status") as status:
        facts = re.findall(r"(?m)^(?:Uid|Gid|CapBnd|NoNewPrivs|Seccomp):.*", status.read())
    return [*facts, *(os.readlink(f"/proc/{pid}/ns/{name}") for name in ("mnt", "net", "pid", "user", "ipc", "uts"))]


def _replace_launcher(home: Home) -> None:
    import subprocess

    with Exchange(home, requests.REPLACE_LAUNCHER, TIMEOUT_S, {}) as exchange, open(home.agent_log, "ab") as log:
        argv = ["/bin/sh", "-c", IN_BACKGROUND, "-", *exchange.whole()]
        exchange.link.settimeout(None)
        pid = subprocess.check_output(argv, stdin=exchange.link.fileno(), stderr=log, cwd="/", start_new_session=True)
    with open(home.launcher_pid, "wb") as file:
        file.write(pid)
