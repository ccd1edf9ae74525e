"""Watches one attempt, from its start until its last descendant has ended. `attempt.signals` makes the decisions.

The first agent to connect sends the job. Any agent may connect later, to get the facts or to send orders.
Whoever holds the listening socket can still run the job, so an agent that is refused knows that the journal is final.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import time

from gpuco.attempt.phases import BEING_ENDED
from gpuco.attempt.signals import Control
from gpuco.client.submission import to_wire
from gpuco.common.text import printable
from gpuco.supervisor import nccl, other_parts, peer_wire, processes, program, remote_terminal, scope
from gpuco.supervisor.agent_link import AgentLink
from gpuco.supervisor.attachments import Attachments
from gpuco.supervisor.code import Code
from gpuco.supervisor.job_host import JobHost
from gpuco.supervisor.job_output import JobOutput
from gpuco.supervisor.memory_watch import MemoryWatch
from gpuco.supervisor.observer import Observer
from gpuco.supervisor.output import LogScanner
from gpuco.supervisor.serving.served_code import NotServedError
from gpuco.supervisor.stacks import read_stacks
from gpuco.supervisor.trial import try_suspension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.attempt.messages import Facts
    from gpuco.integrations.slurm.job import BatchJob
    from gpuco.supervisor.terminal import Terminal

MAX_LEFTOVERS_NAMED = 3
LEFTOVERS_NOTICE = "\n[gpuco: the job's main process had ended, so gpuco ended what it had left behind: {}]\n"
FAILURE_NOTICE = "\n[gpuco: the job fails, since what it had left running ended with {}: {}]\n"
MEMORY_NOTICE = "\n[gpuco: killed before it could freeze the host: it went on taking unified memory, with {} left]\n"
CUT_OFF_NOTICE = "\n[gpuco: this part of the job was ended, since {}]\n"
BACKGROUND_NOTICE = "gpuco: the job goes on while what it left running works. Ctrl-C ends that.\n"


class Supervisor:
    def __init__(self, listener: socket.socket, journal_fd: int, terminal: Terminal | None = None) -> None:
        self._link, self._journal_fd, self._terminal = AgentLink(listener, journal_fd), journal_fd, terminal
        self._lifelines = [terminal.lifeline] if terminal else []
        self._exit: Facts = {}  # of the main process, or of the first that failed in the background
        self._batch_job: BatchJob | None = None
        self._attachments: Attachments | None = None
        self._pipes: JobOutput | None = None
        self._code: Code | None = None
        self._memory: MemoryWatch | None = None
        self._wire: peer_wire.PeerWire | None = None
        self._why_untried: str | None = None  # why the driver is not trusted to suspend it

    def run(self) -> None:
        self._wake_fd, wake_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_in, warn_on_full_buffer=False)
        for number in program.CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)  # so that only SIGKILL ends a supervisor
        if not (spec := self._link.await_spec()):
            return
        self._spec = spec
        self._host_sleep_s = slept_before_s = _host_sleep_s()
        if not (outcome := self._launch()):
            self._wire = peer_wire.join(spec, self._control, self._link.record)
            self._watch()
            self._exit |= peer_wire.leave(self._wire, self._control, self._exit)
            if notice := other_parts.end(self._batch_job, spec["environment"], self._control.status.why, self._exit):
                self._say(notice)
                self._exit = {"exit_code": 1}
        if self._batch_job:
            self._batch_job.clean_up()
        outcome = outcome or self._sum_up()
        if self._code:
            self._code.clean_up()
        if self._attachments:
            self._attachments.remove_files()
        if "temporary_paths" in self._link.facts:
            outcome["temporary_paths"] = ()
        ran_s = max(0.0, processes.uptime_s() - spec["launched_uptime_s"])
        slept_s = max(0, int(_host_sleep_s() - slept_before_s))
        self._link.record(outcome | {"ran_s": ran_s * spec["speed"], "host_sleep_s": slept_s * spec["speed"]})
        self._link.send_the_rest()
        if self._terminal:
            self._terminal.report(**outcome)

    def _now(self) -> float:
        """Return the time for `Control`. It stands still while the machine sleeps, as limits and grace periods do."""
        return time.monotonic() * self._spec["speed"]

    def _worked_s(self) -> float:
        return self._control.status.worked.elapsed_s(self._now())

    def _launch(self) -> Facts | None:
        """Start the program. Return the outcome if it is not started."""
        try:
            if "output_files" in self._spec:
                return self._write_anothers_output()
            code = self._prepare()
            if self._spec.get("only_records_changes"):
                changes: Any = code.worktree and code.worktree.changes_at_submission()
                return {"cause": "exited", "changes": changes}
            self._attach()
            if not self._await_start():
                return self._control.on_ended(self._now())
            self._start(code)
        except program.FilesChangedError:
            return {"cause": "files_changed"}
        except NotServedError as error:
            if self._pipes:
                self._pipes.finish()
            return {"cause": "code_not_served", "detail": str(error)}
        except (program.CannotStartError, ValueError, re.error) as error:
            if self._pipes:
                self._pipes.finish()
            self._say(f"gpuco: could not start: {error}\n")
            return {"cause": "cannot_start", "detail": str(error)}
        return None

    def _write_anothers_output(self) -> Facts:
        pipes = self._open_pipes()
        program.become_owner(self._spec)
        return {"cause": "exited", "output_problem": pipes.write_without_supervisor()}

    def _open_pipes(self) -> JobOutput:
        try:
            return JobOutput(self._spec)
        except OSError as error:
            raise program.CannotStartError(f"no pipe for its output: {error.strerror}") from None

    def _prepare(self) -> Code:
        spec = self._spec
        if spec["suspension"]:  # few jobs need these, but the job's user may be unable to read them
            __import__("gpuco.devices.cuda.mock")
        if spec["slurm"]:
            from gpuco.integrations.slurm.job import BatchJob

            self._batch_job = BatchJob(spec["slurm"])
        scope_problem = scope.enter(own_scope) if (own_scope := spec.get("scope")) else None
        self._has_scope = bool(spec.get("scope")) and not scope_problem
        if (suspension := spec["suspension"]) and suspension["needs_trial"]:
            self._why_untried = try_suspension(suspension, self._link)
        self._pipes = self._open_pipes() if "pipes_path" in spec else None
        program.become_owner(spec)
        self._link.record({"supervisor": os.getpid(), "phase": "preparing", "scope_problem": scope_problem})
        program.enter_directory(spec)
        self._code = code = Code(spec, self._note_temporary)
        code.prepare()
        self._link.record({"files": code.files, "git_commit": code.commit})
        if spec.get("required_fingerprint") not in (None, " ".join(code.files.values())):
            raise program.FilesChangedError
        return code

    def _attach(self) -> None:
        try:
            self._attachments = attachments = Attachments(self._spec)
        except OSError as error:
            raise program.CannotStartError(f"a folder for its container's id: {error.strerror}") from None
        if attachments.id_path and not self._spec["container"]["cidfile"]:
            self._note_temporary([os.fsdecode(os.path.dirname(attachments.id_path))])
        if attachments.id_path:
            self._link.record({"container_id_file": to_wire(os.fsdecode(attachments.id_path))})
        self._host = JobHost(self._spec, attachments, self._why_untried)
        self._control = Control(self._spec, self._host, self._report)

    def _report(self, facts: Facts) -> None:
        if self._batch_job and facts.get("phase") in BEING_ENDED:
            self._batch_job.note_ending()
        self._link.record(facts)
        if self._terminal and "is_in_background" in facts:
            self._terminal.report(**facts)
            self._say(BACKGROUND_NOTICE)

    def _await_start(self) -> bool:
        """Wait for the job's other parts, if it has any. Return False if it is not to start."""
        self._control.on_prepared(self._now())
        while True:
            self._obey()
            due_at = self._control.step(self._now())
            if self._control.may_start or self._control.has_ended:
                self._spec["environment"] |= nccl.without_overriding(self._control.variables, self._spec["environment"])
                return self._control.may_start
            self._wait_until(due_at / self._spec["speed"])

    def _start(self, code: Code) -> None:
        spec = self._spec
        pattern, limit_bytes = spec.get("progress_pattern"), spec["log_limit_mib"] << 20
        self._output = LogScanner(1, self._worked_s, pattern, code.likely_totals, limit_bytes)
        code.before_start()
        try:
            streams = self._open_streams()
        except OSError as error:
            path = os.fsdecode(error.filename or "")
            what = path if self._batch_job else f"its --output {path}" if path else "its output"
            raise program.CannotStartError(f"{what}: {error.strerror}") from None
        remote_terminal.add_relay(spec)
        try:
            self._host.main_pid, unmet_limits = program.start(spec, self._journal_fd, self._terminal, streams)
        finally:
            for descriptor in streams.values():
                os.close(descriptor)
        if (guard := spec.get("memory_guard")) and self._attachments:
            self._memory = MemoryWatch(guard, self._attachments.container_id)
        if self._terminal:
            self._terminal.report(pid=self._host.main_pid)
        self._control.on_started(self._now(), self._output)
        if unmet_limits:
            self._link.record({"unmet_limits": tuple(unmet_limits)})
        os.chdir("/")
        self._observer = Observer(spec, self._link, self._output, code, self._has_scope)
        if spec.get("attempt") and (facts := code.facts_at_start()):  # git is slow, so the job does not wait
            self._link.record(facts)

    def _open_streams(self) -> dict[int, int]:
        """Return the descriptors that the job gets, by their numbers there."""
        spec, batch_job, streams = self._spec, self._batch_job, {}
        paths, appends = {1: path} if (path := spec.get("output_path")) else {}, bool(spec.get("runs_before"))
        if batch_job:
            batch_job.prepare(spec, self._link.facts.get("temporary_paths", ()))
            self._note_temporary(batch_job.temporary_paths)
            streams, paths, appends = batch_job.streams, batch_job.output_paths or paths, appends or batch_job.appends
            paths = {} if batch_job.only_serves_tasks else paths
        if not self._pipes:
            return streams
        os.umask(spec["umask"])
        self._link.record({"output_files": self._pipes.open_files(paths, appends)})
        return streams | self._pipes.start(has_two_files=len(paths) == 2)

    def _note_temporary(self, paths: list[str]) -> None:
        """Have the agent remove them if this process cannot."""
        self._link.record({"temporary_paths": (*self._link.facts.get("temporary_paths", ()), *map(to_wire, paths))})

    def _watch(self) -> None:
        control, host = self._control, self._host
        while self._reap() and not (self._exit and self._is_over()):
            if self._pipes:
                self._pipes.keep_writer()
            self._observe()
            self._obey()  # just before the step, so that no lease lapses whose renewal has come
            if not self._link.is_connected:
                control.on_agent_lost(self._now())
            self._check_memory()
            if result := host.take_move_result():
                control.on_moved(*result, self._now())
            if self._has_asked_for_requeue and not self._exit and control.status.phase != "stopping":
                control.stop("requeued", self._spec["grace_s"], self._now())
            due_at = control.step(self._now()) / self._spec["speed"]
            if control.has_ended:
                return
            self._wait_until(min(due_at, host.move_gives_up_at, self._observer.next_read_at))

    def _check_memory(self, is_over: bool = False) -> None:
        if self._memory and (left_mib := self._memory.left_at_kill_mib(is_over)) is not None:
            self._control.on_memory_low(left_mib, self._now())

    @property
    def _has_asked_for_requeue(self) -> bool:
        return bool(self._batch_job and self._batch_job.has_asked_for_requeue)

    def _is_over(self) -> bool:
        """Whether the job's last process has ended, though other children are left."""
        assert self._attachments is not None
        return self._attachments.has_only_outsiders_left() or not processes.has_family()

    def _sum_up(self) -> Facts:
        self._check_memory(is_over=True)
        outcome = self._exit | self._control.on_ended(self._now())
        if outcome["cause"] != "exited" or self._exit.get("signal"):  # its engine's client may have ended without it
            self._host.kill_container()
        if self._has_asked_for_requeue and outcome["cause"] in ("exited", "time_limit"):
            outcome["cause"] = "requeued"
        if outcome["cause"] == "host_memory":
            self._say(MEMORY_NOTICE.format(outcome["detail"]))
        if outcome["cause"] == "cut_off":
            self._say(CUT_OFF_NOTICE.format(outcome["detail"]))
        outcome |= self._name_leftovers()
        if self._pipes:
            outcome["output_problem"] = self._pipes.finish()
        return outcome | self._observer.sum_up(outcome)

    def _name_leftovers(self) -> Facts:
        facts: Facts = {}
        if leftovers := self._control.leftovers:
            named = "; ".join(leftovers[:MAX_LEFTOVERS_NAMED])
            facts |= {"leftovers": len(leftovers), "leftover_commands": to_wire(named)}
            self._say(LEFTOVERS_NOTICE.format(printable(named)))
        if failed := self._control.failed_leftover:
            facts["failed_leftover"] = to_wire(failed)
            how = self._exit.get("signal") or f"code {self._exit['exit_code']}"
            self._say(FAILURE_NOTICE.format(how, printable(failed)))
        return facts

    def _say(self, text: str) -> None:
        notice = text.encode(errors="replace")
        with contextlib.suppress(OSError):
            os.write(self._pipes.notices_fd if self._pipes and self._pipes.notices_fd >= 0 else 2, notice)

    def _wait_until(self, monotonic_at: float) -> None:
        others = [
            self._wake_fd,
            *self._lifelines,
            *filter(None, [self._host.mover, self._memory and self._memory.helper, self._wire]),
        ]
        ready = self._link.wait(others, max(0.0, monotonic_at - time.monotonic()))
        if self._wake_fd in ready:
            os.read(self._wake_fd, 4096)
        if any(lifeline in ready for lifeline in self._lifelines):
            self._lifelines = []
            self._control.stop("terminal_gone", self._spec["grace_s"], self._now(), all_at_once=True)
            processes.send(processes.family(), signal.SIGHUP)  # an interactive shell ignores SIGTERM

    def _reap(self) -> bool:
        """Reap ended children. Return False once no descendant is left: every orphan becomes a child of this one."""
        while True:
            try:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # it can still be looked at
            except ChildProcessError:
                return False
            if ended is None:
                return True
            if ended.si_pid in processes.outsiders:
                processes.outsiders.remove(ended.si_pid)
            else:
                self._on_exit(ended.si_pid, _exit_facts(ended))
            os.waitpid(ended.si_pid, 0)

    def _on_exit(self, pid: int, exit_facts: Facts) -> None:
        if pid == self._host.main_pid and not self._exit:
            self._exit = exit_facts
            self._control.on_main_ended(self._now(), "signal" in exit_facts, bool(exit_facts["exit_code"]))
        elif self._exit.get("exit_code") == 0 and self._control.on_leftover_ended(
            pid, exit_facts["exit_code"] or 0, self._now()
        ):
            self._exit = exit_facts

    def _obey(self) -> None:
        for order in self._link.take_orders():
            if "say" in order:
                self._say(f"\n[gpuco: {order['say']}.]\n")
            elif "read_stacks" in order:
                search_path = self._spec["environment"].get("PATH", os.defpath)
                self._link.record({"stacks": read_stacks(processes.family(), search_path)})
            else:
                self._control.obey(order, self._now())

    def _observe(self) -> None:
        assert self._attachments is not None
        if (now := time.monotonic()) >= self._observer.next_read_at:
            self._observer.read(now, self._attachments.container_id(), self._control.status.phase == "running")
            self._control.check_for_handler()
            if (slept_s := _host_sleep_s()) > self._host_sleep_s + 1:  # the agent's clock has run on meanwhile
                self._host_sleep_s = slept_s
                self._control.report_status(self._now())
        self._observer.measure_host_if_due(now, self._worked_s())


def _host_sleep_s() -> float:
    """Return the time that the machine has slept since boot."""
    return processes.uptime_s() - time.monotonic()


def _exit_facts(ended: os.waitid_result) -> Facts:
    status = ended.si_status
    if ended.si_code == os.CLD_EXITED:
        return {"exit_code": status}
    names = {number.value: number.name for number in signal.Signals}
    return {"exit_code": 128 + status, "signal": names.get(status, f"signal {status}")}
