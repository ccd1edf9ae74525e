"""How jobs on different cards slow each other."""

from __future__ import annotations

from gpuco.learn.slowdown import stretch
from gpuco.schedule.snapshot import RunningJob, Snapshot, per_snapshot

MIN_CONTENTION = 0.1  # below it, the node has shown that its cards do not slow each other


class Contention:
    """The pressure of the jobs that are working, and the slowdowns that it causes."""

    def __init__(self, snapshot: Snapshot, strength: float) -> None:
        self._strength = strength
        working = [each for each in snapshot.running.values() if each.gpus and not each.state.is_paused]
        self._jobs = [(each.gpus, each.needs.demand.pressure) for each in working] if strength else []
        self._total = sum(pressure for _, pressure in self._jobs)
        self._on: dict[str, float] = {}
        for gpus, pressure in self._jobs:
            for uuid in gpus:
                self._on[uuid] = self._on.get(uuid, 0.0) + pressure

    def speed(self, pressure: float, uuid: str, added: float = 0.0) -> float:
        """Return the speed of a job on this card, with `added` more pressure on other cards."""
        return 1 / stretch(self._strength, pressure * (self._total - self._on.get(uuid, 0.0) + added))

    def lost_elsewhere(self, pressure: float, uuid: str) -> float:
        """Return the total speed that jobs on other cards would lose to a new job on this card."""
        return sum(
            self.speed(theirs, gpus[0]) - self.speed(theirs, gpus[0], pressure)
            for gpus, theirs in self._jobs
            if uuid not in gpus
        )


@per_snapshot
def effect_of_start(snapshot: Snapshot, pressure: float, uuid: str) -> tuple[float, float]:
    """Return a new job's speed on this card, and the speed that others lose, if the policy considers contention."""
    contention = _policy_contention(snapshot)
    return contention.speed(pressure, uuid), contention.lost_elsewhere(pressure, uuid)


@per_snapshot
def memory_intensive(snapshot: Snapshot) -> list[RunningJob]:
    running = snapshot.running.values()
    return [each for each in running if each.gpus and each.needs.estimate.verdict.job_class == "memory"]


@per_snapshot
def _policy_contention(snapshot: Snapshot) -> Contention:
    node = snapshot.node
    return Contention(snapshot, node.knowledge.slowdowns.contention if node.policy.order.separate_memory_jobs else 0.0)
