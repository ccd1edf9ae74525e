"""Chooses among the nodes' bids. The live cluster, the simulator and pipeline planning all use it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from gpuco.learn.duration import UNKNOWN_DURATION
from gpuco.model.job import Job
from gpuco.model.lab_accounts import Holding
from gpuco.schedule.bid import Bid
from gpuco.schedule.core import Core
from gpuco.schedule.lab_grants import as_offered
from gpuco.schedule.rules import check_limits
from gpuco.schedule.rules.limits import could_share
from gpuco.schedule.rules.types import Objection, Rejection
from gpuco.schedule.snapshot import RunningJob, Snapshot
from gpuco.schedule.state.line import Shape
from gpuco.schedule.walk import walk

JOBS_CONSIDERED = 24  # in one request for bids
# As shares of the job's work. They are small, so that they only break ties between nodes.
COST_PER_DEGREE, COOL_ENOUGH_C, COST_OF_BUSY = 0.0005, 40.0, 0.005

Waiting = TypeVar("Waiting")
CardsAskedFor = tuple[int, tuple[str, ...], object]  # how many, which, and on which nodes


class Price(NamedTuple):
    node: str
    wait_s: float
    run_s: float
    cost_s: float  # the wait and the run, plus the cost to the jobs that are there
    starts_now: bool


def cluster_snapshot(hub: Core, running: Iterable[Job]) -> Snapshot:
    """Return a snapshot of the cluster's queue, which `hub` holds without cards. Jobs on nodes count as running."""
    snapshot, needs = hub.cycle.snapshot, hub.estimator.needs
    placed = (RunningJob(job, needs(job), (), snapshot.now, UNKNOWN_DURATION) for job in running)
    return snapshot.with_running((_as_counted(snapshot, each) for each in placed) if hub.node.has_users else placed)


def _as_counted(snapshot: Snapshot, placed: RunningJob) -> RunningJob:
    """Give a lab's job what counts against its user's limits. Its cards have made-up names."""
    job = placed.job
    held = snapshot.node.lab.reported.get(job.id) or Holding(gpus=job.request.gpus * job.request.nodes)
    gpus = tuple(f"{job.id}:{number}" for number in range(held.gpus))
    return placed._replace(gpus=gpus, used_ram_mib=round(held.ram_mib), used_cpus=held.cpus)


def next_in_line(
    snapshot: Snapshot,
    is_wanted: Callable[[Shape], bool] = lambda _: True,
    most: int | None = None,
    kept_back: Collection[int] = (),
) -> list[Job]:
    """Return the first job of each sub-queue that is within its limits and not kept back, in queue order."""
    jobs = []
    for turn in walk(snapshot, is_wanted=is_wanted):
        if turn.job.id in kept_back:
            turn.scan.go_on_to_the_next()
            continue
        job = as_offered(snapshot, turn.job)
        if rejection := check_limits(snapshot, job):
            turn.reject(_without_sharers(snapshot, job, rejection))
            continue
        jobs.append(turn.job)
        if len(jobs) == most:
            break
    return jobs


def _without_sharers(snapshot: Snapshot, job: Job, rejection: Rejection) -> Rejection:
    """Keep a rejection for max_gpus from covering the jobs behind this one that could share a card."""
    if not (job.request.gpus == 1 and rejection.reason and rejection.reason.code == "user_gpus_full"):
        return rejection
    objection = Objection(rejection.reason, to_jobs=lambda other: not could_share(snapshot, other))
    return Rejection.of_job(objection, is_limit=True)


def hopeless_requests(asked: Iterable[tuple[Job, Mapping[str, Bid]]]) -> set[CardsAskedFor]:
    """Return the cards for which every node has shown that it has no room."""
    return {_cards_asked_for(job) for job, bids in asked if all(bid.is_full for bid in bids.values())}


def jobs_to_ask_about(line: Iterable[Job], asked: Collection[tuple[Job, Mapping[str, Bid]]]) -> list[Job]:
    """Return the rest of the line, without the jobs that ask for such cards."""
    answered, hopeless = {job.id for job, _ in asked}, hopeless_requests(asked)
    return [job for job in line if job.id not in answered and not (hopeless and _cards_asked_for(job) in hopeless)]


def _cards_asked_for(job: Job) -> CardsAskedFor:
    request = job.request
    listed = (request.nodelist, request.nodes) if request.nodelist else None
    return request.gpus, request.on, (request.node, listed, request.exclude)


def bid_candidates(line: Iterable[Waiting], home_of: Callable[[Waiting], str | None]) -> Iterator[Waiting]:
    """Yield the front of the line, then the first job for each other home, so that no node idles with work waiting."""
    homes: set[str | None] = {None}
    for position, waiting in enumerate(line):
        if position < JOBS_CONSIDERED or home_of(waiting) not in homes:
            homes.add(home_of(waiting))
            yield waiting


class Placer:
    def __init__(self) -> None:
        self._promised_s: dict[str, list[float]] = {}  # by node: the runs of jobs that wait for it, in this round
        self._declined_at: dict[int, float] = {}  # by job: when it first declined a free card

    def begin_round(self, waiting: Callable[[int], bool]) -> None:
        self._promised_s = {}
        self._declined_at = {job_id: at for job_id, at in self._declined_at.items() if waiting(job_id)}

    def prices(
        self, gpus: int, bids: Mapping[str, Bid], added_s: Mapping[str, float], pull_s: Mapping[str, float]
    ) -> list[Price]:
        """Return each node's price, cheapest first. `added_s` lengthens the run, and `pull_s` is only a penalty."""
        # Assume that a node that has not seen the job is as fast as the fastest, so that it gets tried.
        guess_s = min((bid.work_s for bid in bids.values() if bid.is_work_known), default=None)
        if guess_s is None:
            guess_s = min((bid.work_s for bid in bids.values() if not bid.refusal), default=0.0)
        prices = [
            self._price(
                name,
                bid,
                gpus,
                bid.work_s if bid.is_work_known else guess_s,
                added_s.get(name, 0.0),
                pull_s.get(name, 0.0),
            )
            for name, bid in bids.items()
            if bid.starts_now or (not bid.refusal and 0 < gpus <= len(bid.free_in_s))
        ]
        return sorted(prices, key=lambda price: price.cost_s)

    def choose(self, job_id: int, prices: list[Price], bids: Mapping[str, Bid], now: float) -> Price | None:
        """Choose a node, perhaps one to wait for. Even with wrong estimates, no job waits longer than it could gain."""
        at_once = next((price for price in prices if price.starts_now), None)
        best = next((price for price in prices if price.starts_now or bids[price.node].is_wait_known), None)
        if at_once is None or best is None or best.starts_now:
            return at_once
        if now - self._declined_at.setdefault(job_id, now) >= at_once.cost_s - (best.cost_s - best.wait_s):
            return at_once
        self._promised_s.setdefault(best.node, []).append(best.run_s)
        return best

    def _price(self, name: str, bid: Bid, gpus: int, work_s: float, added_s: float, pull_s: float) -> Price:
        wait_s = 0.0
        if not bid.starts_now:
            free_in_s = list(bid.free_in_s)
            for run_s in self._promised_s.get(name, ()):
                free_in_s = sorted([free_in_s[0] + run_s, *free_in_s[1:]])
            wait_s = free_in_s[gpus - 1]
        alone_s = work_s * bid.slowness
        contended_s = sum(slowdown * min(max(0.0, left_s - wait_s), alone_s) for slowdown, left_s in bid.rivals)
        warmth_c = max(0.0, COOL_ENOUGH_C - (COOL_ENOUGH_C if bid.headroom_c is None else bid.headroom_c))
        others_s = (
            contended_s
            + bid.imposed_share * alone_s
            + work_s * (COST_PER_DEGREE * warmth_c + COST_OF_BUSY * bid.busy_share)
        )
        run_s = added_s + alone_s + contended_s
        return Price(name, wait_s, run_s, wait_s + run_s + others_s + pull_s, bid.starts_now)
