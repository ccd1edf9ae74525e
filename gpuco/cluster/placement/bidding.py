"""Asks the nodes what jobs would cost there, once they are known to have the jobs' files."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuco.client.needed_files import DEFAULT_SEARCH_PATH, program_and_script
from gpuco.client.snapshot.capture import is_kept
from gpuco.cluster.coordinator.members import Member
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.job import Command, Job
from gpuco.model.lab import PLACES_SEAL
from gpuco.model.plain import from_plain, to_plain
from gpuco.protocol import requests
from gpuco.schedule.bid import Bid

Files = tuple[str, str, str, str]  # directory, program, PATH and script


@dataclass(frozen=True)
class BidRequest:
    job: Job
    files: Files | str  # in a lab, the seal of what a node must see

    @functools.cached_property
    def plain_job(self) -> object:
        """The job as every node gets it."""
        return to_plain(replace(self.job, step=None, request=self.job.request.for_node))

    @staticmethod
    def of(home: Home, job: Job, command: Command, environment: dict[str, str]) -> BidRequest:
        if command.seal:
            return BidRequest(job, environment[PLACES_SEAL])
        store, packs = home.code_of(os.geteuid()), command.code.packs if command.code else ()
        directory, search_path = command.directory, environment.get("PATH", DEFAULT_SEARCH_PATH)
        has = functools.partial(is_kept, store, packs, directory)
        program, script = program_and_script(command.argv[0], command.script, command.files, has)
        return BidRequest(job, (directory, program, search_path, script))


async def bids_of(member: Member, bid_requests: Sequence[BidRequest]) -> list[Bid]:
    """Return the node's bid for each job. A node that does not answer refuses them all."""
    try:
        if member.problem:
            return [Bid(f"out of reach: {member.problem}", is_full=True)] * len(bid_requests)
        distinct = list(dict.fromkeys(asked.files for asked in bid_requests))
        jobs = [asked.plain_job for asked in bid_requests]
        look = member.ask(requests.LACKS, places=distinct) if member.is_in_lab else member.on_host("lacks", distinct)
        lacks, bids = await asyncio.gather(look, member.ask(requests.BIDS, jobs=jobs))
    except GpucoError as error:
        return [Bid(str(error), is_full=True)] * len(bid_requests)
    lacking = dict(zip(distinct, lacks, strict=True))
    return [
        Bid("not the node asked for", is_full=not asked.job.request.is_gang)  # or `submit` would count on its return
        if not asked.job.request.may_run_on(member.name)
        else Bid(lacking[asked.files], lacks_files=True)
        if lacking[asked.files]
        else from_plain(Bid, bid)
        for asked, bid in zip(bid_requests, bids, strict=True)
    ]


async def all_bids(members: Iterable[Member], bid_requests: Sequence[BidRequest]) -> list[dict[str, Bid]]:
    """Return the bids for each job, by node."""
    members = list(members)
    by_node = await asyncio.gather(*(bids_of(member, bid_requests) for member in members))
    by_job = ({m.name: bids[at] for m, bids in zip(members, by_node, strict=True)} for at in range(len(bid_requests)))
    return [_for_its_nodelist(asked.job, bids) for asked, bids in zip(bid_requests, by_job, strict=True)]


def _for_its_nodelist(job: Job, bids: dict[str, Bid]) -> dict[str, Bid]:
    """Have every node refuse a job whose --nodelist has a node that is unknown, or that it needs and cannot run on."""
    for name in job.request.nodelist or ():
        if name not in bids:
            return dict.fromkeys(bids, Bid(f"its --nodelist has {name[:100]}, which is no node of the cluster"))
        if name in job.request.required_nodes and bids[name].refusal and not bids[name].is_full:
            return dict.fromkeys(bids, Bid(f"it needs {name} too")) | {name: bids[name]}
    return bids
