"""Reads the cards without an agent, and changes nothing."""

from __future__ import annotations

import time
from typing import Any

from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.devices.backends import open_adapter
from gpuco.devices.owners import describe
from gpuco.learn.heat import IDLE_PCT, HeatTracker
from gpuco.model.gpu import GpuInfo, GpuSample, card_readings
from gpuco.model.profile import GpuBaseline
from gpuco.settings.catalog import Catalog
from gpuco.tui.board import Frame


class Monitor:
    def __init__(self, home: Home) -> None:
        self._problem, self._read_at = "", time.time()
        try:
            catalog = Catalog(home)
            config = catalog.config()
            self._adapter = open_adapter(config, catalog, time.time)
            self._cards = [(info, HeatTracker(GpuBaseline(), 0.0)) for info in self._adapter.discover()]
            self._notice = "read-only" + ", simulated cards" * (config.backend == "mock")
        except GpucoError as error:
            self._problem = str(error)

    def frame(self) -> Frame:
        if self._problem:
            return {"notice": self._problem}
        now, cards = time.time(), []
        for info, heat in self._cards:
            heat.observe(sample := self._adapter.read(info.uuid, now), now - self._read_at)
            cards.append(unmanaged_card(info, sample, heat.throttled))
        self._read_at = now
        return {"now": now, "cards": cards, "notice": self._notice}


def unmanaged_card(info: GpuInfo, sample: GpuSample, throttled: bool | None) -> dict[str, Any]:
    """As the agent would tell of a card on which it has no job."""
    is_busy = sample.processes or (sample.utilization_pct or 0) >= IDLE_PCT
    return card_readings(info, sample) | {
        "state": "lost" if sample.lost else "busy" if is_busy else "idle",
        "reason": f"lost: {info.problem or 'it does not answer'}" if sample.lost else "busy" if is_busy else "idle",
        "throttled": throttled,
        "tenants": [],
        "outside": [describe(process) for process in sample.processes or ()],
        "drained": False,
        "cooldown_ends_at": None,
    }
