"""Finds the jobs that run although the database does not know of their start, as after a restore from a backup."""

from __future__ import annotations

import re

from gpuco.common.errors import GpucoError
from gpuco.common.users import user_name
from gpuco.queue.ports import Ports
from gpuco.queue.store import Store
from gpuco.queue.supervision.facts import validate
from gpuco.queue.supervision.orphans import Orphans
from gpuco.supervisor.processes import Process, descendants


def refuse_forgotten_jobs(store: Store, ports: Ports) -> None:
    """Raise an error while any runs. It cannot be adopted, since its journal names neither its cards nor its terms."""
    named, pids = [], []
    for job_id, number in sorted(journaled_attempts(ports)):
        record = store.jobs.get(job_id)
        if record and any(
            each.number == number and (each.outcome or record.state == "running") for each in record.attempts
        ):
            continue
        if living := _processes_of(ports, job_id, number):
            user = user_name(ports.processes.uid_of(living[0].pid) or 0)
            named.append(f"job {job_id} of {user} (pid {', '.join(str(each.pid) for each in living)})")
            pids += [str(each.pid) for each in living]
    if named:
        raise GpucoError(
            f"The database was restored or recovered, and does not know that these jobs run: {', '.join(named)}. "
            "An agent could not stop them, and might run them twice, so it does not start. "
            f"Wait until they have ended, or end them with `kill {' '.join(pids)}` (or `kill -9`). "
            "Then start the agent again."
        )


def journaled_attempts(ports: Ports) -> list[tuple[int, int]]:
    """Return the job's id and the number of each attempt that has a journal."""
    matches = (re.fullmatch(r"(\d{1,15})\.(\d+)", name) for name in ports.launcher.journal_names())
    return [(int(match[1]), int(match[2])) for match in matches if match]


def _processes_of(ports: Ports, job_id: int, number: int) -> list[Process]:
    """Return the job's processes. Its supervisor ignores SIGTERM, so that is named only if there is nothing else."""
    if link := ports.launcher.connect(name := f"{job_id}.{number}"):
        link.close()
    facts, processes = validate(ports.launcher.read_journal(name) or {}), ports.processes
    if "cause" in facts:
        return []
    if "pid" in facts:
        main = facts["pid"], facts.get("started_ticks", 0)
        if family := Orphans(processes, job_id, main, None, lambda _: True, None).family():
            return family
    if link and (supervisor := processes.look_up(facts.get("supervisor", 0))):
        return descendants([supervisor.pid], processes.all_processes()) or [supervisor]
    return []
