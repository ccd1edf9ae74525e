"""The baselines that gpuco is compared with. Each is the same core, with a simpler policy or more information."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from gpuco.model.job import Request
from gpuco.model.policy import CooldownRules, Policy
from gpuco.sim.scenario import Scenario, SimJob

BASELINES = {
    "round-robin": "each job is bound to the next card in turn when it arrives",
    "max-weight": "the kind with the longest queue gets the fastest free card",
    "fixed-rests": "fifo, with the study's 120 s rest after each compute-intensive job",
    "true-shortest": "shortest first, one job per card, knowing each job's true length",
}


def baseline(name: str, fifo: Policy, scenario: Scenario) -> tuple[Policy, Scenario]:
    order = fifo.order
    match name:
        case "round-robin":
            turns = itertools.cycle([card.uuid or f"GPU-{index}" for index, card in enumerate(scenario.cards)])
            return fifo, _with_requests(
                scenario,
                lambda each: replace(each.job.request, on=tuple(itertools.islice(turns, each.job.request.gpus))),
            )
        case "max-weight":
            order = replace(order, rank_by="queue_length", ageing=0)
            return replace(fifo, order=order, place=replace(fifo.place, by_speed=True)), scenario
        case "fixed-rests":
            return replace(fifo, cooldown=CooldownRules("fixed")), scenario
    shortest = replace(
        fifo, order=replace(order, rank_by="run_time", ageing=0, max_overtakes=2**31, max_multi_gpu_overtakes=2**31)
    )
    told = replace(scenario, jobs=tuple(replace(each, is_length_told=True) for each in scenario.jobs))
    return shortest, _with_requests(told, lambda each: replace(each.job.request, estimate_s=max(each.run_s, 0.01)))


def _with_requests(scenario: Scenario, request_of: Callable[[SimJob], Request]) -> Scenario:
    return replace(
        scenario,
        has_users=False,
        jobs=tuple(replace(each, job=replace(each.job, request=request_of(each))) for each in scenario.jobs),
    )
