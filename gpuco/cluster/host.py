"""What a cluster does on a node itself, as its user, and not through the agent: the network, and jobs' files."""

from __future__ import annotations

import asyncio
import os
from typing import Any

import psutil

from gpuco.client.needed_files import lack_by_path
from gpuco.client.submission import from_wire
from gpuco.cluster import renewal_on_node, speed_test
from gpuco.cluster.pack_exchange import PackExchange
from gpuco.common.threads import run_in_thread
from gpuco.queue.interfaces import interface_with

FILES_TIMEOUT_S = 5.0


class Host:
    def __init__(self, address: str) -> None:
        self._address, self._packs = address, PackExchange()

    async def interface(self) -> tuple[str, str, float]:
        """Return this node's address in the cluster, the interface that has it, and the MiB sent through that."""
        name = interface_with(self._address)
        counters = psutil.net_io_counters(pernic=True).get(name)
        return self._address, name, counters.bytes_sent / 2**20 if counters else 0.0

    async def open_sink(self) -> tuple[str, int]:
        return self._address, await speed_test.open_sink(self._address)

    async def measure_to(self, address: str, port: int) -> float | None:
        return await run_in_thread(lambda: speed_test.send_mib_s(address, port))

    async def exchange_packs(self, step: str, store: str, *arguments: Any) -> tuple[Any, str | None]:
        return await self._packs.carry_out(step, os.fsdecode(from_wire(store)), *arguments)

    async def call_with_current_code(self, gpuco_home: str, request: str, arguments: dict[str, Any]) -> bytes:
        return await run_in_thread(lambda: renewal_on_node.run(gpuco_home, request, arguments))

    async def lacks(self, wanted: list[tuple[str, str, str, str]]) -> list[str | None]:
        """Return, for each directory, program, PATH and script, which is missing on this node. Some may be empty."""
        try:
            looking = run_in_thread(lambda: [lack_by_path(*each) for each in wanted])
            return await asyncio.wait_for(looking, FILES_TIMEOUT_S)
        except asyncio.TimeoutError:
            return ["its files do not answer"] * len(wanted)
