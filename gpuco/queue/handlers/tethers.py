"""Cancels the jobs of a program that follows them, such as Snakemake, once that has ended, however it ended.

The agent watches, since a process of the program's own would be killed with it, or lost in a reboot.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from gpuco.model.job import OPEN_STATES, Owner
from gpuco.model.plain import Count, from_plain
from gpuco.queue.handlers.caller import Caller, CallerAt
from gpuco.queue.handlers.changes import cancel
from gpuco.queue.service import QueueService
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import in_states
from gpuco.server.access import Peer

KEY = "tethers"
NO_CONNECTION = -1


@dataclass(frozen=True)
class Program:
    """A process, as the submitter sees it."""

    name: str
    pid: Count
    started_ticks: int
    pid_namespace: str


@dataclass(frozen=True)
class Tether:
    program: Program
    boot_id: str
    owner: Owner
    user: str
    job_ids: tuple[int, ...] = ()


def tether_to(caller: Caller, program: Program) -> Tether | None:
    """Return a tether without jobs. If the agent cannot see the program, tell the caller, and return None."""
    processes = caller.queue.ports.processes
    if program.pid_namespace != os.readlink("/proc/self/ns/pid"):  # as in a container, where it has another pid
        twins = [
            each.pid
            for each in processes.all_processes()
            if each.started_ticks == program.started_ticks and processes.uid_of(each.pid) == caller.peer.owner.uid
        ]
        if len(twins) != 1:
            caller.tell(f"the agent cannot see {program.name}'s process. If that is killed, cancel its jobs yourself.")
            return None
        program = replace(program, pid=twins[0])
    # The program's name becomes part of a reason, so it is checked as one.
    caller.signature(caller.user, _reason(program))
    return Tether(program, processes.boot_id(), caller.peer.owner, caller.user)


def attach(queue: QueueService, tether: Tether, job_ids: list[int]) -> None:
    """Add jobs to a tether. Call it in the transaction that adds them to the queue."""
    tethers = _stored(queue)
    same = [each for each in tethers if replace(each, job_ids=()) == tether]
    held_ids = [job_id for each in same for job_id in _still_open(queue, each)]
    others = [each for each in tethers if each not in same]
    queue.store.set_value(KEY, [*others, replace(tether, job_ids=(*held_ids, *job_ids))])


def cancel_abandoned(queue: QueueService) -> None:
    """Cancel the jobs whose program has ended, as their user would."""
    tethers = _stored(queue)
    if not (broken := [each for each in tethers if not _is_alive(queue, each)]):
        return
    for tether in broken:
        if job_ids := _still_open(queue, tether):
            user = CallerAt(queue, Peer(tether.owner, tether.user), NO_CONNECTION)
            cancel(user, tuple(map(str, job_ids)), reason=_reason(tether.program))
    with queue.store.transaction:
        queue.store.set_value(KEY, [each for each in tethers if each not in broken])


def _reason(program: Program) -> str:
    return f"{program.name} has ended"


def _stored(queue: QueueService) -> list[Tether]:
    return [from_plain(Tether, each) for each in queue.store.get_value(KEY) or ()]


def _still_open(queue: QueueService, tether: Tether) -> list[int]:
    return queue.store.jobs.ids_where(f"id IN {LISTED} AND +{in_states(OPEN_STATES)}", listed(tether.job_ids))


def _is_alive(queue: QueueService, tether: Tether) -> bool:
    processes, program = queue.ports.processes, tether.program
    process = processes.look_up(program.pid) if tether.boot_id == processes.boot_id() else None
    return process is not None and process.started_ticks == program.started_ticks and not process.ended
