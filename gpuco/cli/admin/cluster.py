"""Join machines into one queue, over Ray. `gpuco submit --cluster` then picks the node.

A cluster is for you only, and its jobs run as you. Anyone with its token can run anything as you on every node.
Stopping the cluster does not stop its jobs. `measure` finds the speed between each two nodes, for jobs that span them.
"""

from __future__ import annotations

import argparse
import os
import re
import socket
import sys
from pathlib import Path

import psutil

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_table
from gpuco.client.connection import call, stream
from gpuco.client.values import positive
from gpuco.cluster import control
from gpuco.cluster.membership import Membership, token_path
from gpuco.cluster.transport import ray_supervisor
from gpuco.common.errors import GpucoError, InputError, NoAgentError, VersionMismatchError
from gpuco.common.paths import Home, host_name
from gpuco.protocol import requests
from gpuco.settings.encoding import decode_unicode

EXAMPLES = """
gpuco cluster start
gpuco cluster join 10.0.0.5:21000 --token-file token
gpuco cluster status
gpuco cluster measure
gpuco cluster start --attach 10.0.0.5:6379
gpuco cluster stop
"""

FIRST_PORT, PORTS = 20_000, 10_000


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("action", choices=("start", "join", "status", "measure", "stop", "forget"))
    add(
        "target", nargs="?", metavar="ADDRESS", help="the head's HOST:PORT; for forget, a node that is permanently gone"
    )
    add("--name", help="this node's name (default: its host name)")
    add("--port", type=positive(int, 65535), metavar="N", help="the head's port (default: 20000 + your uid)")
    add("--node-ip", metavar="IP", help="the address by which the other nodes reach this one")
    add("--token-file", metavar="FILE", help="the cluster's token; - is standard input, or set RAY_AUTH_TOKEN")
    add("--attach", action="store_true", help="use your Ray cluster at ADDRESS; this machine must already be in it")
    add("--allow-root", action="store_true", help="let whoever has the token be root on every node")
    parser.add_json()


def run(options: argparse.Namespace) -> int:
    home, action = Home(), options.action
    if bool(options.target) != (action in ("join", "forget") or (action == "start" and options.attach)):
        wanted = "a node's name" if action == "forget" else "the head's address, such as 10.0.0.5:21000"
        raise InputError(f"`cluster {action}` takes {'no address' if options.target else wanted}.")
    if action in ("start", "join"):
        _start(home, options)
    elif action == "stop":
        ray_supervisor.end_all(home)
        left = "This node has left the cluster. Its jobs keep running, and the cluster's queue is kept."
        membership = Membership.load(home)
        output.say(left if membership else "This node is in no cluster.")
        if membership and not membership.is_head:
            output.say("A job across nodes that has a part here fails, unless it rejoins within cluster.lost_after_s.")
    elif action == "measure":
        return _measure(home, options.json)
    elif action == "forget":
        call(home.cluster(), requests.FORGET_NODE, name=options.target)
        output.say(f"{options.target} is forgotten. Any job that was there has failed, with no result.")
    else:
        return _status(home, options.json)
    return 0


def _start(home: Home, options: argparse.Namespace) -> None:
    if os.geteuid() == 0 and not options.allow_root:
        raise GpucoError(
            "Anyone with the token would be root on every node. Run as a normal user, or add --allow-root."
        )
    previous, is_head = Membership.load(home), options.action == "start"
    name = options.name or (previous.name if previous else host_name())
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name):
        raise InputError(f"{name!r} is not a valid node name. Give --name, with letters, digits and . - _")
    if options.target and not re.fullmatch(r"[\w.:\[\]-]+:\d{1,5}", options.target):
        raise InputError(f"{options.target!r} is not an address. Write HOST:PORT, as `gpuco cluster start` printed it.")
    own_ips = {each.address for addresses in psutil.net_if_addrs().values() for each in addresses}
    node_ip = options.node_ip or (previous.node_ip if previous and previous.node_ip in own_ips else None)
    address = options.target
    if not address:
        default_port = (
            previous.address.rpartition(":")[2] if previous and previous.is_head else FIRST_PORT + os.getuid() % PORTS
        )
        node_ip = node_ip or _own_ip()
        address = f"{node_ip}:{options.port or default_port}"
    membership = control.start(home, Membership(name, "", address, is_head, node_ip, options.attach), _token(options))
    if options.json:
        output.print_json(_about(membership) | {"token_file": str(token_path(home))})
    elif is_head:
        output.say(f"{name} is the head. On each other node, with a copy of {token_path(home)}:")
        flags = (" --attach" if options.attach else "") + (" --allow-root" if options.allow_root else "")
        print(f"  gpuco cluster join {address}{flags} --token-file FILE")
    else:
        output.say(f"{membership.name} has joined the cluster at {address}.")


def _token(options: argparse.Namespace) -> str | None:
    ray_token_path = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    if not options.token_file and (
        os.environ.get("RAY_AUTH_TOKEN") or not (options.attach and os.path.exists(ray_token_path))
    ):
        return os.environ.get("RAY_AUTH_TOKEN")
    path = options.token_file or ray_token_path
    try:
        token = decode_unicode(sys.stdin.buffer.read(4096) if path == "-" else Path(path).read_bytes()[:4096]).strip()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy the head's cluster-token there.") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{path} does not contain a token. Copy the head's cluster-token file, which has one word.")
    return token


def _own_ip() -> str:
    """Return the address of the default route's interface, without sending anything."""
    routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
    interface = next((fields[0] for fields in routes if fields[1] == "00000000"), "")
    return next(
        (each.address for each in psutil.net_if_addrs().get(interface, ()) if each.family == socket.AF_INET),
        "127.0.0.1",
    )


def _about(membership: Membership) -> dict[str, object]:
    about: dict[str, object] = {"name": membership.name, "address": membership.address, "head": membership.is_head}
    return about | {"encrypted": None if membership.is_attached else True}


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


def _status(home: Home, as_json: bool) -> int:
    membership, nodes, problem = Membership.load(home), [], None
    if not (membership and ray_supervisor.is_running(home)):
        problem = "This node is in no cluster. `gpuco cluster start` makes one, and `gpuco cluster join` joins one."
    else:
        try:
            nodes = call(home.cluster(), requests.NODES)
        except NoAgentError:
            cause = control.problem_of(home) or "The head is unreachable."
            problem = f"{cause} Jobs keep running, and this node keeps trying."
        except VersionMismatchError as error:
            problem = str(error)
    if as_json:
        output.print_json((_about(membership) if membership else {}) | {"problem": problem, "nodes": nodes})
    elif problem or not membership:
        output.say(problem or "")
    else:
        rows = [
            (n["name"], n["state"], n["gpus"], n["idle_gpus"], len(n["jobs"]), n["problem"] or ", ".join(n["models"]))
            for n in nodes
        ]
        title = f"Cluster at {membership.address}; this is {membership.name}"
        if membership.is_head:
            title += ", its head"
        print_table(("node", "state", "gpus", "idle", "jobs", "detail"), rows, ("detail",), title)
    return 1 if problem else 0
