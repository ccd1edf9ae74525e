"""Watches one attempt, from its start until its last descendant has ended.

The first agent to connect sends the job. Any agent may connect later, to get the state or to send commands.
Whoever holds the listening socket can still run the job, so an agent that is refused knows that the journal is final.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import select
import signal
import socket
import time

from gpuco.client import command
from gpuco.client.submission import from_wire, to_wire
from gpuco.supervisor import journal, processes, program
from gpuco.supervisor.git import git_commit
from gpuco.supervisor.host_usage import HostUsage
from gpuco.supervisor.log_limiter import LogLimiter
from gpuco.supervisor.output import LogScanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.supervisor.terminal import Terminal

LINGER_S = 1.0  # for helpers such as `tee` to finish by themselves after the main process
KILL_INTERVAL_S = 0.05
MAX_LEASE_S = 60.0
UNKILLABLE_AFTER_S = 30.0
LOG_READ_INTERVAL_S, MIN_LOG_READ_REAL_S = 1.0, 0.05  # the longer of the two applies


class Supervisor:
    def __init__(self, listener: socket.socket, journal_fd: int, terminal: Terminal | None = None) -> None:
        self._listener, self._journal_fd, self._terminal = listener, journal_fd, terminal
        self._lifelines = [terminal.lifeline] if terminal else []
        self._agent: socket.socket | None = None
        self._unread = b""
        self._facts: dict[str, Any] = {}
        self._outcome: dict[str, Any] = {"cause": "exited"}
        self._main_ended = False
        self._terminate_at = self._kill_at = math.inf
        self._paused_at, self._resume_at = 0.0, math.inf
        listener.set_inheritable(False)
        os.set_inheritable(journal_fd, False)

    def run(self) -> None:
        wake_out, wake_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_in, warn_on_full_buffer=False)
        for number in program.CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)  # so that only SIGKILL ends a supervisor
        self._agent = self._listener.accept()[0]
        while b"\n" not in self._unread:
            if not self._receive():
                return
        line, _, self._unread = self._unread.partition(b"\n")
        self._spec, suspended_before_s = json.loads(line), _suspended_s()
        try:
            self._start()
        except program.FilesChangedError:
            self._outcome = {"cause": "files_changed"}
        except (program.CannotStartError, ValueError, re.error) as error:
            self._outcome = {"cause": "cannot_start", "detail": str(error)}
            with contextlib.suppress(OSError):
                os.write(2, b"gpuco: could not start: " + str(error).encode(errors="replace") + b"\n")
        else:
            self._watch(wake_out)
            self._outcome |= self._host_usage.totals()
            if self._log:
                self._log.release()
            if exit_code := self._outcome.get("exit_code", 1):
                was_killed = exit_code == 128 + signal.SIGKILL or self._output.reports_kill()
                self._outcome["out_of_memory"] = self._output.ran_out_of_memory()
                self._outcome["device_error"] = self._output.reports_device_error()
                self._outcome["oom_killed"] = was_killed and self._host_usage.had_recent_oom_kill()
        self._record(
            ran_s=max(0.0, processes.uptime_s() - self._spec["launched_uptime_s"]) * self._spec["speed"],
            suspended_s=max(0, int(_suspended_s() - suspended_before_s)) * self._spec["speed"],
            **self._outcome,
        )
        if self._terminal:
            self._terminal.report(**self._outcome)

    def _start(self) -> None:
        spec = self._spec
        program.become_owner(spec)
        self._record(supervisor=os.getpid(), is_preparing=True)
        program.enter_directory(spec)
        words = command.plain_words([os.fsdecode(from_wire(word)) for word in spec["argv"]])
        digests = command.Digests().of(words, os.fsdecode(from_wire(spec["script"])))
        files = {to_wire(path): digest for path, digest in digests.items()}
        self._record(files=files, git_commit=git_commit(spec["environment"]))
        if spec["required_fingerprint"] not in (None, " ".join(files.values())):
            raise program.FilesChangedError
        self._output = LogScanner(1, spec.get("progress_pattern"), spec["wants_loss"])
        self._pid, unmet_limits = program.start(spec, self._journal_fd, self._terminal)
        if self._terminal:
            self._terminal.report(pid=self._pid)
        self._record(is_preparing=False, unmet_limits=unmet_limits)
        os.chdir("/")
        self._host_usage, self._next_read_at = HostUsage(), time.monotonic() + MIN_LOG_READ_REAL_S
        self._log = None if self._terminal else LogLimiter(1, spec["log_limit_mib"] << 20)
        if spec["time_limit_s"] is not None:
            self._terminate_at = time.monotonic() + spec["time_limit_s"] / spec["speed"]

    def _watch(self, wake_out: int) -> None:
        while self._reap():
            self._apply_commands()
            now = time.monotonic()
            if now >= self._resume_at or not self._agent:
                self._resume()
            if now >= self._terminate_at and self._resume_at == math.inf:
                self._stop(
                    "preempted" if self._outcome["cause"] == "preempted" else "time_limit", self._spec["grace_s"]
                )
            self._check_log_and_usage(now)
            if now >= self._kill_at:
                if self._main_ended and now > self._kill_at + UNKILLABLE_AFTER_S:
                    return
                processes.terminate(self._descendants(), kill=True)
            due_s = KILL_INTERVAL_S if now >= self._kill_at else min(self._next_wake_at(), self._kill_at) - now
            self._listen(wake_out, max(0.0, due_s))

    def _listen(self, wake_out: int, timeout_s: float) -> None:
        sources: list[Any] = [wake_out, self._listener, *self._lifelines, *([self._agent] if self._agent else [])]
        ready = select.select(sources, [], [], timeout_s)[0]
        if wake_out in ready:
            os.read(wake_out, 4096)
        if self._agent in ready:
            self._receive()
        if self._listener in ready:
            self._agent, self._unread = self._listener.accept()[0], b""
            self._send_to_agent(self._facts)
        if any(lifeline in ready for lifeline in self._lifelines):
            self._lifelines = []
            self._stop("terminal_gone", self._spec["grace_s"])
            processes.send(self._descendants(), signal.SIGHUP)  # an interactive shell ignores SIGTERM

    def _reap(self) -> bool:
        """Reap ended children. Return False once no descendant is left: every orphan becomes a child of this one."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._pid and not self._main_ended:
                self._main_ended = True
                self._outcome |= _exit_facts(status)
                # The workers of a pre-empted job may still be saving.
                if self._kill_at == math.inf and self._outcome["cause"] != "preempted":
                    self._terminate_at = time.monotonic() + LINGER_S

    def _apply_commands(self) -> None:
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            match json.loads(line):
                case {"stop_grace_s": grace_s}:
                    self._outcome |= {"cause": "cancelled"} if self._outcome["cause"] == "preempted" else {}
                    self._stop("cancelled", grace_s)
                case {"pause_s": lease_s} if lease_s and not self._main_ended and self._kill_at == math.inf:
                    self._pause(min(lease_s, MAX_LEASE_S))
                case {"pause_s": _}:
                    self._resume()
                case {"checkpoint": name, "patience_s": timeout_s} if (
                    not self._main_ended and self._outcome["cause"] == "exited"
                ):
                    self._resume()
                    self._outcome["cause"] = "preempted"
                    self._terminate_at = time.monotonic() + timeout_s / self._spec["speed"]
                    processes.ask_to_checkpoint(self._pid, self._descendants(), getattr(signal, name))

    def _next_wake_at(self) -> float:
        return min(self._next_read_at, self._terminate_at if self._resume_at == math.inf else self._resume_at)

    def _check_log_and_usage(self, now: float) -> None:
        if now >= self._next_read_at:
            self._next_read_at = now + max(LOG_READ_INTERVAL_S / max(1.0, self._spec["speed"]), MIN_LOG_READ_REAL_S)
            if self._log:
                self._log.enforce()
            if self._agent and (progress := self._output.progress()):
                with contextlib.suppress(OSError):  # an agent that hangs must not keep a lease from running out
                    self._agent.send(journal.encode({"progress": progress}), socket.MSG_DONTWAIT)
        if now >= self._host_usage.next_sample_at:
            self._host_usage.sample(self._descendants())

    def _pause(self, lease_s: float) -> None:
        if self._resume_at == math.inf:
            self._paused_at = time.monotonic()
            processes.send(self._descendants(), signal.SIGSTOP)
        self._resume_at = time.monotonic() + lease_s / self._spec["speed"]

    def _resume(self) -> None:
        """Resume a paused job. Time spent paused does not count against its limit."""
        if self._resume_at < math.inf:
            self._resume_at = math.inf
            self._terminate_at += time.monotonic() - self._paused_at
            processes.send(self._descendants(), signal.SIGCONT)

    def _stop(self, cause: str, grace_s: float) -> None:
        """Terminate the job, and kill it after the grace period. A second call can only make the kill earlier."""
        if self._kill_at == math.inf:
            self._resume()
            targets = self._descendants()
            self._outcome |= {"leftovers": len(targets)} if self._main_ended else {"cause": cause}
            processes.terminate(targets, kill=False)
        self._terminate_at = math.inf
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s / self._spec["speed"])

    def _descendants(self) -> list[processes.Process]:
        return processes.descendants([os.getpid()], processes.all_processes())

    def _receive(self) -> bool:
        try:
            data = self._agent.recv(1 << 16) if self._agent else b""
        except OSError:
            data = b""
        self._unread += data
        if not data:
            self._agent = None
        return bool(data)

    def _record(self, **facts: Any) -> None:
        self._facts |= facts
        with contextlib.suppress(OSError):  # on a full disk the agent still gets them
            os.write(self._journal_fd, journal.encode(facts))
        self._send_to_agent(facts)

    def _send_to_agent(self, facts: dict[str, Any]) -> None:
        if self._agent:
            with contextlib.suppress(OSError):
                self._agent.sendall(journal.encode(facts))


def _suspended_s() -> float:
    """Return the time that the machine has been suspended since boot. Limits and grace periods exclude it."""
    return processes.uptime_s() - time.monotonic()


def _exit_facts(status: int) -> dict[str, Any]:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return {"exit_code": code}
    names = {number.value: number.name for number in signal.Signals}
    return {"exit_code": 128 - code, "signal": names.get(-code, f"signal {-code}")}
