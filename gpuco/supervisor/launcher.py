"""Forks supervisors. It has one thread and no NVML state, so it is safe to fork, and it sees no user's data."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys

from gpuco.supervisor import processes
from gpuco.supervisor.supervise import Supervisor

MOST_DESCRIPTORS = 253
LOADED_LATE = ("shlex", "warnings")  # by others; a user may be unable to read them where they are installed


def main() -> None:
    """Each message on standard input carries a listening socket, a journal, a log, and the locks of any cards."""
    for name in LOADED_LATE:
        __import__(name)
    gc.freeze()  # or each supervisor would copy the pages that a collection touches
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the supervisors
    while True:
        try:
            message, descriptors, _, _ = socket.recv_fds(requests, 1, MOST_DESCRIPTORS)
        except OSError:
            return
        if not message:
            return
        with contextlib.suppress(OSError):  # the agent sees the socket close, and tries again
            if len(descriptors) >= 3 and os.fork() == 0:
                requests.close()
                _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(listener_fd: int, journal_fd: int, log_fd: int, *lock_fds: int) -> None:
    try:
        for lock_fd in lock_fds:
            os.set_inheritable(lock_fd, False)
        # Whoever reads the agent's output must not have to wait for its jobs.
        os.dup2(log_fd, 1)
        os.dup2(log_fd, 2)
        os.close(log_fd)
        os.setsid()
        processes.adopt_orphans()
        Supervisor(socket.socket(fileno=listener_fd), journal_fd).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
