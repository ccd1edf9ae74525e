"""Seals what a user submits to the lab, and sends the head that with a masked copy."""

from __future__ import annotations

import asyncio
import os
import zlib
from dataclasses import replace
from typing import Annotated

from gpuco.agent.gpus.requests import within_visible_cards
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.head_link import ask_head
from gpuco.agent.lab.sent_code import CodeSender
from gpuco.agent.seals.masked import Masker
from gpuco.agent.seals.sealed_work import Cards, SealedBatch, SealedCommand, SealedContext, SealedNotify, SealedPlaces
from gpuco.agent.seals.users import job_user, user_of
from gpuco.client import notify_targets
from gpuco.common.errors import InputError
from gpuco.model.job import Request
from gpuco.model.lab import CONTEXT_SEAL, PLACES_SEAL, TYPED_ON
from gpuco.model.plain import Between, Count, to_plain
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import HasNotices, PipelineSubmitted, Submitted
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.handlers.new_jobs import check_batch
from gpuco.queue.handlers.pipeline import StepRequest

AT_ONCE = 200  # jobs; between them, the agent's other work has its turn


async def submit(
    caller: NodeCaller,
    jobs: tuple[JobCommand, ...],
    context: SubmitContext,
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] = (),
    resources: Request = Request(),  # noqa: B008
    options: SubmitOptions = SubmitOptions(),  # noqa: B008
    token: str | None = None,
    dry_run: bool = False,
) -> Submitted:
    sealer, batch = _Sealer(caller, context), StepRequest("", jobs, (), 0.0, gpus, all_gpus, on, resources, options)
    default_notify = caller.queue.node.config.notify.jobs if resources.purpose == "work" else None
    plain = to_plain(await sealer.step(0, batch))
    arguments = {
        name: plain[name] for name in ("jobs", "gpus", "all_gpus", "on", "resources", "options") if name in plain
    }
    arguments |= {"context": to_plain(sealer.context(jobs[0])), "token": token, "dry_run": dry_run}
    reply = await ask_head(caller, requests.SUBMIT, **arguments, default_notify=sealer.notify(default_notify))
    _add_notices(caller, reply)
    return reply


async def pipeline(
    caller: NodeCaller,
    steps: tuple[StepRequest, ...],
    context: SubmitContext,
    bandwidth_mib_s: Annotated[float, Between(0.001)],
    resume: bool = False,
    token: str | None = None,
) -> PipelineSubmitted:
    if not steps:
        raise InputError("A pipeline needs a step.")
    sealer = _Sealer(caller, context)
    sealed = [to_plain(await sealer.step(number, step)) for number, step in enumerate(steps)]
    arguments = {"context": to_plain(sealer.context(steps[0].jobs[0])), "bandwidth_mib_s": bandwidth_mib_s}
    reply = await ask_head(caller, requests.PIPELINE, steps=sealed, **arguments, resume=resume, token=token)
    _add_notices(caller, reply)
    return reply


def pinned(caller: NodeCaller, resources: Request, cards: Cards) -> Request:
    """Keep a job that names cards on the node where it was typed, unless it names another."""
    if (cards.on or cards.all_gpus) and not (resources.node or resources.is_gang):
        return replace(resources, node=lab_of(caller).node.name)
    return resources


class _Sealer:
    def __init__(self, caller: NodeCaller, context: SubmitContext) -> None:
        self._caller, self._context, self._lab, self._user = caller, context, lab_of(caller), user_of(caller.peer)
        job_user(self._user, self._lab.node)
        caller.require_submit_right()
        self._at = caller.queue.clock.wall_time()  # before any of its code is sealed
        self._seals, self._submission = self._lab.seals, os.urandom(16).hex()
        self._places = self._seals.seal(SealedPlaces(self._user, self._lab.node.name, context.places))
        self._masker, self._code = Masker(self._seals, self._user, context.environment), CodeSender(caller)

    def context(self, sample: JobCommand) -> SubmitContext:
        gid, at = self._caller.peer.owner.gid, self._at
        seal = self._seals.seal(
            SealedContext(self._submission, self._user, gid, at, replace(self._context, places=None))
        )
        masked = self._masker.context(self._context, sample)
        seals = {CONTEXT_SEAL: seal, PLACES_SEAL: self._places, TYPED_ON: self._lab.node.name}
        return replace(masked, environment=masked.environment | seals)

    async def step(self, number: int, step: StepRequest) -> StepRequest:
        """Return a submission's one batch, or a step of a pipeline, as the head is to get it."""
        check_batch(step.jobs, step.resources, step.options)
        if step.resources.priority > 0:
            self._caller.require_admin("give a priority above 0")
        resources = replace(step.resources, time_set_by="user")
        resources, cards = self._within_visible_cards(resources, Cards(step.gpus, step.all_gpus, step.on))
        resources = pinned(self._caller, resources, cards)
        options = await self._options(number, step, resources, cards)
        jobs = []
        for position, exact in enumerate(step.jobs):
            seal = self._seals.seal(SealedCommand(self._submission, number, position, exact))
            jobs.append(replace(self._masker.command(exact), seal=seal))
            if position % AT_ONCE == AT_ONCE - 1:
                await asyncio.sleep(0)
        resources = replace(resources, places_key=zlib.crc32(self._places.encode()))
        return replace(step, jobs=tuple(jobs), resources=resources, options=options, **vars(cards))

    def notify(self, line: str | None) -> str | None:
        if problem := line and notify_targets.problem_of(line):
            raise InputError(problem)
        return line and self._seals.seal(SealedNotify(self._user, line))

    async def _options(self, number: int, step: StepRequest, resources: Request, cards: Cards) -> SubmitOptions:
        context, options, sample = self._context, step.options, step.jobs[0]
        if options.origin or options.ends_with:
            raise InputError("That job must stay in this node's own queue.")
        runs_live = self._caller.queue.node.config.jobs.live_code and not options.snapshot
        script = (sample.script, options.slurm.script_text) if options.slurm and options.slurm.has_file else None
        code, code_seal = await self._code.send(
            context.directory, None if runs_live else options.code, context.git_commit, script
        )
        places = self._seals.digest(self._user, self._places)
        seal = self._seals.seal(
            SealedBatch(self._submission, number, places, cards, resources, replace(options, code=None))
        )
        masked = self._masker.options(options, sample)
        return replace(masked, code=code, seal=seal, code_seal=code_seal, notify=self.notify(options.notify))

    def _within_visible_cards(self, resources: Request, cards: Cards) -> tuple[Request, Cards]:
        """CUDA_VISIBLE_DEVICES names cards of this node, just as --on does."""
        agent = self._caller.queue
        if resources.is_gang or resources.node not in (None, self._lab.node.name):
            return resources, cards
        asked = agent.with_cards(replace(resources, gpus=1), cards.gpus, cards.all_gpus, cards.on)
        kept, notice = within_visible_cards(agent.node, asked, self._context.environment, cards.all_gpus)
        self._caller.tell(notice)
        if kept == asked:
            return resources, cards
        return resources, Cards(kept.gpus, on=tuple(agent.node.cards[uuid].info.index for uuid in kept.on))


def _add_notices(caller: NodeCaller, reply: HasNotices) -> None:
    if caller.notices:
        reply["notices"] = [*caller.notices, *reply.get("notices", ())]
