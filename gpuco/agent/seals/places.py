"""Finds out whether this node sees a job's directory and program. It looks as the job's user, in another process."""

from __future__ import annotations

import asyncio
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Sequence

from gpuco.agent.seals.cipher import Seals
from gpuco.agent.seals.sealed_work import SealedPlaces
from gpuco.agent.seals.users import job_user
from gpuco.client.places import goes_by_path
from gpuco.common.errors import GpucoError
from gpuco.model.job import Owner
from gpuco.model.lab import LabNode
from gpuco.queue.ports import Threads

# Real time. A waiting job is asked about every second.
TIMEOUT_S, YES_KEPT_S, NO_KEPT_S = 5.0, 30.0, 5.0
SILENT = "its files do not answer"
Look = Callable[[Owner, str, bool], str | None]


def look_as(owner: Owner, text: str, is_where_typed: bool) -> str | None:
    """Return what the node lacks. It blocks."""
    try:
        answers = subprocess.run(
            [sys.executable, "-I", "-m", "gpuco.client.places"],
            input=json.dumps([[text, is_where_typed]]).encode(),
            capture_output=True,
            check=True,
            timeout=6 * TIMEOUT_S,
            env={},
            cwd="/",
            user=owner.uid,
            group=owner.gid,
            extra_groups=owner.groups,
        ).stdout
        (lack,) = json.loads(answers)
    except subprocess.TimeoutExpired:
        return SILENT
    except (OSError, ValueError, subprocess.SubprocessError):
        return f"its users cannot run gpuco's Python, {sys.executable}"
    return lack and str(lack)


class Places:
    def __init__(self, seals: Seals, node: LabNode, threads: Threads, look: Look) -> None:
        self._seals, self._node, self._threads, self._look = seals, node, threads, look
        self._answers: dict[str, asyncio.Future[str | None]] = {}  # by seal

    async def lacks(self, seals: Sequence[str]) -> list[str | None]:
        answers = [self._answers.get(seal) or self._ask(seal) for seal in seals]
        if pending := [answer for answer in answers if not answer.done()]:
            await asyncio.wait(pending, timeout=TIMEOUT_S)
        return [answer.result() if answer.done() else SILENT for answer in answers]

    def _ask(self, seal: str) -> asyncio.Future[str | None]:
        self._answers[seal] = answer = asyncio.ensure_future(self._find_out(seal))
        answer.add_done_callback(functools.partial(self._forget_later, seal))
        return answer

    async def _find_out(self, seal: str) -> str | None:
        try:
            places = self._seals.open(SealedPlaces, seal)
            owner, is_here = job_user(places.user, self._node).owner, places.typed_on == self._node.name
        except GpucoError as error:
            return str(error)
        if is_here and not (places.text and goes_by_path(places.text)):  # a process would double the time of a submit
            return None
        if places.text is None:
            return f"it was typed on {places.typed_on}, and stays there"
        return await self._threads.run(functools.partial(self._look, owner, places.text, is_here))

    def _forget_later(self, seal: str, answer: asyncio.Future[str | None]) -> None:
        kept_s = NO_KEPT_S if answer.cancelled() or answer.result() else YES_KEPT_S
        answer.get_loop().call_later(kept_s, self._answers.pop, seal)
