"""The speed of each running job in a snapshot, given its card, heat, sharing and contention."""

from __future__ import annotations

from gpuco.schedule.rules.contention import Contention
from gpuco.schedule.rules.scores import is_warm
from gpuco.schedule.snapshot import RunningJob, Snapshot


def speed_on_cards(snapshot: Snapshot, running: RunningJob) -> float:
    """Return the job's speed without other jobs. On a cool card, a hot job runs at full speed for a while."""
    views = [snapshot.cards[uuid] for uuid in running.gpus if uuid in snapshot.cards]
    is_hot = bool(views and views[0].card.is_heated_by(running.needs.estimate))
    return min(
        (
            snapshot.node.speed_of(view.card)
            * (view.card.throttled_speed ** (1.0 if is_warm(snapshot, view) else 0.5) if is_hot else 1.0)
            for view in views
        ),
        default=1.0,
    )


def speeds_among_others(snapshot: Snapshot) -> dict[int, float]:
    """Return each job's speed under sharing and contention. Paused and suspended jobs are left out."""
    slowdowns = snapshot.node.knowledge.slowdowns
    contention = Contention(snapshot, slowdowns.contention)
    speeds = {
        job_id: contention.speed(each.needs.demand.pressure, each.gpus[0])
        if each.gpus and not each.left.includes_contention
        else 1.0
        for job_id, each in snapshot.running.items()
        if each.state.paused_for not in snapshot.running and not each.state.is_suspended
    }
    for view in snapshot.cards.values():
        working = [i for i in view.job_ids if i in speeds and not snapshot.running[i].rests]
        model = slowdowns.on_card(view.card.has_mps_server)
        shared = model.on_one_card([snapshot.running[job_id].needs.demand for job_id in working])
        for job_id, speed in zip(working, shared, strict=True):
            speeds[job_id] *= speed
    return speeds
