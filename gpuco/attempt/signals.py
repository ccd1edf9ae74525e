"""Decides when a job is signalled. Orders, events and the time go in; signals and changes of phase come out."""

from __future__ import annotations

import math
import signal

from gpuco.attempt.background import Background
from gpuco.attempt.halts import Halts
from gpuco.attempt.held_script import HeldScript
from gpuco.attempt.lease import Lease
from gpuco.attempt.phases import BEFORE_ITS_PROGRAM, BEING_ENDED, IN_SUSPENSION, TAKING_ORDERS, Status
from gpuco.attempt.saving import Saving
from gpuco.attempt.stopper import POLL_S, Stopper
from gpuco.attempt.time_limit import TimeLimit
from gpuco.common.units import memory_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuco.attempt.host import Host, Output
    from gpuco.attempt.messages import ControlSpec, Facts, Order, Phase, Why
    from gpuco.attempt.peers import Peers
    from gpuco.model.job import EndCause


class Control:
    """Every `now` is in seconds at the spec's speed, on any clock that does not step.

    Its driver calls `on_prepared`, and then `obey` and `step` until `may_start` or `has_ended`. After `on_started` it
    goes on calling them until the job's processes have gone, and at last calls `on_ended`.
    """

    def __init__(self, spec: ControlSpec, host: Host[Any], report: Callable[[Facts], None]) -> None:
        self.status = Status()
        self.variables: dict[str, str] = {}  # from its gang, for its environment
        self.leftovers: list[str] = []  # the commands of the processes that were ended for doing no work
        self.failed_leftover: str | None = None  # the command whose failure in the background is the job's
        self.peers: Peers | None = None  # its driver sets them once a part has started
        self._spec, self._host, self._report, self._speed = spec, host, report, spec["speed"]
        self._stopper = Stopper(host, self._speed)
        self._halts, self._saving = Halts(spec, host, self, report), Saving(host, self._speed, report)
        self._lease: Lease | None = None
        self._cause: EndCause = "exited"  # unless it is ended
        self._limit, self._prepared_at = TimeLimit(spec), 0.0
        self._stop_at = math.inf
        self._output: Output | None = None
        self._script: HeldScript | None = None  # whose program has had the checkpoint signal
        self._owed_signal: int | None = None  # the checkpoint signal, once an sbatch script's --signal has come first
        self._had_handler = False  # for the checkpoint signal, when that --signal was sent
        self._has_main, self._has_main_failed = True, False
        self._background: Background | None = None  # once its main process has exited, unless that is the end
        self._left_mib: int | None = None  # of unified memory, when it was killed for taking that
        self._why_cut_off = ""
        self._has_no_exit_code = self._is_cancelled = False

    @property
    def may_start(self) -> bool:
        return self.status.phase in BEFORE_ITS_PROGRAM and (self._lease is None or self._lease.phase == "started")

    @property
    def has_ended(self) -> bool:
        """Whether to wait no longer: it was never started, or has processes that cannot be killed."""
        return self.status.phase == "ended"

    @property
    def _has_work(self) -> bool:
        return self._has_main or self._background is not None

    # Events

    def on_prepared(self, now: float) -> None:
        """A part of a job across nodes now holds its cards, until all the others have theirs."""
        if lease_s := self._spec["lease_s"]:
            self._lease, self._prepared_at = Lease(lease_s * self._speed, now), now
            self.enter("holding", now, more={"lease_phase": "holding"})

    def on_started(self, now: float, output: Output) -> None:
        self._output = output
        facts: Facts = {"lease_phase": "started", "held_s": now - self._prepared_at} if self._lease else {}
        self.enter("running", now, more=facts)

    def on_supervisor_lost(self, status: Status, facts: Facts, now: float) -> None:
        """Take over a job from a supervisor that had reported this. From here on, it can only be stopped."""
        self.status, self._cause = status, "unsupervised"
        if status.phase in BEING_ENDED and status.why and status.why != "heat" and status.why != "exited":
            self._cause = status.why
        if not self._host.family():
            return
        if status.phase in IN_SUSPENSION:
            self._halts.take_over(facts, now)
        elif status.phase == "saving":
            self._stop_at = now + self._spec["checkpoint_s"]
        elif status.phase not in ("stopping", "unsupervised"):
            self._halts.signal_all(signal.SIGCONT)  # a pause may have begun that the journal does not show
            self.enter("unsupervised", now)
        if facts.get("lease_phase") in ("holding", "started"):
            self.stop("lease_lapsed", self._spec["grace_s"], now, all_at_once=True)
        elif facts.get("watched_parts"):  # they no longer hear it, and the head counts on its end
            self._cut_off("its supervisor was killed, so the other parts no longer hear it", self._spec["grace_s"], now)

    def on_main_ended(self, now: float, was_killed: bool = False, has_failed: bool = False) -> None:
        """What it leaves goes on while that works. If a signal has killed it, the rest are its ranks and loaders."""
        self._has_main, self._has_main_failed = False, has_failed
        if self.status.phase in BEING_ENDED:  # its ranks may still be saving
            return
        if was_killed:
            self._halts.resume(now)
            self._stop_at = now + self._stopper.linger_s
        elif not self._spec.get("waits_for_all"):
            self._background = Background(self._host, self._speed, self.status.worked.elapsed_s(now))

    def on_leftover_ended(self, pid: int, exit_code: int, now: float) -> bool:
        """Take the end of a process that has outlived the main one. Return whether its exit is now the job's."""
        background = self._background
        if not background or self.failed_leftover is not None or self.status.phase == "stopping":
            return False
        background.on_ended(pid, at_s := self.status.worked.elapsed_s(now))
        if background.is_failure(pid, exit_code, at_s):
            self.failed_leftover = background.commands.get(pid, f"pid {pid}")
        return self.failed_leftover is not None

    def on_agent_lost(self, now: float) -> None:
        self._halts.resume(now)

    def on_memory_low(self, left_mib: int, now: float) -> None:
        """Take the news that the job was killed for taking unified memory. Its main process may have gone already."""
        if self._left_mib is None:
            self._left_mib = left_mib
            if self.status.phase == "saving" and self._cause == "time_limit":  # every further slice would end so too
                self._cause = "host_memory"
            self._stop_now("host_memory", 0.0, now, all_at_once=True, hard_grace_s=0.0)

    def on_moved(self, state: str, problem: str | None, now: float) -> None:
        """Take the result of `Host.begin_suspend` or `Host.begin_restore`."""
        if self._halts.on_moved(state, problem, now):
            self.stop("not_restored", 0.0, now, all_at_once=True)

    def on_ended(self, now: float) -> Facts:
        """Return what the job's signals add to its outcome. Call it once its processes have gone."""
        if not self.has_ended:
            self.status = self.status.entering("ended", now)
        facts = self._status_facts(now)
        facts["cause"], facts["was_killed_saving"] = self._cause, self._stopper.was_killed_saving
        if self._cause == "not_restored" and self._halts.suspender:
            facts["detail"] = self._halts.suspender.problem or ""
        if self._cause == "cut_off":
            facts["detail"] = self._why_cut_off
        if self._left_mib is not None and self._cause in ("exited", "host_memory"):
            facts |= {"cause": "host_memory", "detail": memory_text(self._left_mib)}
        if self._has_no_exit_code:
            facts |= {"exit_code": None, "signal": None}
        return facts

    def begin_farewell(self, exit_facts: Facts) -> Facts:
        """Begin to tell the other parts how this one has ended. Return what that adds to its outcome."""
        has_finished_well = self._cause == "exited" and exit_facts.get("exit_code") == 0
        return self.peers.begin_farewell(has_finished_well) if self.peers else {}

    def check_for_handler(self) -> None:
        """Look again for a handler that was missing. A program installs it only after its imports."""
        if self._saving.lacks_handler and self.status.phase in TAKING_ORDERS and self._has_work:
            self._saving.handlers(self._spec["checkpoint_signal"])

    def report_status(self, now: float) -> None:
        self._report(self._status_facts(now))

    # Orders

    def obey(self, order: Order, now: float) -> None:
        if "stop_grace_s" in order:
            self._obey_stop(order, now)
        elif "card_pids" in order and self._background:
            self._background.on_card_use(order["card_pids"], self.status.worked.elapsed_s(now))
        elif "checkpoint" in order:
            self._save_for_another(order["checkpoint"], order["patience_s"], now)
        elif "pause_s" in order:
            is_at_work = self._has_work and not (self._background and self._background.is_idle)
            self._halts.pause(order["pause_s"], order.get("why"), now, is_at_work)
        elif "suspend" in order:
            self._halts.suspend(order["suspend"], now, self._has_work)
        elif "time_limit_s" in order and self.status.phase not in BEING_ENDED:  # once it saves, it is too late
            self._limit.limit_s = order["time_limit_s"]
        elif "finished_parts" in order and self.peers:
            self.peers.on_finished(order["finished_parts"])
        elif "order" in order and self._lease:
            self._renew_lease(self._lease, order, now)

    def stop(self, cause: EndCause, grace_s: float, now: float, all_at_once: bool = False) -> None:
        """End the job, and kill it after the grace period. A second call can only make the kill earlier."""
        if self.status.phase == "saving" and now < self._saving.writes_until and not all_at_once:
            self._stop_at = self._saving.writes_until  # SIGTERM would end the save
            return
        if (background := self._background) and not background.is_working and self.status.phase in TAKING_ORDERS:
            if background.is_measured:
                self._background = None  # it has its own result
            elif not all_at_once and cause == "cancelled":  # by a rule, whose order comes again
                return
        self._stop_now(cause, grace_s, now, all_at_once)

    def step(self, now: float) -> float:
        """Send whatever is due. Return when to call again, unless something happens first."""
        if self._lease and now >= self._lease.lapses_at:
            self._lease = None
            self.stop("lease_lapsed", self._spec["grace_s"], now, all_at_once=True)
        beat_at = self._step_peers(now)
        restore_at = self._halts.step(now)
        look_at = min(beat_at, self._step_background(now))
        self._saving.step(now)
        signal_at = self._step_limit(now)
        self._step_script(now)
        if now >= self._stop_at:
            self.stop(self._cause, self._spec["grace_s"], now)
        look_at = min(look_at, self._saving.next_look_at)
        limit_at = self._limit_at if self._limit_at > now else math.inf
        if self.status.phase == "stopping":
            if self._stopper.kill_at == math.inf:  # it was taken over, and no order has named a grace period
                self._stopper.kill_within(self._spec["grace_s"], now)
            if not self._has_main and self._stopper.has_given_up(now):
                self.status = self.status.entering("ended", now)
            return min(self._stopper.step(now, self._saving.writes_until), limit_at, look_at)
        return min(
            self._lease.lapses_at if self._lease else math.inf,
            now + POLL_S * self._speed if self._script else math.inf,
            *(self._halts.resume_at, restore_at, self._stop_at, signal_at, limit_at, look_at),
        )

    # Stopping

    def _obey_stop(self, order: Order, now: float) -> None:
        if self._cause == "unsupervised" and not (self._host.has_container or self._host.family()):
            return  # it has ended by itself since the last look, so the order did not end it
        grace_s, hard_grace_s = order["stop_grace_s"], order.get("hard_grace_s")
        is_saving = self.status.phase == "saving"
        self._is_cancelled |= order.get("is_cancel", False)
        if hard_grace_s is not None or (order.get("is_cancel") and not is_saving):
            self._stop_now("cancelled", grace_s, now, hard_grace_s=hard_grace_s)
        else:
            self.stop("cancelled", grace_s, now)

    def _stop_now(
        self, cause: EndCause, grace_s: float, now: float, all_at_once: bool = False, hard_grace_s: float | None = None
    ) -> None:
        if self.status.phase in BEFORE_ITS_PROGRAM:
            self._end_unstarted(now)
            return
        if self.status.phase not in ("stopping", "ended"):
            self._halts.resume(now)
            if self.status.phase == "suspended":
                self._halts.signal_all(signal.SIGCONT)
            if self._has_work:
                has_result = self._has_main_failed and cause == "time_limit"  # more time would not have mended it
                self._cause = self._cause if self.status.phase == "saving" or has_result else cause
                has_result |= bool(self._background and self._background.is_idle)
                self._has_no_exit_code |= not (self._has_main or has_result or self.failed_leftover)
                self._saving.watch(self._host.savers(signal.SIGTERM), self._output, now)
            elif self._cause == "exited":
                self.leftovers = list(map(self._host.describe, self._host.family()))
            self.enter("stopping", now, self._cause)
            has_finished = self._has_reached_end if self._cause == "time_limit" else None
            self._stopper.begin(all_at_once or not self._has_work, has_finished)
        self._stop_at, self._script = math.inf, None
        self._stopper.kill_within(grace_s, now, hard_grace_s)

    def _step_background(self, now: float) -> float:
        background, worked = self._background, self.status.worked
        if not background or self.status.phase not in ("running", "unsupervised"):
            return math.inf
        was_measured = background.is_measured
        background.step(worked.elapsed_s(now))
        if background.is_measured and not was_measured:  # not at once, since a `tee` is about to end by itself
            self._report({"is_in_background": True})
        if background.is_over:
            self._background, self._stop_at = None, now
        return worked.reaches_at(background.next_look_at_s)

    # The time limit

    @property
    def _limit_at(self) -> float:
        """It is never for a job that has its result, and has left only what is idle."""
        is_idle = not self._background.is_working if self._background else not self._has_main
        is_moot = is_idle and self._cause in ("exited", "unsupervised") and not self._spec.get("waits_for_all")
        return math.inf if is_moot else self.status.worked.reaches_at(self._limit.limit_s)

    def _step_limit(self, now: float) -> float:
        """Return when the next signal before the limit is due."""
        if now >= self._checkpoint_at:
            self._send_checkpoint_signal(now)
        if now >= self._slurm_signal_at:
            self._send_slurm_signal(now)
        if now >= self._limit_at:
            self.stop("time_limit", self._spec["grace_s"], now)
        return min((at for at in (self._checkpoint_at, self._slurm_signal_at) if at > now), default=math.inf)

    @property
    def _checkpoint_at(self) -> float:
        is_wanted = self.status.phase == "running" or (self.status.phase == "saving" and self._owed_signal)
        return self._limit.checkpoint_at(self._limit_at) if is_wanted and not self._saving.lacks_handler else math.inf

    @property
    def _slurm_signal_at(self) -> float:
        return self._limit.slurm_signal_at(self._limit_at) if self.status.phase == "running" else math.inf

    def _send_checkpoint_signal(self, now: float) -> None:
        if not self._owed_signal:
            name = self._spec["checkpoint_signal"]
            if not self._had_handler or self._saving.find(name):  # or it has left at the script's signal
                self._ask_to_save(name, "time_limit", now)
            return
        self._host.send(self._host.savers(self._owed_signal), self._owed_signal)  # none, if they have saved and gone
        self._owed_signal = None

    def _send_slurm_signal(self, now: float) -> None:
        number, to_batch_shell = self._limit.take_slurm_signal()
        targets = self._host.slurm_targets(number, to_batch_shell)
        if targets and self._limit.slurm_signal_asks_to_save:
            self._begin_saving(targets if to_batch_shell else self._host.savers(number) or targets, "time_limit", now)
            own = getattr(signal, self._spec["checkpoint_signal"] or "", None)
            self._owed_signal = own if to_batch_shell or own != number else None  # a second one could end the save
        elif name := self._spec["checkpoint_signal"]:
            self._had_handler |= bool(self._saving.find(name))
        self._host.send(targets, number)

    # Saving

    def _has_reached_end(self) -> bool:
        """Whether the program has done all its work, so that its script may go on. None does after a cancel."""
        return bool(self._output and not self._is_cancelled and self._output.has_reached_end())

    def _step_script(self, now: float) -> None:
        state = self._script.step(now, self._speed) if self._script else None
        if state == "goes_on":
            self._script = None
        elif state == "saved":
            self._has_no_exit_code = True  # what is ended is the script, and not its program
            self.stop(self._cause, self._spec["grace_s"], now, all_at_once=True)

    def _save_for_another(self, name: str, timeout_s: float, now: float) -> None:
        """Ask the job to save and exit. A suspended one cannot, so the agent asks again once it is back."""
        if self.status.phase in BEFORE_ITS_PROGRAM:
            self._end_unstarted(now)
        elif self.status.phase in TAKING_ORDERS and self._has_work:
            self._stop_at = now + timeout_s if self._ask_to_save(name, "preempted", now) else self._stop_at

    def _ask_to_save(self, name: str | None, cause: EndCause, now: float) -> bool:
        if not (name and (handlers := self._saving.handlers(name))):
            return False
        self._begin_saving(handlers, cause, now)
        self._host.send(handlers, getattr(signal, name))
        return True

    def _begin_saving(self, programs: list[Any], cause: EndCause, now: float) -> None:
        """Call it just before the programs are signalled."""
        self._halts.resume(now)
        self._cause = cause
        self.enter("saving", now, cause)
        self._saving.watch(programs, self._output, now)
        script = HeldScript(self._host, programs, self._has_reached_end)
        self._script = script if script.shells else None

    # A part of a job across nodes

    def _renew_lease(self, lease: Lease, order: Order, now: float) -> None:
        before = lease.phase
        lease.obey(order["order"], now)
        if (before, lease.phase) == ("holding", "started"):
            self.variables = order["variables"]
        elif before != lease.phase:
            self._report({"lease_phase": lease.phase})

    def _step_peers(self, now: float) -> float:
        if not self.peers:
            return math.inf
        wait_s, loss = self.peers.step(), self.peers.loss()
        if loss and (loss.is_silence or not loss.left_s or self.status.phase not in BEING_ENDED):
            self._cut_off(loss.text, loss.left_s * self._speed, now)
        return now + wait_s * self._speed

    def _cut_off(self, why: str, left_s: float, now: float) -> None:
        self._why_cut_off = self._why_cut_off or why
        self._stop_now("cut_off", min(self._spec["grace_s"], left_s), now, hard_grace_s=left_s)

    def _end_unstarted(self, now: float) -> None:
        self._cause, self.status = "never_started", self.status.entering("ended", now)

    # Phases

    def enter(self, phase: Phase, now: float, why: Why | None = None, more: Facts | None = None) -> None:
        """Change the phase, and report it. Only its own parts call this."""
        if self._background and self.status.is_halted:
            self._background.on_resumed(self.status.worked.elapsed_s(now))
        was_suspended, self.status = self.status.phase in IN_SUSPENSION, self.status.entering(phase, now, why)
        suspension = self._halts.suspender.facts if self._halts.suspender and was_suspended else {}
        self._report(self._status_facts(now) | suspension | (more or {}))

    def _status_facts(self, now: float) -> Facts:
        return {
            "phase": self.status.phase,
            "why": self.status.why,
            "phase_uptime_s": self._host.uptime_s(),
            "worked_s": self.status.worked.elapsed_s(now),
            "in_suspension_s": self.status.suspended.elapsed_s(now),
        }
