"""The processes on a simulated node, and the samples that NVML would give for them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuco.attempt.messages import Phase, Why
from gpuco.attempt.phases import Status
from gpuco.attempt.state import StandingOrder
from gpuco.model.gpu import GpuInfo, GpuProcess, GpuSample
from gpuco.model.job import Outcome, Progress
from gpuco.schedule import events
from gpuco.sim.physics import RESERVED_MIB, Load, SimCard, SimNode
from gpuco.sim.scenario import INSTANT_S, Scenario, SimJob

LATE_FROM = 2 / 3  # the share of its work after which a job takes its late memory
OBEYED: dict[tuple[Phase, str], Phase] = {
    ("running", "pause"): "paused",
    ("paused", "run"): "running",
    ("running", "suspend"): "suspending",
    ("suspended", "restore"): "restoring",
}


@dataclass
class Process:
    sim_job: SimJob
    load: Load
    done_s: float = 0.0
    epoch: int = 0
    status: Status = Status()
    order: StandingOrder = StandingOrder()
    moving_s: float = math.inf  # until its memory has been moved

    @property
    def is_on_its_card(self) -> bool:
        return self.status.phase != "suspended"

    @property
    def next_change_s(self) -> float:
        """The time until its set-up, its work or the move of its memory ends."""
        if self.status.is_in_suspension:
            return self.moving_s
        goal_s = self.sim_job.run_s if self.load.working else self.sim_job.workload.setup_s
        return max(0.0, goal_s - self.done_s) / self.load.speed if self.load.speed else math.inf

    def enter(self, phase: Phase, now: float, why: Why | None = None) -> events.Reported:
        self.status = self.status.entering(phase, now, why)
        self.load.stopped = self.status.is_halted
        self.moving_s = self.order.move_s if phase in ("suspending", "restoring") else math.inf
        return events.Reported(self.sim_job.job.id, self.status, suspension=self.order.number)

    def obey(self, order: StandingOrder, now: float) -> list[events.Event]:
        """Do as a supervisor would, and return its report."""
        if self.status.phase == "paused" and order.to == "suspend":
            self.enter("running", now)
        self.order = order
        if phase := OBEYED.get((self.status.phase, order.to)):
            return [
                self.enter(phase, now, None if phase != "paused" else "heat" if order.is_heat_pause else "preempted")
            ]
        return []

    def advance_move(self, seconds: float, now: float) -> Iterator[events.Event]:
        self.moving_s -= seconds
        if self.moving_s <= INSTANT_S:
            yield self.enter("running" if self.status.phase == "restoring" else "suspended", now)


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self._has_physics = scenario.has_physics
        self.physics = SimNode(
            [SimCard(spec.profile, spec.airflow, spec.speed, spec.heats) for spec in scenario.cards],
            scenario.contention,
        )
        self.gpus = tuple(
            GpuInfo(
                spec.uuid or f"GPU-{i}",
                i,
                spec.profile.name,
                capacity_mib=card.memory_mib - RESERVED_MIB,
                least_power_limit_w=card.least_limit_w,
                can_suspend=True,
            )
            for i, (spec, card) in enumerate(zip(scenario.cards, self.physics.cards, strict=True))
        )
        self.index_of = {info.uuid: info.index for info in self.gpus}
        self.processes: dict[int, Process] = {}  # by job
        self.busy_s = 0.0  # summed over the cards
        self.out_of_memory: set[int] = set()  # the jobs for whose latest attempt a card had no room
        self._granted_mib: dict[int, int] = {}
        self._by_card: list[list[Load]] = [[] for _ in self.gpus]

    def start(self, sim_job: SimJob, uuids: Iterable[str], done_s: float) -> None:
        cards, workload = tuple(self.index_of[uuid] for uuid in uuids), sim_job.workload
        load = Load(sim_job.job.id, workload, cards, workload.vram_mib, working=not workload.setup_s)
        self.processes[sim_job.job.id] = Process(sim_job, load, done_s)
        self.out_of_memory.discard(sim_job.job.id)

    @property
    def _loads(self) -> list[Load]:
        return [process.load for process in self.processes.values() if process.is_on_its_card]

    def pace(self) -> float:
        """Update the speeds, and return the time until the next process changes state."""
        self._by_card = self.physics.pace(self._loads)
        return min((process.next_change_s for process in self.processes.values()), default=math.inf)

    def advance(self, seconds: float, now: float, step_s: float) -> Iterator[events.Event]:
        """Advance by `seconds` to the time `now`, and yield the events that happen."""
        self.busy_s += seconds * sum(map(bool, self._by_card))
        for job_id, process in list(self.processes.items()):
            if process.status.is_in_suspension:
                yield from process.advance_move(seconds, now)
                continue
            process.done_s += seconds * process.load.speed
            yield from self._progress_events(job_id, process, now)
        loads = self._loads
        if self._has_physics:
            for load in self.physics.out_of_memory_loads(loads, self._granted_mib):
                yield self._run_out_of_memory(load.pid, now)
            self.physics.step(seconds, loads, step_s)

    def cards_to_sample(self, vacated: Iterable[int], has_events: bool) -> Sequence[int] | None:
        """Return the cards to sample after a step, or None if the core need not hear of the step at all."""
        return range(len(self.gpus)) if self._has_physics else sorted(vacated)

    def sample(self, index: int, now: float) -> GpuSample:
        card, info = self.physics.cards[index], self.gpus[index]
        if not self._has_physics:  # only a job that is listed can be suspended
            listed = (
                i
                for i, each in self.processes.items()
                if each.sim_job.job.request.suspendable and index in each.load.cards
            )
            return GpuSample(info.uuid, now, processes=tuple(GpuProcess(i, job_id=i) for i in listed))
        loads = [load for load in self._by_card[index] if load.pid in self.processes]
        used_mib = sum(load.held_mib for load in loads)
        return GpuSample(
            info.uuid,
            now,
            temperature_c=round(card.temperature_c),
            throttle_c=card.throttle_c,
            hard_limit_c=card.hard_limit_c,
            power_w=card.power_w,
            power_limit_w=card.power_limit_w,
            sm_clock_mhz=card.clock * card.loaded_clock_mhz,
            clock_limits=(card.clock_limit,) if card.clock_limit else (),
            utilization_pct=min(100.0, 100 * sum(load.utilization for load in loads)),
            memory_utilization_pct=100 * sum(load.utilization * load.workload.memory_utilization for load in loads),
            used_mib=used_mib,
            free_mib=(info.capacity_mib or 0) - used_mib,
            processes=tuple(
                GpuProcess(load.pid, load.held_mib, 100 * load.utilization, job_id=load.pid) for load in loads
            ),
        )

    def _run_out_of_memory(self, job_id: int, now: float, has_shown_work: bool = False) -> events.Exited:
        del self.processes[job_id]
        self.out_of_memory.add(job_id)
        return events.Exited(job_id, Outcome("exited", now, 1, out_of_memory=True, has_shown_work=has_shown_work))

    def _progress_events(self, job_id: int, process: Process, now: float) -> Iterator[events.Event]:
        sim_job, load = process.sim_job, process.load
        if process.done_s >= sim_job.run_s - INSTANT_S:
            del self.processes[job_id]
            yield events.Exited(job_id, Outcome("exited", now, 0))
            return
        load.working = process.done_s >= sim_job.workload.setup_s - INSTANT_S
        share = (process.done_s - sim_job.workload.setup_s) / max(sim_job.workload.work_s, INSTANT_S)
        load.vram_mib = sim_job.workload.vram_mib + (sim_job.late_vram_mib if share >= LATE_FROM else 0)
        if int(share * sim_job.epochs) > process.epoch:
            process.epoch = int(share * sim_job.epochs)
            yield events.Progressed(job_id, Progress(process.epoch, sim_job.epochs))
