"""Keeps jobs off the cards of an advance reservation, unless they should end before it begins."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from gpuco.common.units import DAY_S
from gpuco.learn.slowdown import fair_speed
from gpuco.model.advance_reservation import Window
from gpuco.model.job import Job, Request
from gpuco.protocol.reasons import Reason, because
from gpuco.schedule.rules import gain
from gpuco.schedule.rules.types import Objection, Placement, PlacementContext
from gpuco.schedule.snapshot import CardView, RunningJob, Snapshot
from gpuco.schedule.state.needs import Candidate, JobEstimate
from gpuco.schedule.state.needs_index import Above, Figure
from gpuco.schedule.state.node import Node, NodeSettings

UNKNOWN_RUN_S = DAY_S  # or a weekly reservation would keep a job without a limit waiting for ever


def ends_in_time(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Object if the job could run into a reservation even with the card to itself."""
    node, now = snapshot.node, snapshot.now
    if not (window := _next_window(snapshot, candidate, view)):
        return None
    if (left_s := window.starts_at - now) <= 0:
        return Objection(reason_of(window, now), to_all=True)
    if _fits_before(snapshot, candidate, window, node.speed_of(view.card), 1.0):
        return None
    return Objection(reason_of(window, now), to_needs=Above({run_figure(node): left_s}))


def shared_ends_in_time(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Objection | None:
    """Object if sharing could slow the job, or one that it joins, so much that it runs into a reservation."""
    if not (window := _next_window(snapshot, candidate, view)) or not (tenants := gain.at_work(snapshot, view)):
        return None
    node, left_s = snapshot.node, window.starts_at - snapshot.now
    why = because("shared_too_late", holder=window.reservation.holder, left_s=left_s)
    reason = because("unshared", jobs=list(view.job_ids), why=why)
    least_speed = fair_speed(1 + len(tenants))  # sharing extends a time limit
    if any(slack_s(snapshot, each) < _longest_left_s(snapshot, each) * (1 / least_speed - 1) for each in tenants):
        return Objection(reason, to_all=True)
    speed = node.speed_of(view.card) * gain.offer(snapshot, candidate.needs, view).speed
    if _fits_before(snapshot, candidate, window, speed, least_speed):
        return None
    return Objection(reason, to_needs=Above({run_figure(node): left_s}))


def _next_window(snapshot: Snapshot, candidate: Candidate, view: CardView) -> Window | None:
    node, user = snapshot.node, candidate.job.kind.user
    return next(node.windows_against(user, [view.uuid], snapshot.now), None) if node.windows else None


def _fits_before(snapshot: Snapshot, candidate: Candidate, window: Window, speed: float, least_speed: float) -> bool:
    node, (job, needs), left_s = snapshot.node, candidate, window.starts_at - snapshot.now
    notice_s = node.saving_s(job) if window.reservation.ends_jobs else 0.0
    speed = min(speed, least_speed) if node.has_users else speed  # the offer can rest on --class
    return needs.time_limit_s <= left_s * least_speed or run_figure(node)(needs) <= (left_s - notice_s) * speed


def run_figure(node: NodeSettings) -> Figure:
    """Return what tells how long a job may run. Among several users no estimate makes that shorter."""
    return _enforced_run_s if node.has_users else _longest_run_s


def own_cards_first(context: PlacementContext) -> Reason | None:
    """Give a reservation's holder the reserved cards, which nobody else can use."""
    node, now, user = context.snapshot.node, context.snapshot.now, context.candidate.job.kind.user
    own = {uuid for window in node.windows.open_at(now) if user in window.users for uuid in window.reservation.uuids}
    is_narrowed = own and context.keep_best(lambda group: sum(view.uuid in own for view in group))
    return because("own_reservation") if is_narrowed else None


def would_be_late(snapshot: Snapshot, placement: Placement, after_s: float) -> bool:
    """Whether the job, if it got those cards only after this long, would run into a reservation."""
    (job, needs), starts_at = placement.candidate, snapshot.now + after_s
    window = next(snapshot.node.windows_against(job.kind.user, placement.gpus, starts_at), None)
    return window is not None and window.starts_at < starts_at + least_gap_s(snapshot.node, needs)


def least_gap_s(node: NodeSettings, needs: JobEstimate) -> float:
    """Return the shortest time between two windows in which the job could be started."""
    return min(needs.time_limit_s, run_figure(node)(needs))


def slack_s(snapshot: Snapshot, running: RunningJob) -> float:
    """Return how long a running job can be delayed before it runs into a reservation."""
    node, now = snapshot.node, snapshot.now
    if not (window := next(node.windows_against(running.job.kind.user, running.gpus, now), None)):
        return math.inf
    return window.starts_at - now - _longest_left_s(snapshot, running)


def _longest_left_s(snapshot: Snapshot, running: RunningJob) -> float:
    if not running.job.request.time_limit_s:
        return running.left.range_s[1]
    return running.time_limit_s - running.state.status.worked.elapsed_s(snapshot.now)


def window_entered(node: Node, edited: Job) -> Window | None:
    """Return the window that a running job would run into, or further into, with its new time limit."""
    old_end_at, new_end_at = _limit_at(node, node.running[edited.id].job), _limit_at(node, edited)
    return next(windows_in_limit(node, edited, old_end_at), None) if new_end_at > old_end_at else None


def windows_in_limit(node: Node, job: Job, since: float) -> Iterator[Window]:
    """Yield the windows that close a running job's cards to it, from that time until the limit that `job` has."""
    windows, end_at = node.windows_against(job.kind.user, node.running[job.id].gpus, since), _limit_at(node, job)
    return itertools.takewhile(lambda window: window.starts_at < end_at, windows)


def _limit_at(node: Node, job: Job) -> float:
    attempt = node.running[job.id]
    counts_from = node.now + attempt.meter.pace.extension.granted_s - attempt.limited_s(node.now)
    return counts_from + (job.request.time_limit_s or math.inf)


def never_fits(node: Node, user: str, request: Request) -> bool:
    """Whether weekly reservations leave too few cards with a gap as long as the limit that the job is judged by."""
    least_unlimited_s = UNKNOWN_RUN_S if node.has_users else 0.0
    run_s = request.time_limit_s or (math.inf if request.is_service else least_unlimited_s)
    if (request.time_set_by == "rule" and not node.has_users) or not node.windows:
        return False

    def has_gap(uuid: str) -> bool:
        weekly = [each for each in node.windows_against(user, [uuid], node.now) if each.reservation.is_weekly]
        gaps_s = [later.starts_at - earlier.ends_at for earlier, later in itertools.pairwise(weekly)]
        return max(gaps_s, default=math.inf) >= run_s

    return sum(map(has_gap, request.on or node.cards)) < request.gpus


def reason_of(window: Window, now: float) -> Reason:
    facts = {"holder": window.reservation.holder, "note": window.reservation.reason}
    if window.starts_at <= now:
        return because("set_aside", left_s=window.ends_at - now, **facts)
    return because("set_aside_soon", left_s=window.starts_at - now, **facts)


def _enforced_run_s(needs: JobEstimate) -> float:
    if needs.request.time_limit_s or needs.request.is_service:
        return needs.time_limit_s
    return max(UNKNOWN_RUN_S, _longest_run_s(needs))


def _longest_run_s(needs: JobEstimate) -> float:
    request = needs.request
    if request.time_limit_s and request.time_set_by != "rule":
        return request.time_limit_s  # its user's word outranks any estimate
    if needs.longest_run_s < math.inf or request.is_service:
        return needs.longest_run_s
    duration = needs.estimate.duration
    return duration.range_s[1] if duration.is_evidence else max(UNKNOWN_RUN_S, duration.seconds)
