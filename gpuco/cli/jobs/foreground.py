"""The process that the shell waits for during `gpuco run`. It stands for the job, and ends as the job does.

The job joins its process group, so the terminal's signals reach both. The supervisor is a child in a group
of its own, which outlives this process to clear the card.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
from typing import Any

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests
from gpuco.supervisor import journal
from gpuco.supervisor.terminal import Terminal, supervise_in_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import Change
    from gpuco.protocol.requests import Request

FORWARDED = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
RECORDING_TIMEOUT_S = 5.0


def run_in_foreground(home: Home, job_id: int) -> int:
    ignored = {n for n in (*FORWARDED, signal.SIGTSTP) if signal.getsignal(n) == signal.SIG_IGN}  # as under nohup
    awaited = {*FORWARDED, signal.SIGTSTP, signal.SIGCHLD} - ignored
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if announce := (job := call(home, requests.SHOW, job=str(job_id)))["state"] == "queued":
        print_notice(f"job {job_id} is queued: {job['reason']}. Ctrl-C gives up.")
    lifeline, theirs = socket.socketpair()
    terminal = Terminal(theirs, os.getpgrp(), ignored, announce)
    if (supervisor := os.fork()) == 0:
        lifeline.close()
        supervise_in_terminal(home, job_id, terminal)
    theirs.close()
    facts: dict[str, Any] = {}
    while (received := signal.sigwaitinfo(awaited)).si_signo != signal.SIGCHLD or not _has_ended(supervisor):
        facts |= _pending_facts(lifeline)
        if received.si_signo == signal.SIGCHLD:
            continue
        if received.si_signo == signal.SIGTSTP:
            _suspend(home, None if "pid" in facts else job_id)
            continue
        if "pid" not in facts or "is_in_background" in facts:  # there is no main process to pass it on to
            _ask(home, requests.CANCEL, job_id)
            return die_of(received.si_signo)
        if received.si_code <= 0 or received.si_signo == signal.SIGHUP:  # the others came from the keyboard
            with contextlib.suppress(OSError):
                os.kill(facts["pid"], received.si_signo)
        if received.si_signo == signal.SIGHUP:
            lifeline.shutdown(socket.SHUT_WR)
    return _end_like(facts | _pending_facts(lifeline), home, job_id)


def _suspend(home: Home, waiting_job_id: int | None) -> None:
    """Stop this process until `fg` or `bg`. Meanwhile, hold a job that has not started."""
    _ask(home, requests.HOLD, waiting_job_id)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
    os.kill(os.getpid(), signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
    _ask(home, requests.RELEASE, waiting_job_id)


def _ask(home: Home, request: Request[list[Change]], job_id: int | None) -> None:
    with contextlib.suppress(GpucoError):
        if job_id:
            call(home, request, jobs=[str(job_id)])


def _has_ended(child: int) -> bool:
    return os.waitpid(child, os.WNOHANG)[0] != 0


def _pending_facts(lifeline: socket.socket) -> dict[str, Any]:
    try:
        return journal.decode(lifeline.recv(1 << 20, socket.MSG_DONTWAIT))
    except OSError:
        return {}


def _end_like(facts: dict[str, Any], home: Home, job_id: int) -> int:
    if "problem" in facts or "cause" not in facts:
        raise GpucoError(facts.get("problem") or f"The supervisor of job {job_id} was killed. See `gpuco show`.")
    with contextlib.suppress(GpucoError, OSError):  # so that the next command finds the job ended
        (job,) = call(home, requests.WAIT, RECORDING_TIMEOUT_S, jobs=[str(job_id)])
        if facts["cause"] in ("time_limit", "cancelled", "code_not_served"):
            print(f"gpuco: job {job_id}: {job['reason']}.", file=sys.stderr)
    if number := getattr(signal, facts.get("signal") or "", None):
        return die_of(number)
    if facts["cause"] == "exited":
        return int(facts["exit_code"])
    return int(facts.get("exit_code", 126) or 1)  # it was ended, so `&&` must not go on, however cleanly it left


def die_of(number: int) -> int:
    """End by that signal. A shell stops a loop at Ctrl-C only if the command really died of the signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    return 128 + number
