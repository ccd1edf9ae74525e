"""Adds up the figures of a job's attempts, so that its JSON describes the whole job."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpuco.model.profile import Consumption, Usage
from gpuco.protocol.replies.jobs import JobView
from gpuco.queue.store.records import AttemptRecord, JobRecord


def consumption_of(record: JobRecord, usage: Usage) -> Consumption:
    """Return the sum over its attempts. `usage` is that of the last, unless the job waits."""
    *earlier, last = [attempt.consumption for attempt in record.attempts] or [None]
    return _sum([*filter(None, earlier), last or Consumption.of(usage)])


def total_run_s(record: JobRecord, now: float) -> float | None:
    spans = ((each.started_at, each.outcome.ended_at if each.outcome else now) for each in record.attempts)
    return _sum_of_known(max(0.0, ended_at - started_at) for started_at, ended_at in spans)


def with_sums_of(view: JobView, stays: Sequence[JobView]) -> JobView:
    """Give a cluster's job the sums of what its nodes have reported, one view for each time that it was sent."""
    whole = _sum([_reported(each) for each in stays])
    wasted: dict[str, float] = {}
    for each in stays:
        for code, hours in (each.get("wasted_gpu_hours") or {}).items():
            wasted[code] = wasted.get(code, 0.0) + hours
    return view | {
        "total_run_s": _sum_of_known(map(_reported_run_s, stays)),
        "gpu_hours": sum((each["gpu_hours"] for each in stays), 0.0),
        "wasted_gpu_hours": wasted,
        "energy_wh": whole.energy_wh,
        "throttled_s": whole.throttled_s,
        "lost_to_limit_s": whole.lost_to_limit_s,
        "energy_saved_wh": whole.energy_saved_wh,
        "peak_memory_mib": whole.peak_mib,
    }


def wait_s(record: JobRecord, view: JobView, now: float) -> float:
    """Return the time in which the job has neither run nor been over."""
    until, ran_s = view["ended_at"] or now, view["total_run_s"] or 0.0
    last_ended_at = view["attempts"][-1]["ended_at"] if view["attempts"] else None
    may_have_waited_again = view["state"] == "cancelled" and last_ended_at is not None
    # A cluster's run time is only as new as its node's last report.
    if view["started_at"] is not None and not may_have_waited_again:
        until, ran_s = view["started_at"], ran_s - (view["run_s"] or 0.0)
    return max(0.0, until - view["submitted_at"] - ran_s - record.job.ended_for_s)


def until_given_up(view: JobView, attempt: AttemptRecord) -> JobView:
    """Count a job whose node never told of its end as running until its cluster gave it up."""
    if view["started_at"] and not view["ended_at"] and attempt.ended_on_node_at:
        return view | {"run_s": max(0.0, attempt.ended_on_node_at - view["started_at"])}
    return view


def _reported_run_s(view: JobView) -> float | None:
    earlier = view["attempts"] if view["run_s"] is None else view["attempts"][:-1]
    times_s = (each["ended_at"] - each["started_at"] for each in earlier if each["ended_at"])
    return _sum_of_known((*times_s, view["run_s"]))


def _reported(view: JobView) -> Consumption:
    """A view that an earlier release stored lacks some keys."""
    return Consumption(
        energy_wh=view.get("energy_wh"),
        throttled_s=view.get("throttled_s"),
        lost_to_limit_s=view.get("lost_to_limit_s"),
        energy_saved_wh=view.get("energy_saved_wh"),
        peak_mib=view.get("peak_memory_mib"),
    )


def _sum(parts: Sequence[Consumption]) -> Consumption:
    return Consumption(
        energy_wh=_sum_of_known(each.energy_wh for each in parts),
        throttled_s=_sum_of_known(each.throttled_s for each in parts),
        lost_to_limit_s=_sum_of_known(each.lost_to_limit_s for each in parts),
        energy_saved_wh=_sum_of_known(each.energy_saved_wh for each in parts),
        peak_mib=max((each.peak_mib for each in parts if each.peak_mib is not None), default=None),
    )


def _sum_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
