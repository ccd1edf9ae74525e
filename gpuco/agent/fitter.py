"""Has the cards' thermal models fitted in a short-lived worker, so that SciPy never enters the agent."""

from __future__ import annotations

import asyncio
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable

from gpuco.client.paths import Home
from gpuco.learn.heat import LOADED_PCT
from gpuco.model.gpu import GpuSample
from gpuco.model.plain import from_plain
from gpuco.model.profile import ThermalModel
from gpuco.schedule.events import ThermalFitted

FIRST_FIT_AFTER_S, REFIT_AFTER_S = 600.0, 6 * 3600.0  # of load; the wait doubles from one to the other
REST_REAL_S = 30.0  # between workers, however fast the clock
WORKER_TIMEOUT_S = 300.0
log = logging.getLogger(__name__)


class Fitter:
    def __init__(self, home: Home, interval_s: float) -> None:
        self._home, self._interval_s = home, interval_s
        self._loaded_samples: Counter[str] = Counter()
        self._wait_s: dict[str, float] = {}
        self._due: set[str] = set()
        self._some_due = asyncio.Event()

    def observe(self, sample: GpuSample) -> None:
        uuid = sample.uuid
        self._loaded_samples[uuid] += (sample.utilization_pct or 0) >= LOADED_PCT
        wait_s = self._wait_s.get(uuid, FIRST_FIT_AFTER_S)
        if self._loaded_samples[uuid] * self._interval_s >= wait_s:
            self._loaded_samples[uuid], self._wait_s[uuid] = 0, min(2 * wait_s, REFIT_AFTER_S)
            self._due.add(uuid)
            self._some_due.set()

    async def run(self, save_telemetry: Callable[[], None], deliver: Callable[..., None]) -> None:
        while True:
            await self._some_due.wait()
            self._some_due.clear()
            uuids, self._due = sorted(self._due), set()
            save_telemetry()
            try:
                fits = await self._fit(uuids)
            except (OSError, ValueError, asyncio.TimeoutError) as error:
                log.warning("The thermal fit failed, so the cards keep the models they have: %r", error)
            else:
                deliver(*fits)
            await asyncio.sleep(REST_REAL_S)

    async def _fit(self, uuids: list[str]) -> list[ThermalFitted]:
        argv = (sys.executable, "-m", "gpuco.agent.fit_worker", self._home.database, *uuids)
        worker = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE, cwd="/")
        try:
            output, _ = await asyncio.wait_for(worker.communicate(), WORKER_TIMEOUT_S)
        finally:
            if worker.returncode is None:
                worker.kill()
                await worker.wait()
        return [
            ThermalFitted(fit["uuid"], from_plain(ThermalModel, fit["model"]), fit["error_c"])
            for fit in json.loads(output)
        ]
