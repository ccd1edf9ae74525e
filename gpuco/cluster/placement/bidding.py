"""Asks the nodes what jobs would cost there, once they are known to have the jobs' files."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuco.client.command import SCRIPT_ENDINGS
from gpuco.cluster.coordinator.members import Member
from gpuco.common.errors import GpucoError
from gpuco.model.job import Command, Job
from gpuco.model.plain import from_plain, to_plain
from gpuco.schedule.bid import Bid

Files = tuple[str, str, str, str]  # directory, program, PATH and script


@dataclass(frozen=True)
class Tender:
    job: Job
    files: Files

    @staticmethod
    def of(job: Job, command: Command, environment: dict[str, str]) -> Tender:
        script = command.script if command.script in command.files and command.script.endswith(SCRIPT_ENDINGS) else ""
        return Tender(job, (command.directory, command.argv[0], environment.get("PATH", "/bin:/usr/bin"), script))


async def bids_of(member: Member, tenders: Sequence[Tender]) -> list[Bid]:
    """A node that does not answer refuses them all."""
    try:
        if member.problem:
            return [Bid(f"out of reach: {member.problem}", is_full=True)] * len(tenders)
        distinct = list(dict.fromkeys(tender.files for tender in tenders))
        jobs = [to_plain(replace(tender.job, request=tender.job.request.on_a_node, step=None)) for tender in tenders]
        lacks, bids = await asyncio.gather(member.invoke("lacks", distinct), member.ask("bids", jobs=jobs))
    except GpucoError as error:
        return [Bid(str(error), is_full=True)] * len(tenders)
    lacking = dict(zip(distinct, lacks, strict=True))
    return [
        Bid("not the node asked for", is_full=True)
        if tender.job.request.node not in (None, member.name)
        else Bid(lacking[tender.files], lacks_files=True)
        if lacking[tender.files]
        else from_plain(Bid, bid)
        for tender, bid in zip(tenders, bids, strict=True)
    ]


async def all_bids(members: Iterable[Member], tenders: Sequence[Tender]) -> list[dict[str, Bid]]:
    """For each tender, by node."""
    members = list(members)
    by_node = await asyncio.gather(*(bids_of(member, tenders) for member in members))
    return [{m.name: bids[at] for m, bids in zip(members, by_node, strict=True)} for at in range(len(tenders))]
