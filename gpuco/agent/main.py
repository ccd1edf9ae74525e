"""Runs an agent in the foreground until it is told to end."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpuco.agent.lab import gateway
from gpuco.agent.lab.door import Door
from gpuco.agent.ops import systemd
from gpuco.agent.ops.state_folder import StateFolder
from gpuco.agent.ports import real_agent_ports
from gpuco.agent.service import Agent
from gpuco.agent.settings import Settings
from gpuco.agent.store import NodeStore
from gpuco.common.errors import GpucoError
from gpuco.common.log_format import start_logging
from gpuco.common.paths import Home
from gpuco.common.units import counted
from gpuco.model.config import Config
from gpuco.queue.private_files import give_logs_back, make_private
from gpuco.queue.store.schema import damaged, is_damage, open_database
from gpuco.server.listener import Listener

if TYPE_CHECKING:
    from gpuco.recordings.trace import Recording

SIMULATED = {"mock": " (simulated)", "replay": " (recorded: they do not react to jobs)"}

log = logging.getLogger(__name__)


def run_agent(home: Home, read_config: Callable[[], Config], recording: Recording | None, for_all_users: bool) -> None:
    start_logging()
    os.sched_setaffinity(0, range(os.cpu_count() or 1))  # it may have been started by a submit under taskset
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    gc.freeze()
    gc.set_threshold(10_000)  # or collecting takes a fifth of a large sweep's time
    settings = Settings(home, read_config)
    with _as_the_only_agent(home) as folder:
        home.open_to_all_users(for_all_users, with_mock=settings.config.backend == "mock")
        if settings.config.backend == "mock":  # so that a fault can be put there at once
            os.makedirs(home.mock, exist_ok=True)
        asyncio.run(_run(home, folder, settings, recording, for_all_users))


def take_over(home: Home) -> None:
    """Record this host as the state folder's owner. An agent that still runs on the other host then ends."""
    with _as_the_only_agent(home, take_over=True):
        pass


def recover(home: Home) -> list[str]:
    from gpuco.queue.store.salvage import salvage

    with _as_the_only_agent(home):
        make_private(home, home.is_system)
        saved = salvage(home)
    lines = [f"Recovered {counted(saved.jobs, 'job')}. The old file is kept as {saved.kept_as}"]
    held = (
        f"Held: {counted(saved.held, 'waiting job')}. Start the agent, check `gpuco queue`, and `gpuco release` them."
    )
    return [*lines, held if saved.held else "Start the agent again."]


@contextlib.contextmanager
def _as_the_only_agent(home: Home, take_over: bool = False) -> Iterator[StateFolder]:
    os.umask(0o077)
    try:
        yield StateFolder(home, take_over)
    except (OSError, sqlite3.Error) as error:
        if is_damage(error):
            raise damaged(home.database, error) from None
        raise GpucoError(
            f"The agent cannot keep its state in {home.state_dir}: {error}. Running jobs go on. "
            "Make room there, or set GPUCO_HOME to a folder that you can write, and start it again."
        ) from None


async def _run(
    home: Home, folder: StateFolder, settings: Settings, recording: Recording | None, for_all_users: bool
) -> None:
    make_private(home, for_all_users)
    manager, store, config = systemd.Manager(), NodeStore(open_database(home.database)), settings.config
    folder.remember_database()
    if for_all_users:
        give_logs_back(home, store)
    manager.feed_watchdog()
    ports = real_agent_ports(home, config, store, recording, for_all_users)
    agent, loop = Agent(home, settings, store, ports, for_all_users), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, agent.stop)
    loop.add_signal_handler(signal.SIGHUP, _reload, agent, manager)
    is_service = for_all_users or manager.is_present
    listeners = [Listener(home.socket, Door(agent), for_all_users)]
    listeners += [gateway.listener_for(agent)] if for_all_users else []  # so that it can join a lab at any time
    try:
        Path(home.launcher_pid).unlink(missing_ok=True)
        if not is_service:  # a service's jobs stay under its manager
            agent.ports.launcher.publish_pid(home.launcher_pid)
        await agent.start(waits_for_driver=is_service, is_under_systemd=manager.is_present)
        for listener in reversed(listeners):  # whoever finds the agent's socket finds the lab's too
            await listener.listen()
            agent.tasks.start(listener.keep_listening(folder.check))
        cards_text = f"{counted(len(agent.node.cards), 'GPU')}{SIMULATED.get(config.backend, '')}"
        log.info("Agent %d is ready: %s, policy %s", os.getpid(), cards_text, settings.policy.name)
        manager.tell("READY=1")
        try:
            while not agent.ended.done():
                manager.tell(f"STATUS={_status(agent)}")
                await asyncio.wait([agent.ended], timeout=5.0 if manager.is_present else None)
            await agent.ended
        finally:
            manager.tell("STOPPING=1")
            agent.tasks.cancel()  # or it could listen again
            for listener in listeners:
                await listener.close()
        log.info("Agent %d ends, and leaves %s running", os.getpid(), counted(len(agent.node.running), "job"))
    finally:
        await agent.shut_down()
        store.database.close()


def _reload(agent: Agent, manager: systemd.Manager) -> None:
    manager.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    with contextlib.suppress(GpucoError):  # it is logged
        agent.reload()
    manager.tell("READY=1")


def _status(agent: Agent) -> str:
    node = agent.node
    if node.conditions.driver_problem:
        return f"Waiting for the driver. {node.conditions.driver_problem}"
    running = f"{counted(len(node.running), 'job')} on {counted(len(node.cards), 'GPU')}"
    return f"{running}. {problem}" if (problem := agent.problem()) else running
