"""The JSON of `gpuco cluster`."""

from __future__ import annotations

from typing import TypedDict

from gpuco.protocol.replies.node import NodeView


class ThisNode(TypedDict):
    name: str
    """This node's name."""
    address: str
    """The head's address, as `HOST:PORT`."""
    head: bool
    """This node is the head."""
    encrypted: bool | None
    """The traffic between the nodes is encrypted. Null with `--attach`, where your own Ray decides that."""
    lab: bool
    """The cluster is a lab, which serves every user."""


class Nodes(TypedDict):
    problem: str | None
    """Why the nodes cannot be listed. The exit status is then 1."""
    nodes: list[NodeView]
    """The nodes. Empty if there is a `problem`."""


class ClusterStatus(ThisNode, Nodes):
    """Of a node that is in a cluster."""


class Joined(ThisNode):
    token_file: str
    """The path of the token, of which each node that joins needs a copy."""


class JoinedLab(Joined):
    comes_back_after_reboot: bool
    """A service connects this node again after a reboot."""


class Stopped(TypedDict):
    name: str | None
    """This node's name. Null if it is in no cluster of yours."""


class Restarted(TypedDict):
    name: str
    """This node's name."""
    problem: str | None
    """Why it is not connected yet. It keeps trying. Null if it is connected."""


class Leaving(TypedDict):
    name: str
    """This node's name."""
    jobs: list[str]
    """The ids of the lab's jobs that are still on it. Without `--force`, it leaves once they have ended."""


class NamedNode(TypedDict):
    name: str
    """The node that is forgotten, or that now takes work by itself."""
