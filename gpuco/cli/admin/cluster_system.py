"""The actions of `gpuco cluster --system`, by which root manages this node's place in a lab.

- After `cluster stop --system` a node stays a member, and its jobs run on. `join` or `start` connects it again, and
  under systemd so does a reboot.
- After `leave`, jobs that can run only on that node wait until you cancel them.
- If the head has a new address, run `start` there and `join HOST` on the others. Nodes that joined by a name follow by
  themselves.
- A node whose version is not the head's waits, and says so.
- A node keeps the head's last rules while the head is down. It refuses a user whose name and uid do not match there.
- The account of `--account` must have no other use. Without systemd, its log is
  `/var/lib/gpuco/lab/cluster/cluster.log`.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import socket
import stat
import struct
import sys
from pathlib import Path

import psutil

from gpuco.cli import output
from gpuco.cli.admin import service
from gpuco.cli.admin.cluster_json import JoinedLab, Leaving, NamedNode, Restarted, Stopped
from gpuco.cli.admin.cluster_options import node_name, read_token, stored_token
from gpuco.cli.admin.cluster_status import about_lab_node
from gpuco.client.autostart import ensure_agent, stop_agent
from gpuco.client.connection import answers, call
from gpuco.client.system_unit import has_systemd, runs_system_agent
from gpuco.cluster import addresses, control
from gpuco.cluster.admission import await_head
from gpuco.cluster.lab_setup import files, joining
from gpuco.cluster.lab_setup.account import Account, account_of, find_account, make_account
from gpuco.cluster.lab_setup.processes import LabProcesses
from gpuco.common import sockets
from gpuco.common.errors import GpucoError, InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import counted
from gpuco.model.lab import LabNode
from gpuco.protocol import requests
from gpuco.settings.catalog import Catalog

NO_SYSTEM_AGENT = (
    "A lab needs this machine's system agent, and none is running. Start it with `gpuco service install`, "
    "or without systemd with `gpuco agent --system --detach`."
)


def run(options: argparse.Namespace) -> None:
    if os.geteuid():
        raise GpucoError(f"`cluster {options.action} --system` needs root. Use sudo.")
    home = Home(system=True)
    node = files.load_node(home)
    if options.action in ("start", "join"):
        _connect(home, node, options)
    elif not node:
        raise GpucoError("This node is in no lab. `gpuco cluster start --system` makes one.")
    elif options.action == "restart":
        _restart(home, node, options.json)
    elif options.action == "stop":
        _stop(home, node, options.json)
    elif options.action == "leave":
        _leave(home, node, options.force, options.json)
    else:
        _work_alone(home, node, options.json)


def _connect(home: Home, before: LabNode | None, options: argparse.Namespace) -> None:
    """Start or join a lab. All that can be refused is checked, and the head awaited, before anything is changed."""
    is_head = options.action == "start"
    name, stored = node_name(options.name, before.name if before else None), stored_token(home.lab_token)
    token = control.checked_token(_given_token(home, options.token_file) or stored, is_head and not before)
    account = find_account(home, options.account) if options.account or not before else None
    if before:
        account = account or account_of(home, before.account_uid)
        changes = {"role": is_head != before.is_head, "name": name != before.name}
        changes |= {"token": token != (stored or token), "account": account.uid != before.account_uid}
        _refuse_changes(before, [what for what, has_changed in changes.items() if has_changed])
    elif not (is_head or options.target):
        raise InputError("`cluster join --system` takes the head's name or address, such as 10.0.0.5.")
    control.require_packages()
    _require_agent(home)
    own_ip, head = _addresses(before, options)
    account = account or make_account(home)
    node, processes = LabNode(name, is_head, own_ip, account.uid, head), _processes(home, account)
    joining.rejoin(processes, before, node, token) if before else joining.join(processes, node, token, stored)
    _tell_of(home, node, processes, options.json)


def _given_token(home: Home, path: str | None) -> str | None:
    if not path:
        return None
    token = read_token(path)
    if os.path.isfile(path) and os.stat(path).st_mode & stat.S_IROTH and os.path.realpath(path) != home.lab_token:
        print_notice(f"warning: other users may be able to read {path}, and with it to run jobs as anyone. Delete it.")
    return token


def _refuse_changes(node: LabNode, changes: list[str]) -> None:
    if changes:
        role = "the head" if node.is_head else "a node"
        raise InputError(
            f"This is {node.name}, {role} of the lab at {node.head}, and `{_connecting(node)}` connects it. "
            f"To change its {' and '.join(changes)}, run `gpuco cluster leave --system` first."
        )


def _require_agent(home: Home) -> None:
    try:
        call(home, requests.PING)
    except NoAgentError:
        raise GpucoError(NO_SYSTEM_AGENT) from None
    if not Home().is_system:  # a private agent of root's, in GPUCO_HOME
        raise GpucoError(NO_SYSTEM_AGENT)


def _addresses(before: LabNode | None, options: argparse.Namespace) -> tuple[str, str]:
    """Return this node's IP address and the head's HOST:PORT. A node that joins first waits for the head."""
    remembered, (host, port) = (before.address, addresses.split(before.head)) if before else (None, ("", joining.PORT))
    if options.action == "start":
        own_ip = addresses.node_ip(options.node_ip, remembered)
        return own_ip, addresses.joined(own_ip, options.port or port)
    head = addresses.with_port(options.target or host, options.port or port)
    given = options.node_ip and addresses.node_ip(options.node_ip, None)
    return addresses.node_ip(given, remembered, await_head(head)), head


def _tell_of(home: Home, node: LabNode, processes: LabProcesses, as_json: bool) -> None:
    if as_json:
        joined: JoinedLab = {
            **about_lab_node(node),
            "token_file": home.lab_token,
            "comes_back_after_reboot": processes.comes_back_after_reboot,
        }
        output.print_json(joined)
        return
    if node.is_head:
        output.say(f"{node.name} is the lab's head. On each other node, as root, with a copy of {home.lab_token}:")
        print(f"  gpuco cluster join --system {node.head.removesuffix(f':{joining.PORT}')} --token-file FILE")
    else:
        output.say(f"{node.name} has joined the lab at {node.head}.")
    if processes.comes_back_after_reboot:
        output.say("It comes back by itself after a reboot.")
    else:
        output.say(
            "No service brings it back after a reboot. Run `gpuco cluster restart --system` then"
            + (", or `gpuco service install` now." if has_systemd() else ", as from your init system.")
        )


def _restart(home: Home, node: LabNode, as_json: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):  # each step tells how it went
        problem = _restart_processes(home, node)
    if as_json:
        output.print_json(Restarted(name=node.name, problem=problem))


def _restart_processes(home: Home, node: LabNode) -> str | None:
    """Restart the agent, with the options that it has, and the lab's processes. Either may be stopped.

    Return why the node is not connected yet, if it is not.
    """
    if runs_system_agent(home):
        return service.install_system_services(dry_run=False)
    Catalog(home).check_all()
    words = ["--system"]
    if answers(home):
        words = _options_of_agent(home)
        stop_agent(home)
    ensure_agent(home, words)
    output.say(f"The agent is running. Its log is {home.agent_log}")
    return service.restart_in_lab(LabProcesses(home, account_of(home, node.account_uid)), node)


def _options_of_agent(home: Home) -> list[str]:
    """Ask the kernel, since an agent of another version does not say."""
    try:
        with sockets.connect(Path(home.socket)) as link:
            pid, _, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        argv = psutil.Process(pid).cmdline()
        return argv[argv.index("agent") + 1 :]
    except (OSError, ValueError, psutil.Error):
        raise GpucoError("Cannot tell how the agent was started. Run `gpuco agent --stop`, and try again.") from None


def _stop(home: Home, node: LabNode, as_json: bool) -> None:
    _processes(home, account_of(home, node.account_uid)).stop()
    if as_json:
        output.print_json(Stopped(name=node.name))
    else:
        output.say(f"{node.name} is disconnected, and its jobs keep running. `{_connecting(node)}` connects it again.")


def _work_alone(home: Home, node: LabNode, as_json: bool) -> None:
    call(home, requests.WORK_ALONE)
    if as_json:
        output.print_json(NamedNode(name=node.name))
    else:
        output.say(f"{node.name} takes work by itself until the lab's head is back.")


def _leave(home: Home, node: LabNode, force: bool, as_json: bool) -> None:
    jobs = call(home, requests.LEAVE_LAB, force=force)
    if as_json:
        output.print_json(Leaving(name=node.name, jobs=jobs))
    elif jobs and force:
        output.say(f"{node.name} has left the lab. These of the lab's jobs are still in its queue: {' '.join(jobs)}")
    elif jobs:
        output.say(
            f"{node.name} takes no more of the lab's jobs. It leaves once it has finished "
            f"{counted(len(jobs), 'job')}: {' '.join(jobs)}"
        )
    else:
        output.say(f"{node.name} has left the lab.")


def _processes(home: Home, account: Account) -> LabProcesses:
    return service.LabUnitProcesses(home, account) if runs_system_agent(home) else LabProcesses(home, account)


def _connecting(node: LabNode) -> str:
    return f"gpuco cluster {'start' if node.is_head else 'join'} --system"
