"""Sends a user's code to the lab's head, sealed, and fetches it from there."""

from __future__ import annotations

import base64
import functools
from dataclasses import replace

from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.lab.caller import lab_of
from gpuco.agent.lab.head_link import ask_head
from gpuco.agent.lab.stored_work import one_job
from gpuco.agent.seals.packs import BLOCK_BYTES, GONE, SEALED_BLOCK_BYTES, blocks_over, sealed_sizes
from gpuco.agent.seals.sealed_work import SealedCode
from gpuco.agent.seals.users import user_of
from gpuco.client.snapshot import transfer
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import SNAPSHOT_CHUNK_BYTES
from gpuco.model.job import KeptCode
from gpuco.model.lab import Id
from gpuco.protocol import requests
from gpuco.queue.handlers.code import check_code


class CodeSender:
    """For one request, whose steps or batches often have the same snapshot."""

    def __init__(self, caller: NodeCaller) -> None:
        self._caller, self._user = caller, user_of(caller.peer)
        self._sizes: dict[tuple[str, ...], dict[str, int]] = {}  # of what has been sent, by its packs

    async def send(
        self, directory: str, code: KeptCode | None, git_commit: str | None, script: tuple[str, str] | None
    ) -> tuple[KeptCode | None, str]:
        """Return the code as the head is to store it, and its seal. `script` is an sbatch script's path and text."""
        packs = code.packs if code else ()
        if code and packs and packs not in self._sizes:
            check_code(self._caller, code)
            self._sizes[packs] = await self._send(packs)
        sizes, at = self._sizes.get(packs, {}), self._caller.queue.clock.wall_time()
        sealed = SealedCode(self._user, directory, at, code, sizes, git_commit, *(script or (None, None)))
        return code and replace(code, needs=tuple(sizes)), lab_of(self._caller).seals.seal(sealed)

    async def _send(self, packs: tuple[str, ...]) -> dict[str, int]:
        caller, own = self._caller, lab_of(self._caller).packs_of(self._user)
        in_thread = caller.queue.ports.threads.run
        try:
            sizes = await in_thread(functools.partial(own.sizes_needed_by, packs))
            sealed = sealed_sizes(sizes)
            for _ in range(transfer.TRIES):
                wanted = await ask_head(caller, requests.OFFER_PACKS, packs=list(sizes), sizes=sealed)
                if not (offsets := {name: at for name, at in wanted.items() if 0 <= at < sealed.get(name, 0)}):
                    return sizes
                for spans in transfer.messages(sealed, offsets):
                    pieces = await in_thread(functools.partial(own.read_sealed, sizes, spans))
                    await ask_head(caller, requests.WRITE_PACKS, spans=spans, pieces=pieces)
        except OSError:
            raise GpucoError(GONE) from None
        raise GpucoError("The lab's head does not keep the code that it is sent. See `gpuco cluster status`.")


async def pack_sizes(caller: NodeCaller, job: str) -> dict[str, int]:
    """Return the sizes of all the packs that a job's code is read from."""
    return (await one_job(caller, job)).code.sizes


async def read_packs(caller: NodeCaller, job: str, spans: dict[str, tuple[Id, ...]]) -> list[str]:
    code = (await one_job(caller, job)).code
    packs, pieces = lab_of(caller).packs_of(code.user), []
    if any(len(span) != 2 or sum(span) > code.sizes.get(name, 0) for name, span in spans.items()):
        raise InputError(f"The code of job {job} has just changed. Repeat the command.")
    if sum(length for _, length in spans.values()) > SNAPSHOT_CHUNK_BYTES:
        raise InputError("That is more code than one reply holds. Ask for it in parts.")
    for name, (offset, length) in spans.items():
        data = b""
        for index in blocks_over(offset, length, BLOCK_BYTES):
            block = {name: (index * SEALED_BLOCK_BYTES, SEALED_BLOCK_BYTES)}
            (sealed,) = await ask_head(caller, requests.READ_PACKS, spans=block, uid=code.user.uid)
            data += packs.open_block(name, code.sizes[name], index, base64.b64decode(sealed))
        pieces.append(base64.b64encode(data[offset % BLOCK_BYTES :][:length]).decode())
    return pieces
