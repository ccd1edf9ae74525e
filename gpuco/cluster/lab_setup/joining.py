"""Makes a node a member of a lab, and connects a member again."""

from __future__ import annotations

import contextlib
from pathlib import Path

from gpuco.client.connection import call
from gpuco.cluster import addresses, control
from gpuco.cluster.admission import await_admission, is_up
from gpuco.cluster.lab_setup import files
from gpuco.cluster.lab_setup.processes import LabProcesses
from gpuco.cluster.membership import Membership
from gpuco.common.errors import GpucoError
from gpuco.common.lab_keys import transport_secret
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode
from gpuco.model.plain import to_plain
from gpuco.protocol import requests

PORT = 7737  # below those of jobs and of personal clusters


def join(processes: LabProcesses, node: LabNode, token: str, stored_token: str | None) -> None:
    """Put this node into the lab, as its head or not. Whatever stops that leaves the node as it was."""
    home = processes.home
    processes.account.make_folder()
    _check_head(processes, node, token)
    try:
        member_id = _start(processes, node, token)
        await_admission(_lab(home), member_id, processes)
    except BaseException:
        Path(home.lab_file).unlink(missing_ok=True)  # first, since that ends the processes even after a second Ctrl-C
        with contextlib.suppress(GpucoError):
            processes.remove()
        files.save_token(home, stored_token) if stored_token else Path(home.lab_token).unlink(missing_ok=True)
        with contextlib.suppress(GpucoError):
            call(home, requests.RELOAD)
        raise


def rejoin(processes: LabProcesses, before: LabNode, node: LabNode, token: str) -> None:
    """Connect a member, unless it is connected already. If the head does not admit it, it keeps trying."""
    processes.account.make_folder()
    state = processes.state()
    if node == before and state.is_running and is_up(_lab(processes.home), state.member_id):
        return
    if not (node.is_head and state.is_running and addresses.split(node.head)[1] == addresses.split(before.head)[1]):
        _check_head(processes, node, token)
    if problem := _reconnect(processes, node, token, waits_for_head=True):
        raise GpucoError(problem)


def restart(processes: LabProcesses, node: LabNode, token: str) -> str | None:
    """Start a member's processes anew, as after an upgrade. Return what it now waits for, if anything."""
    processes.account.make_folder()
    return _reconnect(processes, node, token, waits_for_head=False)


def _reconnect(processes: LabProcesses, node: LabNode, token: str, waits_for_head: bool) -> str | None:
    member_id = _start(processes, node, token)
    try:
        await_admission(_lab(processes.home), member_id, processes, waits_for_head)
    except GpucoError as error:
        if processes.has_ended():
            raise
        return f"{node.name} is not connected yet, and keeps trying. {error}"
    return None


def _check_head(processes: LabProcesses, node: LabNode, token: str) -> None:
    if node.is_head:
        control.require_free_port(node.head)
    else:
        processes.account.run("check_head", **_for_account(processes.home, node, token))


def _start(processes: LabProcesses, node: LabNode, token: str) -> str:
    """Have the agent take up the lab, start the account's processes, and return the node's id."""
    home = processes.home
    processes.stop()
    member_id = str(processes.account.run("prepare", **_for_account(home, node, token)))
    files.save_token(home, token)
    files.save_node(home, node)
    call(home, requests.RELOAD)
    processes.start()
    return member_id


def _for_account(home: Home, node: LabNode, token: str) -> dict[str, object]:
    membership = Membership(
        node.name,
        "",
        node.head,
        node.is_head,
        node.address,
        is_lab=True,
        agent_socket=home.socket,
        lab_file=home.lab_file,
    )
    return {"membership": to_plain(membership), "secret": transport_secret(token)}


def _lab(home: Home) -> Home:
    """Return where the lab is reached, even if root runs a cluster of its own here too."""
    lab = home.cluster()
    lab.is_lab, lab.socket = True, home.lab_socket
    return lab
