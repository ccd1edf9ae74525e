"""Fetches jobs' seals from the lab's head, and opens them for their owner or an administrator."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.head_link import ask_head
from gpuco.agent.seals.sealed_work import SealedCode, Work, open_work
from gpuco.agent.seals.users import user_of
from gpuco.common.errors import NoSuchJobError, NotAllowedError
from gpuco.protocol import requests


class StoredWork(NamedTuple):
    work: Work
    seal: str
    code: SealedCode


async def stored_work(caller: NodeCaller, jobs: Sequence[str], own_only: bool = False) -> dict[int, StoredWork]:
    """Return them by their numbers in the lab's queue."""
    seals, found = lab_of(caller).seals, {}
    for batch in await ask_head(caller, requests.SEALS, jobs=list(jobs)):
        first = open_work(seals, batch["context"], batch["batch"], batch["jobs"][0]["job"])
        if first.context.user != user_of(caller.peer) and (own_only or not caller.is_admin):
            raise NotAllowedError(f"Not yours: job c{batch['jobs'][0]['id']}.")
        code_in = functools.cache(functools.partial(seals.open, SealedCode))
        for each in batch["jobs"]:
            work = first.with_job(seals, each["job"])
            found[each["id"]] = StoredWork(work, each["job"], work.checked_code(code_in(each["code"])))
        await asyncio.sleep(0)
    return found


async def one_job(caller: NodeCaller, job: str, own_only: bool = False) -> StoredWork:
    for found in (await stored_work(caller, [job], own_only)).values():
        return found
    raise NoSuchJobError(f"There is no job {job} any more.")
