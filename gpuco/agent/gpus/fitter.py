"""Decides when the thermal models and the run-time tree are fitted again."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from gpuco.learn.heat import LOADED_PCT
from gpuco.learn.knowledge import Knowledge
from gpuco.learn.tree import MIN_KINDS, REFIT_AT_GROWTH
from gpuco.model.gpu import GpuSample
from gpuco.schedule.events import Event

FIRST_FIT_AFTER_S, REFIT_AFTER_S = 600.0, 6 * 3600.0  # of load; the wait doubles from one to the other
PAUSE_REAL_S = 30.0  # between workers, however fast the clock
LONGEST_GAP_S = 30.0
REFIT_AFTER_RUNS = 100
TREE = "tree"  # asked for beside the cards' UUIDs
log = logging.getLogger(__name__)


class Fitter:
    def __init__(self, knowledge: Knowledge, fit: Callable[[Sequence[str]], Awaitable[list[Event]]]) -> None:
        self._knowledge = knowledge
        self._new_runs = 0
        self._fit = fit
        self._loaded_s: defaultdict[str, float] = defaultdict(float)
        self._sampled_at: dict[str, float] = {}
        self._wait_s: dict[str, float] = {}
        self._due: set[str] = set()
        self._some_due = asyncio.Event()

    def observe(self, sample: GpuSample) -> None:
        uuid = sample.uuid
        gap_s, self._sampled_at[uuid] = sample.at - self._sampled_at.get(uuid, sample.at), sample.at
        if (sample.utilization_pct or 0) >= LOADED_PCT:
            self._loaded_s[uuid] += min(gap_s, LONGEST_GAP_S)
        wait_s = self._wait_s.get(uuid, FIRST_FIT_AFTER_S)
        if self._loaded_s[uuid] >= wait_s:
            self._loaded_s[uuid], self._wait_s[uuid] = 0.0, min(2 * wait_s, REFIT_AFTER_S)
            self._due.add(uuid)
            self._some_due.set()

    def count_run(self) -> None:
        """Count a finished run. The tree is fitted again when the kinds have grown by a fifth, or after many runs."""
        self._new_runs += 1
        kinds, tree = len(self._knowledge.histories), self._knowledge.tree
        if kinds >= MIN_KINDS and (
            tree is None or kinds >= REFIT_AT_GROWTH * tree.kinds or self._new_runs >= REFIT_AFTER_RUNS
        ):
            self._new_runs = 0
            self._due.add(TREE)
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
                log.warning("A fit failed, so the models stay as they are: %r", error)
            else:
                deliver(*fits)
            await asyncio.sleep(PAUSE_REAL_S)
