"""Runs an agent in the foreground until it is told to end."""

from __future__ import annotations

import asyncio
import fcntl
import logging
import os
import signal
import sqlite3
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from gpuco.agent.clock import Clock
from gpuco.agent.server import serve
from gpuco.agent.service import Agent
from gpuco.agent.store import Store
from gpuco.agent.store.schema import open_database
from gpuco.client.errors import GpucoError
from gpuco.client.paths import Home
from gpuco.devices.backends import open_cards
from gpuco.model.config import Config
from gpuco.model.policy import Policy
from gpuco.model.units import counted
from gpuco.schedule.node import DEFAULT_CPU_SLOTS
from gpuco.settings.catalog import Catalog
from gpuco.settings.speed import clock_speed

if TYPE_CHECKING:
    from gpuco.recordings.trace import Recording

LOCK_PATIENCE_S = 1.0  # for an agent that is just ending, or a client that is looking at the lock
log = logging.getLogger(__name__)


def run_agent(home: Home, config: Config, policy: Policy, recording: Recording | None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    os.umask(0o077)
    os.sched_setaffinity(0, range(os.cpu_count() or 1))  # it may have been started by a submit under taskset
    cpus, jobs = len(os.sched_getaffinity(0)), config.jobs
    jobs = replace(jobs, cpu_slots=jobs.cpu_slots or max(DEFAULT_CPU_SLOTS, cpus), cpus=jobs.cpus or cpus)
    config = replace(config, jobs=replace(jobs, ram_mib=jobs.ram_mib or psutil.virtual_memory().total >> 20))
    try:
        home.make_folders()
        _lock(home)
        asyncio.run(_run(home, config, policy, recording))
    except (OSError, sqlite3.Error) as error:
        raise GpucoError(
            f"The agent cannot keep its state in {home.state_dir}: {error}. Running jobs go on. "
            "Make room there, or set GPUCO_HOME to a folder that you can write, and start it again."
        ) from None


def _lock(home: Home) -> None:
    """Held until the process ends, however it ends."""
    descriptor = os.open(home.agent_lock, os.O_CREAT | os.O_RDWR, 0o600)
    deadline = time.monotonic() + LOCK_PATIENCE_S
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise GpucoError(
                    f"An agent is already running in {home.state_dir}. `gpuco agent --stop` ends it."
                ) from None
            time.sleep(0.02)


async def _run(home: Home, config: Config, policy: Policy, recording: Recording | None) -> None:
    store = Store(open_database(home.database))
    clock = Clock(clock_speed(), store.anchor(), store.latest_time())
    cards = open_cards(config, Catalog(home), clock.now, recording)
    with store.transaction:
        store.keep("clock", clock.anchor)
    agent = Agent(home, config, policy, store, clock, cards)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, agent.stop)
    try:
        await agent.start()
        for problem in config.gpus.problems(card.info.index for card in agent.node.cards.values()):
            log.warning("%s: %s", home.config, problem)
        server = await serve(agent)
        simulated = {"mock": " (simulated)", "replay": " (recorded: they do not react to jobs)"}.get(config.backend, "")
        log.info(
            "Agent %d is ready: %s%s, policy %s",
            os.getpid(),
            counted(len(agent.node.cards), "GPU"),
            simulated,
            policy.name,
        )
        try:
            await agent.ended
        finally:
            server.close()
            Path(home.socket).unlink(missing_ok=True)
        log.info("Agent %d ends, and leaves %s running", os.getpid(), counted(len(agent.node.running), "job"))
    finally:
        agent.close()
        store.database.close()
