"""Passes the core's orders about suspensions on to supervisors, and stands in for one that has been killed."""

from __future__ import annotations

import asyncio
import functools
import signal
from collections.abc import Callable, Mapping
from typing import Any

from gpuco.common.threads import run_in_thread
from gpuco.devices.cuda.tasks import result_of
from gpuco.devices.probe import run_task
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.tasks import Tasks
from gpuco.schedule import actions, events
from gpuco.schedule.state.node import Node
from gpuco.supervisor import processes

LEASE_S = 30.0
NO_SUPERVISOR = "its supervisor has been killed"
RETRY_S, MAX_TRIES = 5.0, 3  # real time


class Suspensions:
    def __init__(
        self,
        node: Node,
        followers: Mapping[int, Follower],
        site: Callable[[], dict[str, Any]],
        deliver: Callable[..., None],
        tasks: Tasks,
    ) -> None:
        self._node, self._followers, self._site, self._deliver, self._tasks = node, followers, site, deliver, tasks
        self._restoring: set[int] = set()  # jobs without a supervisor

    def spec_for(self, uuid: str) -> dict[str, Any]:
        """Return what a supervisor needs to suspend its job on this card."""
        settings = self._node.config.suspension
        return {"site": self._site(), "gpu": uuid, "max_s": settings.max_s, "move_timeout_s": settings.move_timeout_s}

    def carry_out(self, action: actions.Suspend | actions.Restore) -> None:
        if not (follower := self._followers.get(action.job_id)):
            return
        attempt = self._node.running.get(action.job_id)
        if follower.orphans and attempt:
            if attempt.suspension.phase != "suspended" and action.job_id not in self._restoring:
                self._restoring.add(action.job_id)
                self._tasks.start(self._restore_orphan(action.job_id, follower, attempt.suspension.number))
        elif isinstance(action, actions.Restore):
            follower.send(suspend=None)
        else:
            borrowers = (self._followers[i].supervisor for i in action.borrowers if i in self._followers)
            order = {"number": action.number, "pid": action.pid, "held_mib": action.held_mib, "lease_s": LEASE_S}
            follower.send(suspend=order | {"borrowers": [each.pid for each in borrowers if each]})

    async def _restore_orphan(self, job_id: int, follower: Follower, number: int) -> None:
        state, tries, timeout_s = follower.suspension, 0, self._node.config.suspension.move_timeout_s
        while state and state.phase != "running" and state.pid in follower.orphans and job_id in self._node.running:
            held_mib = self._node.running[job_id].suspension.held_mib
            arguments = (self._site(), state.pid, follower.attempt.gpu_uuids[0], held_mib)
            result = result_of(await run_in_thread(functools.partial(run_task, "restore", arguments, timeout_s, {})))
            if result["state"] == "running":
                break
            if (tries := tries + (result["state"] != "untouched")) >= MAX_TRIES:  # it would wait for ever
                processes.send(filter(None, map(processes.look_up, list(follower.orphans))), signal.SIGKILL)
            await asyncio.sleep(RETRY_S)
        self._restoring.discard(job_id)
        was_suspended = state is not None and state.number == number
        self._deliver(events.SuspensionChanged(job_id, number, "running", None if was_suspended else NO_SUPERVISOR))
