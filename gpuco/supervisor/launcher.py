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
from gpuco.supervisor import journal, processes
from gpuco.supervisor.output import Output
from gpuco.supervisor.supervise import Supervisor

MOST_DESCRIPTORS = 253
SPARE_WAITS_S = 0.5
HEAD_START_S = 0.004  # for the job that has just been taken, before the next fork competes with it
LOADED_LATE = ("shlex", "warnings")  # by others; a user may be unable to read them where they are installed


def main() -> None:
    """Each message on standard input carries a listening socket, a journal, a log, and the locks of any cards."""
    for name in LOADED_LATE:
        __import__(name)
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
    """It takes the next request itself, so that no job waits for a fork. False if none came soon."""
    taken_out, taken_in = os.pipe()
    try:
        if os.fork() == 0:
            _serve_one(requests, taken_out, taken_in)
    except OSError:
        time.sleep(SPARE_WAITS_S)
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
        if select.select([requests], [], [], SPARE_WAITS_S)[0]:
            descriptors = socket.recv_fds(requests, 1, MOST_DESCRIPTORS)[1]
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
    """After a fork, the first write to each page costs a copy. Better now than while a card waits."""
    journal.decode(journal.encode({"files": command.Digests().of(command.plain_words(["/"]), ""), "ran_s": 0.5}))
    socket.socket(socket.AF_UNIX).close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.look_up(os.getpid())
    Output(-1, None, wants_loss=False)


def _supervise(listener_fd: int, journal_fd: int, log_fd: int, *lock_fds: int) -> None:
    for lock_fd in lock_fds:
        os.set_inheritable(lock_fd, False)
    # Whoever reads the agent's output must not have to wait for its jobs.
    os.dup2(log_fd, 1)
    os.dup2(log_fd, 2)
    os.close(log_fd)
    Supervisor(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, listener_fd), journal_fd).run()
