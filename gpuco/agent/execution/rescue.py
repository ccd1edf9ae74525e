"""Does for a job whose supervisor has been killed what signals cannot: it restores it, and kills its container."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from gpuco.agent.ports import AgentPorts
from gpuco.devices.containers import ContainerRun
from gpuco.queue.service import QueueService
from gpuco.queue.store.records import JobRecord
from gpuco.queue.supervision.follower import Follower
from gpuco.queue.supervision.orphans import Rescue

# It runs as the job's user, so that root neither reads the user's file nor uses the user's engine.
KILL_CONTAINER = 'id=${1:-$(cat "$2")}; shift 2; test -z "$id" || exec "$@" kill "$id"'


class Rescuer:
    def __init__(self, queue: QueueService, ports: AgentPorts, cuda_site: Callable[[], dict[str, Any]]) -> None:
        self._queue, self._ports, self._cuda_site = queue, ports, cuda_site

    def for_job(self, record: JobRecord, follower: Follower) -> Rescue:
        run = ContainerRun.parse(record.command.argv)
        kill_container = functools.partial(self._kill_container, record, follower, run) if run else None
        return Rescue(functools.partial(self._restore, follower), kill_container)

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
