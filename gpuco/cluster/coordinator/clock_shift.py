"""Moves the times in a node's reply onto another clock."""

from __future__ import annotations

from typing import Any

from gpuco.protocol.replies.jobs import Explanation, JobView
from gpuco.protocol.replies.keys import nested_keys
from gpuco.protocol.replies.live import NodeFrame

# Of all the replies that a cluster passes on. A name has one meaning in all of them.
KEYS = [key for reply in (JobView, Explanation, NodeFrame) for key in nested_keys(reply)]
TIMES = {key.name for key in KEYS if key.mark and key.mark.is_time}
TABLES = {key.name for key in KEYS if key.is_table}  # users name what is in them


def shift_times(value: Any, by_s: float) -> Any:
    """Return a copy of a reply, in which every time is that much later."""
    if isinstance(value, list):
        return [shift_times(item, by_s) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _shifted(name, item, by_s) for name, item in value.items()}


def _shifted(name: str, item: Any, by_s: float) -> Any:
    if name in TIMES:
        return None if item is None else item + by_s
    return item if name in TABLES else shift_times(item, by_s)
