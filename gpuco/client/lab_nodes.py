"""Reaches the queues that a lab's nodes have of their own, beside the lab's."""

from __future__ import annotations

import json

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, HeadDownError, InputError, NotAllowedError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    Reply = TypeVar("Reply")

HEAD_IS_DOWN = "the lab's head is out of reach"


def node_name(home: Home) -> str:
    """Return this node's name in its lab."""
    try:
        with open(home.node.lab_file, "rb") as file:
            return str(json.load(file)["name"])
    except (OSError, ValueError, KeyError, TypeError):
        raise GpucoError(
            f"Cannot read {home.node.lab_file}. An administrator can mend it with `gpuco cluster join --system`."
        ) from None


def queue_of(home: Home, name: str | None = None) -> Home:
    """Return a node's own queue, whose ids come as ws2:7. This node's, the default, needs no head."""
    if not home.is_in_lab():
        if name is None:
            return home
        raise InputError(f"This machine is in no lab, so it cannot act for {name}. Run the command there.")
    if name not in (None, own := node_name(home)):
        return home.cluster().through(name or "")
    named = Home(home.chosen, home.is_system)
    named.named_as = own
    return named


def ids_on(queue: Home, ids: Iterable[int | str]) -> list[int | str]:
    """Return the ids by which a user can name these jobs of a queue that `queue_of` gave."""
    node = queue.via or queue.named_as
    return [f"{node}:{each}" if node and isinstance(each, int) else each for each in ids]


def on_every_node(home: Home, ask: Callable[[Home], Reply]) -> tuple[dict[str, Reply], list[str]]:
    """Return the reply of each node that gives one, by name, and what kept the others from that."""
    replies, own = {}, node_name(home)
    try:
        nodes, problems = {node["name"]: node["problem"] for node in call(home.cluster(), requests.NODES)}, []
    except HeadDownError:
        nodes, problems = {}, [f"{HEAD_IS_DOWN}, and so are its queue and the other nodes"]
    for name, problem in sorted((nodes | {own: None}).items()):
        if problem:
            problems.append(f"{name} is out of reach")
            continue
        try:
            replies[name] = ask(queue_of(home, name))
        except GpucoError as error:
            if isinstance(error, (InputError, NotAllowedError)) or name == own:
                raise
            problems.append(f"{name}: {str(error).rstrip('.')}")
    return replies, problems


def of_lab_or_node(home: Home, ask: Callable[[Home], Reply], cluster: bool = False) -> Reply:
    """Ask the queue that a listing means. While the lab's head is down, say so, and ask this node.

    While a lab's head is down, jobs run on, and `submit` fails at once. `queue`, `status`, `history` and `gpus` say so,
    and show this node. A `wait` or `logs -f` that is under way goes on for a day.
    """
    if not (queue := home.cluster() if cluster else home.default_queue()).is_lab:
        return ask(queue if cluster else queue_of(home))
    try:
        return ask(queue)
    except HeadDownError:
        print_notice(f"{HEAD_IS_DOWN}, so this shows only {node_name(home)}. Jobs on the other nodes run on.")
        return ask(queue_of(home))
