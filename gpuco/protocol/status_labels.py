"""Puts a node's name in front of the ids in what it tells `status`."""

from __future__ import annotations

from gpuco.protocol.reasons import because

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.runs import StatusPart


def label_status(part: StatusPart, node: str) -> None:
    for run in part.get("runs", ()):
        run["id"], run["group"] = f"{node}:{run['id']}", run["group"] and f"{node}:{run['group']}"
    for sweep in part.get("sweeps", ()):
        sweep["group"] = f"{node}:{sweep['group']}"
    for held in part.get("held", ()):
        held["ids"], held["group"] = [f"{node}:{i}" for i in held["ids"]], held["group"] and f"{node}:{held['group']}"
    for blocked in part.get("blocked", ()):
        blocked["ids"] = [f"{node}:{i}" for i in blocked["ids"]]
        blocked["reason"] = because("on_node", node=node, why=blocked["reason"]).text
    for queued in part.get("queued", ()):
        queued["id"] = f"{node}:{queued['id']}"
    for problem in part.get("problems", ()):
        problem["node"] = node
