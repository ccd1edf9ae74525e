"""Builds the JSON that says why a waiting job does not get a card."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.devices.owners import describe
from gpuco.display.outside import outside_name
from gpuco.learn.footprint import STEADY_S
from gpuco.model.job import Job
from gpuco.protocol.reasons import Reason, because
from gpuco.protocol.replies.jobs import CardRejection
from gpuco.schedule.explain import CardObstacle
from gpuco.schedule.snapshot import CardView


def card_rejection(job: Job, obstacle: CardObstacle) -> CardRejection:
    view, reason = obstacle.view, obstacle.reason
    details = (*obstacle.memory, *(_outside(job, view) if obstacle.is_occupied else ()))
    return {
        "index": view.card.info.index,
        "code": reason.code,
        "text": reason.text,
        "details": [each.text for each in details],
    }


def _outside(job: Job, view: CardView) -> Iterator[Reason]:
    """Name the outside processes that matter, with the remedy for one that could lend the card."""
    idle_pids = {each.pid for each in view.outsiders if each.idle_s >= STEADY_S and not each.server}
    for process in (each for each in view.card.occupancy.outside_work if each.used_mib is not None):
        could_lend = process.pid in idle_pids and not job.request.is_service
        name = outside_name(describe(process))
        yield because("could_lend" if could_lend else "outside_holds", process=name, used_mib=process.used_mib)
