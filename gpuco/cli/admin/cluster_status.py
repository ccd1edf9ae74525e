"""Prints `gpuco cluster status`, of the lab or of the user's own cluster."""

from __future__ import annotations

import os

from gpuco.cli import output
from gpuco.cli.admin.cluster_json import ClusterStatus, Nodes, ThisNode
from gpuco.cli.table import print_table
from gpuco.client.connection import call
from gpuco.cluster.lab_setup import files
from gpuco.cluster.lab_setup.account import account_of
from gpuco.cluster.lab_setup.processes import LabProcesses
from gpuco.cluster.membership import Membership
from gpuco.cluster.problem import Problem
from gpuco.cluster.transport import ray_supervisor
from gpuco.common.errors import GpucoError, NoAgentError, VersionMismatchError
from gpuco.common.paths import Home
from gpuco.model.lab import LabNode
from gpuco.protocol import requests
from gpuco.protocol.replies.node import NodeView

NO_CLUSTER = "This node is in no cluster. `gpuco cluster start` makes one, and `gpuco cluster join` joins one."


def about_member(membership: Membership) -> ThisNode:
    return {
        "name": membership.name,
        "address": membership.address,
        "head": membership.is_head,
        "encrypted": None if membership.is_attached else True,
        "lab": False,
    }


def about_lab_node(node: LabNode) -> ThisNode:
    return {"name": node.name, "address": node.head, "head": node.is_head, "encrypted": True, "lab": True}


def show(home: Home, as_json: bool) -> int:
    if home.is_in_lab() and (node := files.load_node(home)):
        about, (nodes, problem) = about_lab_node(node), _ask_lab(home, node)
        if problem and os.path.exists(home.works_alone_marker):
            problem += " Meanwhile it takes work by itself."
    elif membership := Membership.load(home):
        about, (nodes, problem) = about_member(membership), _ask_own_cluster(home)
    else:
        alone: Nodes = {"problem": NO_CLUSTER, "nodes": []}
        output.print_json(alone) if as_json else output.say(NO_CLUSTER)
        return 1
    if as_json:
        status: ClusterStatus = {**about, "problem": problem, "nodes": nodes}
        output.print_json(status)
    elif problem:
        output.say(problem)
    else:
        rows = [(n["name"], n["state"], n["gpus"], n["idle_gpus"], len(n["jobs"]), _detail(n)) for n in nodes]
        title = f"{'Lab' if about['lab'] else 'Cluster'} at {about['address']}; this is {about['name']}"
        if about["head"]:
            title += ", its head"
        print_table(("node", "state", "gpus", "idle", "jobs", "detail"), rows, ("detail",), title)
    return 1 if problem else 0


def _detail(node: NodeView) -> str:
    return node["problem"] or "drained; " * node["drained"] + ", ".join(node["models"])


def _ask_own_cluster(home: Home) -> tuple[list[NodeView], str | None]:
    if not ray_supervisor.is_running(home):
        return [], NO_CLUSTER
    try:
        return call(home.own_cluster(), requests.NODES), None
    except NoAgentError:
        return [], _keeps_trying(Problem.load(home))
    except VersionMismatchError as error:
        return [], str(error)


def _ask_lab(home: Home, node: LabNode) -> tuple[list[NodeView], str | None]:
    try:
        call(home, requests.PING)
    except GpucoError as error:
        return [], str(error)
    try:
        return call(home.cluster(), requests.NODES), None
    except GpucoError as error:
        if os.geteuid():
            return [], (
                f"The lab's head at {node.head} is out of reach from this node. Jobs keep running. "
                "`sudo gpuco cluster status` tells why."
            )
        state = LabProcesses(home, account_of(home, node.account_uid)).state()
        if state.is_running:
            return [], _keeps_trying(state.problem) if state.problem or isinstance(error, NoAgentError) else str(error)
    cause = f"{state.problem.text} " if state.problem else ""
    action = "start" if node.is_head else "join"
    return [], f"This node is disconnected from its lab. {cause}`gpuco cluster {action} --system` connects it."


def _keeps_trying(problem: Problem | None) -> str:
    if problem and not problem.is_head_away:
        return f"{problem.text} This node keeps trying."
    return f"{problem.text if problem else 'The head is unreachable.'} Jobs keep running, and this node keeps trying."
