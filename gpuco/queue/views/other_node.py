"""Gives the jobs in a node's reply the ids by which they are known on other nodes."""

from __future__ import annotations

from typing import Any

from gpuco.protocol import requests
from gpuco.protocol.node_labels import labelled

# What a user may ask of a node from another one
FORWARDED = {
    *(requests.PING, requests.SHOW, requests.WHY, requests.QUEUE, requests.HISTORY, requests.WAIT),
    *(requests.LAST_SUBMISSION, requests.READ_LOG, requests.TELEMETRY, requests.PROFILES),
    *(requests.RUNS, requests.CURVES, requests.NAMED_JOBS),
    *(requests.CANCEL, requests.HOLD, requests.RELEASE, requests.RETRY, requests.EDIT),
}
FORWARDED_IN_A_LAB = {
    *FORWARDED,
    *(requests.DRAIN, requests.RESERVE, requests.RESERVATIONS, requests.PLAN, requests.GPUS, requests.CLEAN),
}


def with_node(reply: Any, node: str, request: str) -> Any:
    if request == requests.PROFILES:
        return reply
    return [labelled(item, node) for item in reply] if isinstance(reply, list) else labelled(reply, node)
