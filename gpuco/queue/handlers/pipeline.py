"""Stores a pipeline, whole or not at all. Each step is a group that comes after the groups that it needs."""

from __future__ import annotations

import functools
import statistics
from dataclasses import dataclass, replace
from typing import Annotated

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import MAX_PIPELINE_STEPS, MAX_SWEEP_JOBS
from gpuco.model.job import OPEN_STATES, WAITING_STATES, Request, Step
from gpuco.model.plain import Between, Count, SchemaError
from gpuco.pipeline import search
from gpuco.pipeline.graph import Task, critical_path_s
from gpuco.pipeline.simulator import Affinity
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import PipelineSubmitted
from gpuco.queue.handlers.admin_settings import under_group_limit
from gpuco.queue.handlers.caller import Caller, check_group_name
from gpuco.queue.handlers.checks import check_queue_limit
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.handlers.new_jobs import prepare
from gpuco.queue.handlers.repositories import unplaced_directories
from gpuco.queue.handlers.same_work import release_with_new_code
from gpuco.queue.handlers.submit import add_batch, title_of
from gpuco.queue.store.documents import digest
from gpuco.queue.store.job_rows import STATE_OR_SUCCESS, in_states
from gpuco.queue.store.keys import has_same_inputs
from gpuco.queue.store.records import HELD_BY_GPUCO, GroupRecord, NewJob, Prerequisite
from gpuco.schedule.state.needs import demand_of


@dataclass(frozen=True)
class StepRequest:
    group: str
    jobs: tuple[JobCommand, ...]
    needs: tuple[str, ...] = ()
    output_mib: Annotated[float, Between(0)] = 0.0
    gpus: Count | None = None
    all_gpus: bool = False
    on: tuple[Count, ...] = ()
    resources: Request = Request()
    options: SubmitOptions = SubmitOptions()


async def pipeline(
    caller: Caller,
    steps: tuple[StepRequest, ...],
    context: SubmitContext,
    bandwidth_mib_s: Annotated[float, Between(0.001)],
    resume: bool = False,
    token: str | None = None,
) -> PipelineSubmitted:
    queue, store = caller.queue, caller.queue.store
    if not 0 < len(steps) <= MAX_PIPELINE_STEPS or sum(len(step.jobs) for step in steps) > MAX_SWEEP_JOBS:
        raise InputError(f"A pipeline has from 1 to {MAX_PIPELINE_STEPS:,} steps, and at most {MAX_SWEEP_JOBS:,} jobs.")
    by_name = {step.group: step for step in steps}
    new = {step.group: prepare_step(caller, step, context) for step in steps}
    graph = {name: _task(caller, step, new[name], bandwidth_mib_s) for name, step in by_name.items()}
    try:
        ahead_s = critical_path_s(graph)
    except SchemaError as error:
        raise InputError(str(error)) from None
    affinities = await queue.ports.threads.run(functools.partial(search.plan, graph, queue.cards_by_node()))
    earlier: PipelineSubmitted | None = store.receipts.reply_to(caller.user, token, store.label)
    if earlier:
        return earlier
    scale_s = statistics.median(task.work_s for task in graph.values()) * max(ahead_s.values())
    ids, groups, redone = list[int](), dict[str, GroupRecord](), set[str]()
    with queue.changing() as now:
        for name, its_ahead_s in ahead_s.items():
            step, inputs_changed = by_name[name], bool(redone & set(by_name[name].needs))
            groups[name] = group = _group(caller, name, new[name], resume)
            recipe = _recipe_of(step)
            wanted = under_group_limit(caller, group, new[name])
            missing, has_shrunk = _clear_for(caller, group, wanted, recipe, resume and not inputs_changed, now)
            redone |= {name} if missing or has_shrunk else set()
            if missing:
                inputs_s = {str(groups[needed].id): graph[needed].transfer_s for needed in step.needs}
                missing = _as_a_step(missing, scale_s / its_ahead_s, inputs_s, affinities.get(name), recipe)
                needs = [Prerequisite(None, groups[needed].id, "success") for needed in step.needs]
                check_queue_limit(caller, len(missing))
                ids += add_batch(caller, missing, group, needs, context.environment, step.options, now)
        queue.lifecycle.settle((), now, (group.id for group in groups.values()))
        reply: PipelineSubmitted = {"ids": list(map(store.label, ids)), "steps": sorted(redone)}
        if caller.notices:
            reply["notices"] = caller.notices
        if token and ids:
            store.receipts.add(caller.user, token, ids, reply)
    reply["unplaced"] = unplaced_directories(caller, context)
    return reply


def prepare_step(caller: Caller, step: StepRequest, context: SubmitContext) -> list[NewJob]:
    try:
        check_group_name(step.group)
        return prepare(caller, step.jobs, context, (step.gpus, step.all_gpus, step.on), step.resources, step.options)
    except GpucoError as error:
        raise type(error)(f"Step {step.group}: {error}") from None


def _recipe_of(step: StepRequest) -> int:
    """Return a digest of what the step asks for, which is the same wherever and whenever it is submitted."""
    options = replace(step.options, code=None, seal=None, code_seal=None)
    return digest(replace(step, jobs=(), options=options, resources=replace(step.resources, places_key=0)))


def _task(caller: Caller, step: StepRequest, new: list[NewJob], bandwidth_mib_s: float) -> Task:
    job = new[0].job
    estimate = caller.queue.node.knowledge.estimate(job)
    estimate = replace(
        estimate, verdict=replace(estimate.verdict, job_class=job.request.declared_class or estimate.verdict.job_class)
    )
    rounds = max(1.0, len(new) * job.request.cards / max(1, sum(caller.queue.cards_by_node().values())))
    work_s = max(0.001, job.request.estimate_s or estimate.duration.seconds) * rounds
    return Task(step.needs, work_s, step.output_mib / bandwidth_mib_s, demand_of(job, estimate).pressure)


def _group(caller: Caller, name: str, new: list[NewJob], resume: bool) -> GroupRecord:
    store = caller.queue.store
    group = store.groups.named(caller.user, name)
    group = group or store.groups.add(caller.user, name, title_of(new), caller.known_group_id(name))
    if not resume and store.jobs.any_where(f"group_id = ? AND {in_states(OPEN_STATES)}", group.id):
        raise InputError(
            f"The step {name} is still under way. Add --resume, or cancel it, or give the file another name."
        )
    return group


def _clear_for(
    caller: Caller, group: GroupRecord, new: list[NewJob], recipe: int, keep: bool, now: float
) -> tuple[list[NewJob], bool]:
    """Leave in the group only what is done or under way, and still wanted.

    Return the other wanted jobs, which take the dropped ones' place, and whether a result was dropped.
    """
    queue, jobs, outcomes = caller.queue, caller.queue.store.jobs, caller.queue.store.outcomes
    members = outcomes.ids_where("group_id = ?", group.id)
    identities, states = outcomes.column_of("identity", members), outcomes.column_of(STATE_OR_SUCCESS, members)
    wanted = {each.identity: each for each in new} if keep else {}
    kept = {job_id for job_id in members if identities[job_id] in wanted and states[job_id] in ("done", *OPEN_STATES)}
    held = set(jobs.ids_where(f"group_id = ? AND {HELD_BY_GPUCO}", group.id))
    stored = outcomes.jobs(kept - held)
    kept -= {job_id for job_id, job in stored.items() if not has_same_inputs(job, wanted[identities[job_id]].job)}
    waiting = jobs.for_the_core([job_id for job_id in kept if states[job_id] in WAITING_STATES])
    kept -= {job.id for job in waiting if job.step and job.step.recipe != recipe}
    stale = [job_id for job_id in members if job_id not in kept]
    if any(states[job_id] == "running" for job_id in stale):
        raise InputError(f"The step {group.label} runs with what has since changed. Cancel it first, or wait for it.")
    place = min(outcomes.column_of("coalesce(stands_for, id)", stale).values(), default=None)
    queue.store.groups.expel(stale)
    queue.lifecycle.move([i for i in stale if states[i] in WAITING_STATES], "cancelled", because("superseded"), now)
    jobs.unmark([i for i, mark in jobs.column_of("mark", stale).items() if mark], because("superseded"))
    release_with_new_code(queue, {job_id: wanted[identities[job_id]] for job_id in sorted(held & kept)}, now)
    present = {identities[job_id] for job_id in kept}
    missing = [each._replace(stands_for=place) for each in new if each.identity not in present]
    return missing, any(states[job_id] == "done" for job_id in stale)


def _as_a_step(
    new: list[NewJob], rank_s: float, inputs_s: dict[str, float], affinity: Affinity | None, recipe: int
) -> list[NewJob]:
    """Mark the jobs as a step. The more work comes after it, the lower its rank, so the critical path goes first."""
    ranked = {request: replace(request, rank_s=rank_s) for request in {each.job.request for each in new}}
    step = Step(
        {group: s for group, s in inputs_s.items() if s},
        affinity.home if affinity else None,
        affinity.pull_s if affinity else 0.0,
        recipe,
    )
    return [each._replace(job=replace(each.job, request=ranked[each.job.request], step=step)) for each in new]
