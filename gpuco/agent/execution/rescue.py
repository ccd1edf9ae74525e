"""Does for a job whose supervisor has been killed what signals cannot: its output, its restore and its clean-up."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from gpuco.agent.ports import AgentPorts
from gpuco.attempt.messages import Facts
from gpuco.client.programs.containers import ContainerRun
from gpuco.client.submission import to_wire
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import JobRecord
from gpuco.queue.supervision.facts import validate
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.orphans import Rescue

# It runs as the job's user, so that root neither reads the user's file nor uses the user's engine.
KILL_CONTAINER = 'id=${1:-$(cat "$2")}; shift 2; test -z "$id" || exec "$@" kill "$id"'
RELAUNCH_S, REMOVAL_WAIT_S = 0.5, 5.0  # real time


class Rescuer:
    def __init__(self, queue: QueueService, ports: AgentPorts, cuda_site: Callable[[], dict[str, Any]]) -> None:
        self._queue, self._ports, self._cuda_site = queue, ports, cuda_site

    def for_job(self, record: JobRecord, follower: Follower) -> Rescue:
        run = ContainerRun.parse(record.command.argv)
        kill_container = functools.partial(self._kill_container, record, follower, run) if run else None
        return Rescue(
            functools.partial(self._restore, follower),
            kill_container,
            functools.partial(self._keep_output, record, follower),
        )

    def pipes_path(self, follower: Follower) -> str:
        return to_wire(os.path.join(self._queue.home.running, follower.name))

    async def remove_temporary_files(self, record: JobRecord, follower: Follower) -> None:
        """Remove what the supervisor has not, as the job's user. A file server that hangs does not delay the end."""
        if paths := follower.facts.get("temporary_paths"):
            removal = self._queue.supervisors.remove_files(
                record, f"files-{record.job.id}", paths, self._queue.home.notify_log_of(record.job.id)
            )
            await asyncio.wait([asyncio.ensure_future(removal)], timeout=REMOVAL_WAIT_S)

    async def _keep_output(self, record: JobRecord, follower: Follower) -> Facts:
        """Keep a writer ready to take over from the job's own, until its output has ended. Return any problem."""
        if "output_files" not in follower.facts:  # it is an earlier release's job, which writes to its log itself
            return {}
        launcher, name, attempt = self._ports.launcher, f"output-{follower.name}", follower.attempt
        task = {"pipes_path": self.pipes_path(follower), "output_files": follower.facts["output_files"]}
        spec = self._queue.supervisors.spec(record, attempt, task | {"environment": {}})
        log_path, facts = self._queue.home.log_of(record.job.id, attempt.number), Facts()
        while True:
            if link := launcher.launch(name, spec, log_path, record.command.owner, []):
                with contextlib.closing(link):
                    while "cause" not in facts and (reported := await link.receive()) is not None:
                        facts |= validate(reported)
                launcher.remove(name)
            if "cause" in facts:
                return {"output_problem": facts.get("output_problem")}
            await asyncio.sleep(RELAUNCH_S)

    def _restore(self, follower: Follower, pid: int, held_mib: int) -> asyncio.Future[tuple[str, str | None]]:
        site, uuid = self._cuda_site(), follower.attempt.gpu_uuids[0]
        timeout_s = self._queue.node.config.suspension.move_timeout_s
        return self._ports.threads.run(lambda: self._ports.restore_cuda(site, pid, uuid, held_mib, timeout_s))

    def _kill_container(self, record: JobRecord, follower: Follower, run: ContainerRun) -> asyncio.Future[Any]:
        queue, job_id, facts = self._queue, record.job.id, follower.facts
        where = facts.get("container_id") or "", facts.get("container_id_file", "/dev/null")
        task = {
            "argv": ["/bin/sh", "-c", KILL_CONTAINER, "sh", *where, *run.engine],
            "environment": queue.store.jobs.environment(job_id),
            "script": "",
        }
        log_path = queue.home.notify_log_of(job_id)
        return asyncio.ensure_future(queue.supervisors.run_once(record, f"container-{job_id}", task, log_path))
