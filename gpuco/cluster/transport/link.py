"""This node's Ray driver. On the head it runs the coordinator. Elsewhere it passes commands on to the head."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import logging
import os
import secrets
import socket
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import gpuco
from gpuco.cluster import addresses, head
from gpuco.cluster.coordinator.members import OutOfReachError, parse_reply
from gpuco.cluster.membership import Membership
from gpuco.cluster.problem import Problem, head_away
from gpuco.cluster.relay import Relay
from gpuco.cluster.transport.ray_supervisor import GIVE_UP
from gpuco.common.errors import GpucoError, HeadDownError, InputError
from gpuco.common.limits import MAX_REQUEST_BYTES
from gpuco.common.log_format import start_logging
from gpuco.common.paths import Home
from gpuco.common.sockets import rebind
from gpuco.common.users import user_name
from gpuco.protocol import requests, versions
from gpuco.protocol.wire import error_reply
from gpuco.server.access import peer_of

# Ray can call an actor only if its class is the caller's too, so the version is checked by the name.
HEAD_RELAY = f"head {gpuco.__version__}"
LAB_NAMESPACE = "gpuco lab"  # no user's name has a space
HELLO_EVERY_S, HEAD_TIMEOUT_S, RAY_TIMEOUT_S = 1.0, 15.0, 120.0
USUAL_ANSWER_S, PORT_TIMEOUT_S = 0.3, 1.2

log = logging.getLogger(__name__)


class RayChannel:
    """A channel to one node's relay, over Ray."""

    def __init__(self, actor_name: str) -> None:
        self.actor_name = actor_name
        self.actor: Any = None

    async def invoke(self, method: str, timeout_s: float | None, *arguments: Any) -> Any:
        reference = None
        try:
            self.actor = self.actor or await asyncio.wait_for(
                asyncio.to_thread(ray.get_actor, self.actor_name), timeout_s
            )
            reference = getattr(self.actor, method).remote(*arguments)
            return await asyncio.wait_for(asyncio.wrap_future(reference.future()), timeout_s)
        except (ray.exceptions.RayError, ValueError, asyncio.TimeoutError):
            self.actor = None
            raise OutOfReachError("it does not answer") from None
        except asyncio.CancelledError:
            if reference is not None:
                ray.cancel(reference)
            raise


def main(head_address: str, scratch: str | None = None) -> int:
    start_logging()
    os.umask(0o077)
    home = Home()
    membership = Membership.load(home)
    assert membership is not None
    try:
        _connect(membership, head_address, scratch)
        asyncio.run(_serve(home, membership))
    except Exception as error:
        log.error(
            "The link ends: %s", error, exc_info=not isinstance(error, (GpucoError, ConnectionError, RuntimeError))
        )
        Problem(str(error).strip() or repr(error), is_head_away=isinstance(error, OutOfReachError)).save(home)
        return GIVE_UP if isinstance(error, InputError) else 1
    return 0


def _connect(membership: Membership, head_address: str, scratch: str | None) -> None:
    deadline = time.monotonic() + RAY_TIMEOUT_S
    while scratch and not (list(Path(scratch).glob("session_2*/sockets/raylet*")) and addresses.reach(head_address)):
        if time.monotonic() > deadline:
            raise GpucoError("Ray did not start.")
        time.sleep(0.1)
    namespace = LAB_NAMESPACE if membership.is_lab else f"gpuco-{user_name(os.getuid())}"
    ray.init(
        head_address,
        namespace=namespace,
        log_to_driver=False,
        _temp_dir=scratch,
        _node_ip_address=membership.node_ip,
    )


async def _serve(home: Home, membership: Membership) -> None:
    own = RayChannel(HEAD_RELAY if membership.is_head else f"relay-{secrets.token_hex(8)}")
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"name": own.actor_name, "num_cpus": 0, "scheduling_strategy": here, "max_concurrency": 10_000}
    agent_socket = membership.agent_socket or home.socket
    places = agent_socket, home.own_cluster().socket, membership.node_ip or ray.util.get_node_ip_address()
    relay = ray.remote(Relay).options(**options).remote(*places)  # it lives while this does
    if await own.invoke("uid", RAY_TIMEOUT_S) != os.getuid():
        raise InputError("That Ray runs as another user, so your jobs would too. Leave out --attach.")
    hello = {"name": membership.name, "member_id": membership.member_id, "relay": own.actor_name}
    if membership.is_lab:
        hello |= {"user": "", "gpuco_home": ""}
    else:
        hello |= {"user": user_name(os.getuid()), "gpuco_home": home.chosen or ""}
    duties = [_stay_in_touch(home, membership, hello), _watch_relay(relay)]
    if membership.is_head:
        duties.append(head.coordinate(home, RayChannel, is_lab=membership.is_lab))
    else:
        duties.append(_pass_commands_on(home, membership))
    ended, _ = await asyncio.wait(map(asyncio.ensure_future, duties), return_when=asyncio.FIRST_COMPLETED)
    ray.kill(relay)
    ended.pop().result()


async def _watch_relay(relay: Any) -> None:
    """Raise an error once this node's relay has died, so that all is started again. A slow one is left alone."""
    while True:
        try:
            await relay.uid.remote()
        except ray.exceptions.ActorUnavailableError:
            log.warning("This node's relay does not answer.")
        except ray.exceptions.RayError:
            raise GpucoError("This node's relay has ended.") from None
        await asyncio.sleep(HELLO_EVERY_S)


async def _stay_in_touch(home: Home, membership: Membership, hello: dict[str, str]) -> None:
    """Keep greeting the head, and wait for one of another version. Raise an error once it has gone.

    The head greets itself too. There, silence only means that the machine is slow, which a restart would make worse.
    """
    to_head, heard_at = RayChannel(HEAD_RELAY), time.monotonic()
    while True:
        try:
            parse_reply(await to_head.invoke("call", HEAD_TIMEOUT_S / 3, "cluster", requests.HELLO, hello))
            Problem.clear(home)
        except OutOfReachError:
            if version := await _other_version_of_head():
                sides = (versions.LAB_NODE, versions.LAB_HEAD) if membership.is_lab else (versions.NODE, versions.HEAD)
                Problem(str(versions.mismatch(*sides, version))).save(home)
            elif membership.is_head or time.monotonic() - heard_at < HEAD_TIMEOUT_S:
                await asyncio.sleep(HELLO_EVERY_S / 5)
                continue
            else:
                raise OutOfReachError(head_away(membership.address).text) from None
        heard_at = time.monotonic()
        await asyncio.sleep(HELLO_EVERY_S)


async def _other_version_of_head() -> str | None:
    with contextlib.suppress(ray.exceptions.RayError, asyncio.TimeoutError):
        for name in await asyncio.wait_for(asyncio.to_thread(ray.util.list_named_actors), HEAD_TIMEOUT_S / 3):
            role, _, version = name.partition(" ")
            if role == "head" and name != HEAD_RELAY:
                return str(version) or versions.UNSTATED
    return None


async def _pass_commands_on(home: Home, membership: Membership) -> None:
    listener = socket.socket(socket.AF_UNIX)
    rebind(listener, Path(home.own_cluster().socket))
    talk = functools.partial(_pass_on, RayChannel(HEAD_RELAY), membership)
    await (await asyncio.start_unix_server(talk, sock=listener, limit=MAX_REQUEST_BYTES)).serve_forever()


async def _pass_on(
    to_head: RayChannel, membership: Membership, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Forward one request to the head. If that goes away, hang up, as an agent that has ended would."""

    async def copy(replies: Any) -> None:
        with contextlib.suppress(ray.exceptions.RayError, OSError):
            async for reference in replies:
                writer.write(await reference)
                await writer.drain()

    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, OutOfReachError):
        if peer_of(writer.get_extra_info("socket")).owner.uid in (os.getuid(), *([0] if membership.is_lab else [])):
            line = await reader.readline()
            if not await _answers(to_head, membership.address):
                if membership.is_lab:  # nothing was sent, so there is nothing for the user to check or to wait for
                    writer.write(json.dumps(error_reply(HeadDownError("The head is out of reach."))).encode() + b"\n")
                return
            replies = to_head.actor.stream.remote("cluster", line)
            tasks = [asyncio.ensure_future(copy(replies)), asyncio.ensure_future(reader.read(1))]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not tasks[0].done():
                ray.cancel(replies)
            for task in tasks:
                task.cancel()


async def _answers(to_head: RayChannel, address: str) -> bool:
    """Ray takes long to notice that a head has died. Its port tells that from a head that is only slow."""
    answer = asyncio.ensure_future(to_head.invoke("uid", HEAD_TIMEOUT_S))
    await asyncio.wait([answer], timeout=USUAL_ANSWER_S)
    if not answer.done() and await asyncio.to_thread(addresses.reach, address, PORT_TIMEOUT_S) is None:
        answer.cancel()
    await asyncio.wait([answer])
    return not (answer.cancelled() or answer.exception())


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # Ray's own way out waits for a head that may be gone
