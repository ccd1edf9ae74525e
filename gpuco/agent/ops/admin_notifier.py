"""Runs the administrator's notification for the node's faults. It needs no disk, since that may be the fault."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import os
import signal
from asyncio.subprocess import DEVNULL
from collections.abc import Awaitable, Callable

from gpuco.common.paths import host_name
from gpuco.common.text import printable
from gpuco.common.units import HOUR_S
from gpuco.protocol.reasons import CARD_ALERTS, Reason
from gpuco.queue.notify_line import line_for
from gpuco.schedule.state.node import Node
from gpuco.supervisor import processes

FAULTS = (
    "lost",
    "fatal_xid",
    "failing",
    "probe_failed",
    "no_cuda",
    "budget_exceeded",
    "disk_full",
    "server_problem",
    "card_gone",
    *CARD_ALERTS,
)
REPEAT_AFTER_S = HOUR_S  # a fault that comes and goes is told once in this time
TIMEOUT_REAL_S = 300.0
MARK = "GPUCO_NOTIFICATION"  # a variable that tells the processes of one notification from all others

log = logging.getLogger(__name__)


class AdminNotifier:
    def __init__(self, node: Node, shell: Callable[[str, dict[str, str]], Awaitable[str | None]]) -> None:
        self._node, self._shell = node, shell
        self._told_at: dict[tuple[str, str | None], float] = {}
        self._waiting: asyncio.Queue[tuple[str, dict[str, str]]] = asyncio.Queue()

    def tell(self, reason: Reason, uuid: str | None = None) -> None:
        """Notify if the reason is a fault.

        - `GPUCO_MESSAGE`: The host, the card and the fault, in one line.
        - `GPUCO_EVENT`: The fault's code.
        - `GPUCO_GPU`: The card's index. It is empty for a fault of the node.
        """
        node, key = self._node, (reason.code, uuid)
        if not (node.config.notify.admin and reason.code in FAULTS):
            return
        if node.now - self._told_at.get(key, -math.inf) >= REPEAT_AFTER_S:
            self._told_at[key] = node.now
            index = str(node.cards[uuid].info.index) if uuid in node.cards else ""
            message = printable(f"{host_name()}{f', GPU {index}' if index else ''}: {reason.text}")
            variables = {"GPUCO_MESSAGE": message, "GPUCO_EVENT": reason.code, "GPUCO_GPU": index}
            self._waiting.put_nowait(line_for(node.config.notify.admin, variables))

    async def run(self) -> None:
        while True:
            if problem := await self._shell(*await self._waiting.get()):
                log.warning("notify.admin failed: %s", problem)


async def run_shell(line: str, variables: dict[str, str]) -> str | None:
    """Return once the shell has ended. What it has started, such as a mailer's child, has the rest of the time."""
    mark, loop = os.urandom(8).hex(), asyncio.get_running_loop()
    try:
        shell = await asyncio.create_subprocess_shell(
            line, stdin=DEVNULL, env=os.environ | variables | {MARK: mark}, cwd="/", start_new_session=True
        )
    except OSError as error:
        return error.strerror
    ends_at = loop.time() + TIMEOUT_REAL_S
    try:
        status = await asyncio.wait_for(shell.wait(), TIMEOUT_REAL_S)
    except asyncio.TimeoutError:
        with contextlib.suppress(OSError):
            os.killpg(shell.pid, signal.SIGKILL)
        return f"it took over {TIMEOUT_REAL_S:.0f} s"
    finally:
        loop.call_at(ends_at, _end_leftovers, f"{MARK}={mark}")
    return f"exit code {status}" if status else None


def _end_leftovers(mark: str) -> None:
    """They are found by their environment, since one that forks may also leave its session."""
    if left := [each for each in processes.all_processes() if processes.has_variable(each.pid, mark)]:
        processes.send(left, signal.SIGKILL)
        log.warning("notify.admin: what it had started still ran after %.0f s, and was ended", TIMEOUT_REAL_S)
