"""Tells which processes belong to a login, and moves them to a systemd scope of gpuco's own. They run on meanwhile."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Collection, Sequence

from gpuco.client.logind import problem_of
from gpuco.common.errors import GpucoError

PROC, RUNTIME_DIRS = "/proc", "/run/user"
MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
MOVE_TIMEOUT_S, POLL_S = 15.0, 0.02
SLICE = "gpuco.slice"
MOST_TRIES = 5
UNLIMITED = 2**64 - 1
# A terminal's tab, a tmux pane, or a desktop's program. Any other service is left to whoever wrote its unit.
_OF_A_DESKTOP = re.compile(r"(?!gpuco-|init\.).*\.scope|app-.*\.service|.*terminal.*\.service")


class Place:
    """Where a process is in systemd's tree."""

    def __init__(self, pid: int) -> None:
        self.cgroup = cgroup = _cgroup_of(pid)
        owner = re.search(r"/user-(\d+)\.slice/", cgroup)
        self.owner = int(owner[1]) if owner else os.getuid()  # of the login; after `su` or `sudo` it is another user
        self.is_under_user_manager = "/user@" in cgroup  # which stops at the last logout, unless its user lingers
        self.is_in_desktop = self.is_under_user_manager and bool(_OF_A_DESKTOP.fullmatch(os.path.basename(cgroup)))
        self.is_in_session = bool(re.search(r"/session-\w+\.scope", cgroup))
        self.is_hidden = not cgroup.strip("/.")  # as by a cgroup namespace, so it may be in a session too


def move_out(roots: Collection[int], to_system: bool) -> str | None:
    """Move these processes to a new scope, with those descendants that are beside them. Return any problem."""
    cgroups = {_cgroup_of(pid) for pid in roots}
    for _ in range(MOST_TRIES):  # one that is forked during a move stays behind, and one that ends can fail it
        if not (pids := _descendants_in(cgroups, roots)):
            return None
        problem = _start_scope(pids, to_system) or _await_move(pids, cgroups)
        if problem and all(map(_cgroup_of, pids)):
            return problem
    return "its processes come and go too quickly" if _descendants_in(cgroups, roots) else None


def start_outside(start: Callable[[Sequence[str]], None], to_system: bool) -> str | None:
    """Call `start` with the words that run a command in a new scope. Return any problem."""

    def words(*more: str) -> list[str]:
        where = ["--system" if to_system else "--user", "--scope", f"--unit={_new_unit()}", f"--slice={SLICE}"]
        return ["systemd-run", *where, "--quiet", "--property=TasksMax=infinity", *more, "--"]

    for more in (["--property=OOMPolicy=continue"], []):
        if not (problem := problem_of([*words(*more), "true"])):
            try:
                start(words(*more))
            except GpucoError as error:
                return str(error).rstrip(".")
            break
    return problem


def await_user_manager() -> None:
    """Wait for the user's systemd, which lingering starts if no login has."""
    deadline = time.monotonic() + MOVE_TIMEOUT_S
    while os.path.isdir("/run/systemd/system") and time.monotonic() < deadline:
        if os.path.exists(f"{RUNTIME_DIRS}/{os.getuid()}/systemd/private"):
            return
        time.sleep(POLL_S)


def _new_unit() -> str:
    return f"gpuco-agent-{os.urandom(4).hex()}.scope"


def _start_scope(pids: list[int], to_system: bool) -> str | None:
    # cron sets neither variable, and after `su` or under conda's dbus-launch they name another bus.
    environment = os.environ | {"XDG_RUNTIME_DIR": f"{RUNTIME_DIRS}/{os.getuid()}"}
    environment.pop("DBUS_SESSION_BUS_ADDRESS", None)
    always: list[tuple[object, ...]] = [
        ("PIDs", "au", len(pids), *pids),
        ("Description", "s", "gpuco, the GPU job queue"),
        ("Slice", "s", SLICE),
        ("CollectMode", "s", "inactive-or-failed"),
        ("TasksMax", "t", UNLIMITED),
    ]

    def start(properties: list[tuple[object, ...]]) -> str | None:
        call = ["call", *MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", _new_unit(), "fail", str(len(properties))]
        words = [str(word) for each in properties for word in each]
        return problem_of(["busctl", "--system" if to_system else "--user", "--quiet", *call, *words, "0"], environment)

    # From systemd 253 on, one job's OOM kill would otherwise stop the whole scope. Older ones refuse the property.
    return start([*always, ("OOMPolicy", "s", "continue")]) and start(always)


def _await_move(pids: list[int], cgroups: set[str]) -> str | None:
    """The call only queues a job of systemd's."""
    deadline = time.monotonic() + MOVE_TIMEOUT_S
    while any(_cgroup_of(pid) in cgroups and _parent_of(pid) is not None for pid in pids):
        if time.monotonic() > deadline:
            return "systemd did not move its processes"
        time.sleep(POLL_S)
    return None


def _descendants_in(cgroups: set[str], roots: Collection[int]) -> list[int]:
    children: dict[int | None, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir(PROC))):
        children.setdefault(_parent_of(pid), []).append(pid)
    family = [pid for pid in roots if _parent_of(pid) is not None]
    for pid in family:
        family += children.pop(pid, ())
    return sorted({pid for pid in family if _cgroup_of(pid) in cgroups})


def _parent_of(pid: int) -> int | None:
    """Return None for a process that has ended. A zombie cannot be moved."""
    state, parent, *_ = _read(pid, "stat").rpartition(")")[2].split() or ["X", ""]
    return None if state in "ZX" else int(parent)


def _cgroup_of(pid: int) -> str:
    """Return its path in systemd's hierarchy, under cgroup v1 too; or nothing, if the process is gone or hidden."""
    paths = dict(re.findall(r"(?m)^\d+:(name=systemd|):(.*)", _read(pid, "cgroup")))
    return str(paths.get("name=systemd") or paths.get("", ""))


def _read(pid: int, name: str) -> str:
    try:
        with open(f"{PROC}/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
