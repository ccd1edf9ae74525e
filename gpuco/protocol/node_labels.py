"""Puts a node's name in front of the ids in its replies, as in ws2:7."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def labelled(item: Any, node: str) -> Any:
    """Label a job, a change or a reservation. Anything else stays as it is."""
    if not (isinstance(item, dict) and "id" in item):
        return item
    return item | {"id": f"{node}:{item['id']}", "node": node}


def with_labelled_group(item: Any) -> Any:
    """Give a job's group the node that its id has, or it would be taken for another queue's."""
    if not isinstance(item, dict) or "holder" in item or not item.get("group") or ":" in item["group"]:
        return item
    node = str(item.get("id")).rpartition(":")[0]
    return item | {"group": f"{node}:{item['group']}"} if node else item
