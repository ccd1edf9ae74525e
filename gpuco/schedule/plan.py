"""The expected timeline, and a search among the next few starts for a better one."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.model.job import Job
from gpuco.schedule.forecast import Future, Model, Move, present
from gpuco.schedule.node import Node
from gpuco.schedule.rank import front_rank

PLANNED_JOBS = 200
SEARCHED_JOBS = 10
BRANCHES, DEPTH = 3, 3
LEAST_SAVING = 0.02  # of the summed completion times; the models cannot tell less


@dataclass(frozen=True)
class Slot:
    start_at: float
    end_at: float
    gpus: tuple[int, ...]


def timeline(node: Node) -> dict[int, Slot]:
    """By job, for those that run and the next to wait. It leaves out cooldowns, and jobs yet to be submitted."""
    model = Model(node)
    nearest = (
        job
        for lane in node.backlog.lanes.values()
        for jobs in itertools.islice(lane.by_kind.values(), PLANNED_JOBS)
        for job in itertools.islice(jobs.values(), PLANNED_JOBS)
    )
    jobs = heapq.nsmallest(
        PLANNED_JOBS,
        itertools.islice(nearest, 5 * PLANNED_JOBS),
        key=lambda job: (-job.request.priority, front_rank(node, job)[0], job.id),
    )
    future = present(model, [task for job in jobs if len((task := model.waiting(job)).suited) >= job.request.gpus])
    future.run_out()
    return {
        task.job.id: Slot(
            node.running[task.job.id].started_at if task.job.id in node.running else node.now + future.starts_s[task],
            node.now + end_s,
            tuple(sorted(model.cards[at].info.index for at in future.places[task])),
        )
        for task, end_s in future.ends_s.items()
    }


def look_ahead(node: Node, options: Sequence[tuple[Job, Sequence[str]]], queue: Sequence[Job]) -> tuple[int, float]:
    """The best of `options`, each a job and its cards, and the completion time that it saves over the first.

    Each branch ends in a run of the plain rules, which takes a step for each job. Shallow branches go first, and
    the search stops when the steps are spent.
    """
    queue = list({job.id: job for job in (*queue[:SEARCHED_JOBS], *(job for job, _ in options))}.values())
    branches_left = node.policy.order.look_ahead_steps // (len(queue) + len(node.running))
    if branches_left < 2:
        return 0, 0.0
    model = Model(node)
    tasks = {job.id: model.waiting(job) for job in queue}
    root = present(model, list(tasks.values()))
    firsts = [(tasks[job.id], tuple(model.positions[uuid] for uuid in uuids)) for job, uuids in options]
    frontier = [(number, 1, _after(root, move), True) for number, move in enumerate(firsts)]
    costs_s: dict[int, float] = {}
    for number, depth, future, is_new in frontier:
        if is_new:
            costs_s[number] = min(
                costs_s.get(number, float("inf")), _cost_s(future, len(node.backlog.jobs) - len(queue))
            )
            branches_left -= 1
        # Each option gets the same depth, or the first would gain from the search alone.
        if (number == len(firsts) - 1 and branches_left < len(firsts)) or branches_left <= 0:
            break
        if depth < DEPTH and branches_left >= len(firsts):
            frontier += [
                (number, depth + 1, _after(future, move), rank > 0) for rank, move in enumerate(_next_moves(future))
            ]
    best = min(costs_s, key=costs_s.__getitem__)
    saved_s = costs_s[0] - costs_s[best]
    return (best, saved_s) if saved_s > LEAST_SAVING * costs_s[0] else (0, 0.0)


def _after(future: Future, move: Move) -> Future:
    twin = future.copy()
    twin.start(move)
    return twin


def _next_moves(future: Future) -> list[Move]:
    """Moves `future` on to its next start. The plain rules' choice comes first, and then one unlike it."""
    while True:
        distinct = {(task.demand, task.work_s): (task, cards) for task, cards in reversed(list(future.moves()))}
        if distinct or not future.advance():
            return sorted(distinct.values(), key=lambda move: future.waiting.index(move[0]))[:2]


def _cost_s(future: Future, jobs_beyond: int) -> float:
    """The sum of completion times. Jobs beyond the horizon wait for the cards to come free."""
    future = future.copy()
    future.run_out()
    free_s = {at: end_s for task, end_s in future.ends_s.items() for at in future.places[task]}
    return sum(future.ends_s.values()) + min(jobs_beyond, SEARCHED_JOBS) * sum(free_s.values()) / len(future.tenants)
