"""The expected timeline, and a search among the next few starts for a better one."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuco.model.job import Job
from gpuco.schedule.forecast.progress import Future, Model, Move, present
from gpuco.schedule.rules.order import place_in_line
from gpuco.schedule.state.node import Node

PLANNED_JOBS = 200
BRANCHES, DEPTH = 3, 3
LEAST_SAVING = 0.01  # of the summed completion times; the models cannot tell less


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
    jobs = _in_order(node, itertools.islice(nearest, 5 * PLANNED_JOBS))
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


def look_ahead(node: Node, options: Sequence[tuple[Job, Sequence[str]]]) -> tuple[int, float]:
    """The best of `options`, each a job and its cards, and what it saves over the first.

    It searches only when the whole queue fits the budget, and jobs have stopped arriving: blind to part of the work,
    it chooses worse than the plain rules. Each branch ends in a run of those rules, which is a step for each job.
    """
    branches_left = node.policy.order.look_ahead_steps // (len(node.backlog.jobs) + len(node.running))
    quiet_s = node.now - node.backlog.latest_submission_at
    if branches_left < 2 * len(options) or quiet_s < min(node.expect(job).duration.seconds for job, _ in options):
        return 0, 0.0
    model = Model(node)
    tasks = {job.id: model.waiting(job) for job in _in_order(node, node.backlog.jobs.values())}
    root = present(model, [task for task in tasks.values() if len(task.suited) >= task.job.request.gpus])
    level = [
        (number, _after(root, (tasks[job.id], tuple(model.positions[uuid] for uuid in uuids))))
        for number, (job, uuids) in enumerate(options)
    ]
    costs_s = [_cost_s(future) for _, future in level]
    branches_left -= len(level)
    for _ in range(DEPTH - 1):
        if branches_left < len(level):  # every option gets the same depth, or the first would gain from that alone
            break
        branches_left -= len(level)
        parents, level = level, []
        for number, future in parents:
            # The first move is the plain rules', and has been scored with its parent.
            children = [_after(future, move) for move in _next_moves(future)]
            costs_s[number] = min([costs_s[number], *map(_cost_s, children[1:])])
            level += [(number, child) for child in children]
    saved_s = costs_s[0] - min(costs_s)
    return (costs_s.index(min(costs_s)), saved_s) if saved_s > LEAST_SAVING * costs_s[0] else (0, 0.0)


def _in_order(node: Node, jobs: Iterable[Job]) -> list[Job]:
    return heapq.nsmallest(PLANNED_JOBS, jobs, key=lambda job: place_in_line(node, job))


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


def _cost_s(future: Future) -> float:
    """The sum of the completion times, and the end of the whole batch, which counts as one job for each card."""
    future = future.copy()
    future.run_out()
    return sum(future.ends_s.values()) + len(future.tenants) * future.now_s
