"""The limits on the RAM and the CPUs of all of a user's jobs. A job counts at what it uses, if it has declared less.

These limits end no job. So jobs that declare too little and start together can pass them, unless `jobs.enforce` holds
them. A container's use is not measured.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpuco.common.units import memory_text
from gpuco.model.job import Job, Kind
from gpuco.model.user_rules import UserRules
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules.types import Objection
from gpuco.schedule.snapshot import RunningJob, Snapshot, per_snapshot
from gpuco.schedule.state.needs import LEARNED_CPUS_COUNT_FOR, Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above, Figure

ROUNDING = 1e-9


class HostLimit(NamedTuple):
    key: str  # of the config
    field: str  # of a request, and of a `Holding`
    flag: str
    text: Callable[[float], str]
    declared: Figure
    expected: Figure  # what it declares or what its earlier runs have used, whichever is more
    counted: Callable[[RunningJob], float]

    def most(self, rules: UserRules) -> float | None:
        most: float | None = getattr(rules, self.key)
        return most

    def facts(self, user: str, rules: UserRules) -> dict[str, str]:
        return {"user": user, "most": self.text(self.most(rules) or 0), "key": rules.keys[self.key], "flag": self.flag}

    def why_too_large(self, job: Job, rules: UserRules) -> Reason | None:
        asked = (getattr(job.request, self.field) or 0) * job.request.nodes
        if (most := self.most(rules)) and asked > most:
            return because("over_user_limit", asked=self.text(asked), **self.facts(job.kind.user, rules))
        return None


def _expected_ram_mib(needs: JobEstimate) -> float:
    return max(needs.request.ram_mib or 0, needs.estimate.ram_mib or 0) * needs.request.nodes


def _expected_cpus(needs: JobEstimate) -> float:
    return max(needs.request.cpus or 0.0, LEARNED_CPUS_COUNT_FOR * (needs.estimate.cpus or 0.0)) * needs.request.nodes


def _counted_cpus(running: RunningJob) -> float:
    """A job that keeps its declared CPUs busy is measured at a little more, which must not cost its user a job."""
    request = running.job.request
    is_as_declared = LEARNED_CPUS_COUNT_FOR * running.used_cpus <= (request.cpus or 0.0) * request.nodes
    return max(_expected_cpus(running.needs), 0.0 if is_as_declared else running.used_cpus)


HOST_LIMITS = (
    HostLimit(
        "max_ram_mib",
        "ram_mib",
        "--mem",
        lambda mib: f"{memory_text(round(mib))} of RAM",
        lambda needs: (needs.request.ram_mib or 0) * needs.request.nodes,
        _expected_ram_mib,
        lambda running: max(_expected_ram_mib(running.needs), running.used_ram_mib),
    ),
    HostLimit(
        "max_cpus",
        "cpus",
        "--cpus",
        lambda cpus: f"{round(cpus, 1):g} CPU{'' if round(cpus, 1) == 1 else 's'}",
        lambda needs: (needs.request.cpus or 0.0) * needs.request.nodes,
        _expected_cpus,
        _counted_cpus,
    ),
)


def within_user_host(snapshot: Snapshot, candidate: Candidate) -> Objection | None:
    rules = snapshot.node.rules_of(candidate.job.kind.user)
    for limit in HOST_LIMITS:
        if (most := limit.most(rules)) and (objection := _over(snapshot, candidate, limit, most, rules)):
            return objection
    return None


def size_of(snapshot: Snapshot, running: RunningJob, limit: HostLimit) -> float:
    return limit.counted(running) or _in_use(snapshot, running.job.kind.user, limit)[1][running.job.kind]


def _over(
    snapshot: Snapshot, candidate: Candidate, limit: HostLimit, most: float, rules: UserRules
) -> Objection | None:
    (job, needs), user = candidate, candidate.job.kind.user
    promised = (held.job for held in snapshot.reservations if held.is_promised and held.job.id != job.id)
    used, by_kind = _in_use(snapshot, user, limit)
    used += getattr(snapshot.node.lab.held_by(user), limit.field)
    used += sum(limit.expected(snapshot.line.needs_of(each)) for each in promised if each.kind.user == user)
    facts = limit.facts(user, rules)
    if reason := limit.why_too_large(job, rules):
        return Objection(reason, to_needs=Above({limit.declared: most}))
    if used >= most - ROUNDING:  # so there is no room even for a job of unknown size
        return Objection(because("user_host_full", used=limit.text(used), **facts), to_all=True)
    # Earlier runs are only a guess, so one that they put over the limit still runs, alone.
    if used and limit.expected(needs) > (left := most - used + ROUNDING):
        is_learned = limit.expected(needs) > limit.declared(needs)
        need = limit.text(limit.expected(needs)) + (", by its earlier runs" if is_learned else "")
        reason = because("user_host_short", need=need, used=limit.text(used), **facts)
        return Objection(reason, to_needs=Above({limit.expected: left}))
    too_large = {kind for kind, size in by_kind.items() if size > most - used + ROUNDING}
    if job.kind in too_large and not limit.expected(needs):
        need = f"{limit.text(by_kind[job.kind])}, by a running job of its kind"
        reason = because("user_host_short", need=need, used=limit.text(used), **facts)
        return Objection(reason, to_needs=lambda other: other.kind in too_large and not limit.expected(other))
    return None


@per_snapshot
def _in_use(snapshot: Snapshot, user: str, limit: HostLimit) -> tuple[float, dict[Kind, float]]:
    """Return what the user's jobs count at, and by kind the most that one does, which stands in for an unknown size."""
    sizes = [(each.job.kind, limit.counted(each)) for each in snapshot.running.values() if each.job.kind.user == user]
    by_kind: dict[Kind, float] = {}
    for kind, size in sizes:
        by_kind[kind] = max(size, by_kind.get(kind, 0.0))
    return sum(size or by_kind[kind] for kind, size in sizes), by_kind
