"""Runs the fitting worker in a short-lived process, so that the agent never loads its libraries."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Sequence

from gpuco.agent.gpus.fitter import TREE
from gpuco.learn.tree import RunTimeTree
from gpuco.model.plain import from_plain
from gpuco.model.profile import ThermalModel
from gpuco.schedule.events import Event, ThermalFitted, TreeFitted

TIMEOUT_S = 300.0


async def fit_in_process(database_path: str, names: Sequence[str]) -> list[Event]:
    argv = (sys.executable, *["-I"] * sys.flags.isolated, "-m", "gpuco.agent.fitting.worker", database_path, *names)
    worker = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE, cwd="/")
    try:
        output, _ = await asyncio.wait_for(worker.communicate(), TIMEOUT_S)
    finally:
        if worker.returncode is None:
            worker.kill()
            await worker.wait()
    return [
        TreeFitted(from_plain(RunTimeTree, fit[TREE]))
        if TREE in fit
        else ThermalFitted(fit["uuid"], from_plain(ThermalModel, fit["model"]), fit["error_c"])
        for fit in json.loads(output)
    ]
