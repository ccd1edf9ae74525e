"""A keeper's process. It stays the agent's user, to read the jobs' journals. Only its commands drop root."""

from __future__ import annotations

import contextlib
import errno
import os
import pwd
import signal
import socket
import subprocess
import sys
import time
import typing
from pathlib import Path
from typing import Any

from gpuco.agent.servers.keeper import Keeper
from gpuco.agent.servers.keeper_host import KeeperHost
from gpuco.agent.servers.messages import KeeperFacts, process_id
from gpuco.common.paths import SocketAddress
from gpuco.supervisor import journal, processes, program
from gpuco.supervisor.agent_link import AgentLink

# The line is in no process's arguments, where `ps` would show its secrets and its own `pkill -f` would find it.
SHELL = ("/bin/sh", "-c", 'eval "unset GPUCO_LINE; $GPUCO_LINE"')
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PASSED_ON = ("LANG", "TZ", "GPUCO_HOME", "GPUCO_SPEED")  # of the agent's variables, to another user
NO_GROUP = 65_534


class RealHost(KeeperHost):
    def __init__(self, earlier: KeeperFacts, journal_fd: int, running_dir: str) -> None:
        super().__init__(processes, earlier)
        self._journal_fd, self._running_dir = journal_fd, Path(running_dir)
        self._child: subprocess.Popen[bytes] | None = None
        self._failure = "was interrupted"  # of a command that is no child of this keeper

    def start(self, line: str, uid: int) -> None:
        self._child = self.command = None
        owner, environment = _login_of(uid)

        def prepare() -> None:
            with contextlib.suppress(OSError):  # it records itself, so that none runs unknown to the next keeper
                os.write(self._journal_fd, journal.encode({"command": _own_id()}))
            program.become_owner(typing.cast(Any, {"owner": owner}))
            with contextlib.suppress(OSError):
                os.chdir(environment.get("HOME", "/"))

        try:
            environment["GPUCO_LINE"] = line
            self._child = subprocess.Popen(
                SHELL, env=environment, preexec_fn=prepare, start_new_session=True, umask=0o022
            )
            self.command = processes.look_up(self._child.pid)
        except (OSError, subprocess.SubprocessError) as error:
            self._failure = f"could not start: {getattr(error, 'strerror', 'its user could not be taken on')}"

    def failure(self) -> str | None:
        if not self._child:
            return self._failure
        if (status := self._child.wait()) < 0:
            return f"was ended by signal {-status}"
        return f"ended with exit code {status}" if status else None

    def kill(self) -> None:
        assert self.command is not None
        with contextlib.suppress(OSError):
            os.killpg(self.command.pid, signal.SIGKILL)

    def is_supervised(self, job_id: int) -> bool:
        return any(map(_is_listening, self._running_dir.glob(f"{job_id}.*.sock")))

    def journal_of(self, job_id: int) -> dict[str, Any]:
        paths = self._running_dir.glob(f"{job_id}.*.journal")
        return _read_journal(max(paths, key=lambda path: (len(path.name), path.name), default=Path(os.devnull)))


def main() -> None:
    """Its arguments are the descriptors of its listening socket and of its journal, and the jobs' `running` folder."""
    listener_fd, journal_fd, running_dir = int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    processes.set_name(b"gpuco-keeper")
    caught: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: caught.append(number))
    link: Any = AgentLink(socket.socket(fileno=listener_fd), journal_fd)
    earlier = typing.cast(KeeperFacts, _read_journal(Path(f"/proc/self/fd/{journal_fd}")))
    if not (terms := link.await_spec()):
        return
    host = RealHost(earlier, journal_fd, running_dir)

    def record(facts: KeeperFacts) -> None:
        with contextlib.suppress(OSError):
            news = ": ".join(filter(None, (facts["phase"], facts["problem"])))
            os.write(1, f"[gpuco, {time.strftime('%Y-%m-%d %H:%M:%S')}: {news}]\n".encode())
        link.record(facts)

    link.record({"keeper": _own_id()})
    keeper, asked_at = Keeper(terms, earlier, host, record, time.monotonic()), terms["asked_at"]
    while True:
        for changes in link.take_orders():
            keeper.obey(changes)
            asked_at = changes.get("asked_at", asked_at)
        due_at = keeper.step(time.monotonic(), link.is_connected)
        link.update({"answered": asked_at})
        # A machine that shuts down starts no server, and must not wait for one. The next agent does the rest.
        is_in_the_way = signal.SIGTERM in caught and keeper.failed_restores and not link.is_connected
        if keeper.phase == "returned" or is_in_the_way:
            link.send_the_rest()
            return
        link.wait([], max(0.0, due_at - time.monotonic()))


def _own_id() -> str:
    process = processes.look_up(os.getpid())
    assert process is not None
    return process_id(processes.boot_id(), process.pid, process.started_ticks)


def _read_journal(path: Path) -> dict[str, Any]:
    try:
        return journal.decode(path.read_bytes())
    except OSError:
        return {}


def _is_listening(socket_path: Path) -> bool:
    """A supervisor would take a connection for a new agent's. One of the wrong type is refused in a telling way."""
    with (
        contextlib.suppress(FileNotFoundError),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe,
        SocketAddress(str(socket_path)) as address,
    ):
        return probe.connect_ex(address) == errno.EPROTOTYPE
    return False


def _login_of(uid: int) -> tuple[dict[str, Any] | None, dict[str, str]]:
    """Return the ids to take on, if any, and the variables. The agent's own may hold secrets, and are its user's.

    - `HOME`, `USER`, `LOGNAME`: Those of the user who runs the command.
    - `XDG_RUNTIME_DIR`: That user's, if it exists. `systemctl --user` needs it.
    - `PATH`: The agent's for the agent's own user, and otherwise a plain one.
    """
    if uid == os.geteuid():
        owner, environment = None, dict(os.environ)
    else:
        owner = {"uid": uid, "gid": NO_GROUP, "groups": []}
        environment = {"PATH": USUAL_PATH} | {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    with contextlib.suppress(KeyError):
        entry = pwd.getpwuid(uid)
        owner = owner and owner | {"gid": entry.pw_gid, "groups": os.getgrouplist(entry.pw_name, entry.pw_gid)}
        environment = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name} | environment
    if os.path.isdir(runtime_dir := f"/run/user/{uid}"):  # `systemctl --user` needs it
        environment.setdefault("XDG_RUNTIME_DIR", runtime_dir)
    return owner, environment
