"""Supervises a job in its user's terminal. The agent hands it what the launcher would have been given."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket

from gpuco.client.connection import Exchange
from gpuco.client.reconnect import RESTART_TIMEOUT_S, await_agent
from gpuco.common.errors import GpucoError, NoAgentError
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.supervisor import journal, processes
from gpuco.supervisor.supervise import Supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection


class Terminal:
    def __init__(self, lifeline: socket.socket, process_group: int, ignored: Collection[int], announce: bool) -> None:
        self.lifeline = lifeline  # it ends with the process that the shell waits for
        self.process_group, self.ignored_signals, self.announce = process_group, ignored, announce

    def fork_into_its_group(self) -> int:
        """Fork the job into the terminal's process group, and leave the session.

        If a group's only tie to the rest of its session is the job's parent, the job's end orphans that group, and the
        kernel hangs up and wakes all its stopped processes.
        """
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.setpgid(0, self.process_group)
        if pid := os.fork():
            os.setsid()
            _drop_pending_signals()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def report(self, **facts: object) -> None:
        with contextlib.suppress(OSError):
            self.lifeline.sendall(journal.encode(facts))


def supervise_in_terminal(home: Home, job_id: int, terminal: Terminal) -> None:
    """Wait for the job's turn, and supervise it. Call it in a forked child: it never returns."""
    try:
        os.setpgid(0, 0)
        _drop_pending_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTTOU})  # it may write from the background
        listener_fd, journal_fd = _await_turn(home, job_id, terminal)
        if terminal.announce:
            os.write(2, b"gpuco: job %d starts.\n" % job_id)
        processes.adopt_orphans()
        Supervisor(socket.socket(fileno=listener_fd), journal_fd, terminal).run()
    except Exception as error:
        terminal.report(problem=str(error))
    finally:
        os._exit(0)


def _drop_pending_signals() -> None:
    """Drop those that were meant for the group that it has left. After a Ctrl-Z, `fg` would not wake this process."""
    for number in signal.sigpending() - {signal.SIGCHLD}:
        signal.sigwait({number})


def _await_turn(home: Home, job_id: int, terminal: Terminal) -> list[int]:
    while True:
        try:
            with Exchange(home, requests.ATTEND, None, {"job": str(job_id)}) as exchange:
                if terminal.lifeline in select.select([terminal.lifeline, exchange.link], [], [])[0]:
                    raise GpucoError("The terminal went away.")
                with socket.socket(fileno=os.dup(exchange.link.fileno())) as link:
                    if link.recv(1, socket.MSG_PEEK) == b" ":
                        return socket.recv_fds(link, 1, 2)[1]
                raise GpucoError(f"Job {job_id} did not start: {exchange.whole()}.")
        except (NoAgentError, ConnectionError):
            await_agent(home, RESTART_TIMEOUT_S)
