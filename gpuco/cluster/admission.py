"""A node's two waits as it joins: for the head to answer, and for the head to admit it."""

from __future__ import annotations

import time
from typing import Protocol

from gpuco.client.connection import call
from gpuco.cluster import addresses
from gpuco.cluster.problem import Problem
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests

START_TIMEOUT_S, ASK_TIMEOUT_S = 180.0, 10.0
HEAD_POLL_S, ADMISSION_POLL_S = 0.5, 0.1


class Starting(Protocol):
    """A member's processes, which have just been started."""

    @property
    def log(self) -> str:
        """Where a person finds their log."""

    def has_ended(self) -> bool: ...

    def problem(self) -> Problem | None: ...


def await_head(address: str) -> str:
    """Wait for as long as the head is down, and return its IP:PORT. A name that leads nowhere is an error."""
    addresses.resolve(address)
    if not (reached := addresses.reach(address)):
        print_notice(
            f"{address} does not answer. Waiting for the head; Ctrl-C gives up. "
            "If it runs, check the address and its firewall."
        )
    while not reached:
        time.sleep(HEAD_POLL_S)
        reached = addresses.reach(address)
    return reached


def await_admission(cluster: Home, member_id: str, starting: Starting, waits_for_head: bool = True) -> None:
    """Return once the head counts this member as up. Otherwise raise an error that says why it does not."""
    deadline, see_log = time.monotonic() + START_TIMEOUT_S, f"See {starting.log}"
    while not is_up(cluster, member_id):
        has_ended, problem = starting.has_ended(), starting.problem()
        if problem and (has_ended or (problem.is_head_away and not waits_for_head)):
            raise GpucoError(problem.text)
        if problem and not problem.is_head_away:
            raise GpucoError(f"{problem.text} {see_log}")
        if has_ended or time.monotonic() > deadline:
            cause = (
                f"{problem.text} Nodes need all TCP ports of each other." if problem else "The cluster did not start."
            )
            raise GpucoError(f"{cause} {see_log}")
        time.sleep(ADMISSION_POLL_S)


def is_up(cluster: Home, member_id: str) -> bool:
    try:
        nodes = call(cluster, requests.NODES, ASK_TIMEOUT_S)
    except GpucoError:
        return False
    return any((node["id"], node["state"]) == (member_id, "up") for node in nodes)
