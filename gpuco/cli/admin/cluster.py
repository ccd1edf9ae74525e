"""Join machines into one queue, over Ray.

With --system, root makes them a lab, whose queue serves every user. Without it, a cluster is for you only, its jobs run
as you, and `gpuco submit --cluster` picks the node. Whoever has the token can run anything as those users.
Stopping a cluster does not stop its jobs. `measure` finds the speed between each two nodes, for jobs that span them.

In a lab, `restart` restarts this node's agent and its connection, as after an upgrade. `leave` takes it out for good,
once the lab's jobs on it have ended. `standalone` lets it take work by itself while the head is down.
"""

from __future__ import annotations

import argparse
import os
import signal

from gpuco.cli import output
from gpuco.cli.admin import cluster_status, cluster_system
from gpuco.cli.admin.cluster_json import Joined, NamedNode, Stopped
from gpuco.cli.admin.cluster_options import node_name, read_token, stored_token
from gpuco.cli.parser import Parser
from gpuco.client.connection import call, stream
from gpuco.client.values import positive
from gpuco.cluster import addresses, control
from gpuco.cluster.admission import await_head
from gpuco.cluster.lab_setup import account, joining
from gpuco.cluster.membership import Membership, token_path
from gpuco.cluster.transport import ray_supervisor
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.protocol import requests

EXAMPLES = """
gpuco cluster start
gpuco cluster join 10.0.0.5:21000 --token-file token
sudo gpuco cluster start --system
sudo gpuco cluster join --system ws1 --token-file token
gpuco cluster status
gpuco cluster measure
gpuco cluster start --attach 10.0.0.5:6379
gpuco cluster stop
"""

FIRST_PORT, PORTS = 20_000, 10_000
LAB_ACTIONS = ("restart", "leave", "standalone")


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("action", choices=("start", "join", "status", "measure", "stop", "forget", *LAB_ACTIONS))
    add(
        "target",
        nargs="?",
        metavar="ADDRESS",
        help="the head's HOST or HOST:PORT; for forget, a node that is permanently gone",
    )
    add("--system", action="store_true", help="as root: a lab, which serves every user")
    add("--name", help="this node's name (default: its host name)")
    add(
        "--port",
        type=positive(int, 65535),
        metavar="N",
        help=f"the head's port (default: 20000 + your uid, or {joining.PORT} for a lab)",
    )
    add("--node-ip", metavar="IP", help="the address by which the other nodes reach this one")
    add(
        "--token-file",
        metavar="FILE",
        help="the token; - is standard input. Your own cluster also takes RAY_AUTH_TOKEN",
    )
    add("--attach", action="store_true", help="use your Ray cluster at ADDRESS; this machine must already be in it")
    add("--allow-root", action="store_true", help="let whoever has the token be root on every node")
    add("--account", metavar="NAME", help=f"the account that runs a lab's Ray (default: a new {account.DEFAULT_NAME})")
    add("--force", action="store_true", help="leave a lab whose head is gone, or as its head")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    home, action = Home(), options.action
    _check_usage(options)
    if action in ("start", "join"):
        for ending in (signal.SIGTERM, signal.SIGHUP):  # so that these, like Ctrl-C, leave nothing half done
            if signal.getsignal(ending) == signal.SIG_DFL:
                signal.signal(ending, signal.default_int_handler)
    if action == "status":
        return cluster_status.show(home, options.json)
    if action == "measure":
        return _measure(home, options.json)
    if action == "forget":
        _forget(home, options.target, options.json)
    elif options.system:
        cluster_system.run(options)
    elif action == "stop":
        _stop(home, options.json)
    else:
        _start(home, options)
    return 0


def _check_usage(options: argparse.Namespace) -> None:
    action = options.action
    if action in LAB_ACTIONS and not options.system:
        raise InputError(f"`cluster {action}` is for a lab's node. Add --system, as root.")
    if options.system and (options.attach or options.allow_root):
        raise InputError("A lab runs its own Ray, and no job as root. Leave out --attach and --allow-root.")
    if options.account and not (options.system and action in ("start", "join")):
        raise InputError("--account goes with `cluster start --system` and `cluster join --system`.")
    if options.force and action != "leave":
        raise InputError("--force goes with `cluster leave --system`.")
    takes_target = action in ("join", "forget") or (action == "start" and options.attach)
    if bool(options.target) != takes_target and not (action == "join" and options.system):
        wanted = "a node's name" if action == "forget" else "the head's address, such as 10.0.0.5:21000"
        raise InputError(f"`cluster {action}` takes {'no address' if options.target else wanted}.")


def _start(home: Home, options: argparse.Namespace) -> None:
    if os.geteuid() == 0 and not options.allow_root:
        raise GpucoError(
            "Anyone with the token would be root on every node. Run as a normal user, or add --allow-root. "
            "For a lab, add --system."
        )
    if str(token_path(home)) == home.lab_token and os.path.exists(home.lab_file):
        raise GpucoError(f"{home.state_dir} is a lab's, and so is the token there. Set another GPUCO_HOME.")
    previous, is_head = Membership.load(home), options.action == "start"
    name = node_name(options.name, previous.name if previous else None)
    token = _given_token(options) or stored_token(str(token_path(home)))
    token = control.checked_token(token, makes_cluster=is_head and not options.attach)
    control.require_packages()
    control.require_stopped(home)
    node_ip, address = _addresses(previous, options)
    membership = control.start(home, Membership(name, "", address, is_head, node_ip, options.attach), token)
    if options.json:
        joined: Joined = {**cluster_status.about_member(membership), "token_file": str(token_path(home))}
        output.print_json(joined)
    elif is_head:
        output.say(f"{name} is the head. On each other node, with a copy of {token_path(home)}:")
        flags = (" --attach" if options.attach else "") + (" --allow-root" if options.allow_root else "")
        print(f"  gpuco cluster join {address}{flags} --token-file FILE")
    else:
        output.say(f"{membership.name} has joined the cluster at {address}.")


def _addresses(previous: Membership | None, options: argparse.Namespace) -> tuple[str | None, str]:
    """Return this node's IP address and the head's HOST:PORT. A node that joins first waits for the head."""
    remembered, default_port = previous.node_ip if previous else None, FIRST_PORT + os.getuid() % PORTS
    if not options.target:
        port = options.port or (addresses.split(previous.address)[1] if previous and previous.is_head else default_port)
        node_ip = addresses.node_ip(options.node_ip, remembered)
        return node_ip, addresses.joined(node_ip, port)
    head = addresses.with_port(options.target, options.port or default_port)
    given = options.node_ip and addresses.node_ip(options.node_ip, None)
    if options.attach:  # that Ray knows this machine's address
        return given or (remembered if remembered and addresses.is_own(remembered) else None), head
    return addresses.node_ip(given, remembered, await_head(head)), head


def _given_token(options: argparse.Namespace) -> str | None:
    """Return the token that the user has supplied, if any.

    - `RAY_AUTH_TOKEN`: A personal cluster's token, if there is no `--token-file`.
    - `RAY_AUTH_TOKEN_PATH`: With `--attach`: the file that has it, in place of `~/.ray/auth_token`.
    """
    ray_token_path = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    if options.token_file:
        return read_token(options.token_file)
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    return read_token(ray_token_path) if options.attach and os.path.exists(ray_token_path) else None


def _forget(home: Home, name: str, as_json: bool) -> None:
    call(home.cluster(), requests.FORGET_NODE, name=name)
    if as_json:
        output.print_json(NamedNode(name=name))
    else:
        output.say(f"{name} is forgotten. Any job that was there has failed, with no result.")


def _stop(home: Home, as_json: bool) -> None:
    ray_supervisor.end_all(home)
    membership = Membership.load(home)
    if as_json:
        output.print_json(Stopped(name=membership.name if membership else None))
        return
    if membership:
        output.say("This node has left the cluster. Its jobs keep running, and the cluster's queue is kept.")
    elif home.is_in_lab():
        output.say("You have no cluster of your own here. Root disconnects a lab's node with `cluster stop --system`.")
    else:
        output.say("This node is in no cluster.")
    if membership and not membership.is_head:
        output.say("A job across nodes that has a part here goes on for as long as its parts hear each other.")


def _measure(home: Home, as_json: bool) -> int:
    links = []
    for link in stream(home.cluster(), requests.MEASURE_LINKS):
        links.append(link)
        if not as_json:
            speed = link["problem"] or f"{link['gbit_s']:.3g} Gbit/s"
            output.say(f"{' to '.join(link['nodes'])}: {speed}")
    if as_json:
        output.print_json(links)
    return int(any(link["problem"] for link in links))
