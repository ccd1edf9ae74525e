"""Forks supervisors. It has one thread and no NVML state, so it is safe to fork, and it sees no user's data."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import time

from gpuco.client import command
from gpuco.client.programs.shell import Steps
from gpuco.client.snapshot import hook_files
from gpuco.supervisor import journal, processes
from gpuco.supervisor.output import LogScanner
from gpuco.supervisor.supervise import Supervisor

MAX_DESCRIPTORS = 253
SPARE_TIMEOUT_S = 0.5
HEAD_START_S = 0.004  # lets the job that was just accepted start before the next fork competes with it
PRELOADED_MODULES = (
    "array",
    "base64",
    "difflib",
    "shlex",
    "string",
    "warnings",
)  # imported lazily by other modules; the job's user may be unable to read them


def main() -> None:
    """Serve requests on standard input. Each carries a listening socket, a journal, a log and any card locks."""
    for name in PRELOADED_MODULES:
        __import__(name)
    hook_files.sources()
    Steps("a 'b' \"$c\" > d | e", "sh")  # or each supervisor would compile the patterns of the shell's syntax
    gc.freeze()  # or each supervisor would copy the pages that a collection touches
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the supervisors
    while select.select([requests], [], []) and _has_more(requests):
        while _fork_a_spare(requests):
            select.select([requests], [], [], HEAD_START_S)


def _has_more(requests: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        return bool(requests.recv(1, socket.MSG_PEEK))
    return False


def _fork_a_spare(requests: socket.socket) -> bool:
    """Fork a supervisor in advance, so that no job waits for a fork. Return False if no request came in time."""
    taken_out, taken_in = os.pipe()
    try:
        if os.fork() == 0:
            _serve_one(requests, taken_out, taken_in)
    except OSError:
        time.sleep(SPARE_TIMEOUT_S)
    os.close(taken_in)
    with open(taken_out, "rb", buffering=0) as taken:
        return bool(taken.read(1))


def _serve_one(requests: socket.socket, taken_out: int, taken_in: int) -> None:
    try:
        os.close(taken_out)
        os.setsid()
        processes.adopt_orphans()
        if not select.select([requests], [], [], 0)[0]:
            _warm_up()
        if select.select([requests], [], [], SPARE_TIMEOUT_S)[0]:
            descriptors = socket.recv_fds(requests, 1, MAX_DESCRIPTORS)[1]
            requests.close()
            if len(descriptors) >= 3:  # otherwise the agent sees the socket close, and tries again
                with contextlib.suppress(OSError), open(taken_in, "wb", buffering=0) as taken:
                    taken.write(b"!")
                _supervise(*descriptors)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _warm_up() -> None:
    """Run the common code once. After a fork, the first write to a page copies it, which would delay the job."""
    journal.decode(journal.encode({"files": command.Digests().of(command.plain_words(["/"]), ""), "ran_s": 0.5}))
    socket.socket(socket.AF_UNIX).close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.look_up(os.getpid())
    LogScanner(-1, float).scan()


def _supervise(listener_fd: int, journal_fd: int, log_fd: int, *lock_fds: int) -> None:
    for lock_fd in lock_fds:
        os.set_inheritable(lock_fd, False)
    # Release the agent's output, or its reader would have to wait until the jobs end.
    os.dup2(log_fd, 1)
    os.dup2(log_fd, 2)
    os.close(log_fd)
    Supervisor(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, listener_fd), journal_fd).run()
