"""Puts the coordinator together, and admits nodes to it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from gpuco.cluster.coordinator.handover import Handovers
from gpuco.cluster.coordinator.members import Channel, Member
from gpuco.cluster.coordinator.profiles import share_profiles
from gpuco.cluster.coordinator.service import ID_PREFIX, Coordinator
from gpuco.cluster.gangs.runs import GangRuns
from gpuco.cluster.handlers import code, links, stats, status, watch
from gpuco.cluster.handlers import requests as handlers
from gpuco.cluster.handlers.requests import Caller
from gpuco.cluster.placement.dispatch import Dispatcher
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from gpuco.model.job import Request
from gpuco.model.plain import to_plain
from gpuco.protocol import requests, versions
from gpuco.protocol.reasons import because
from gpuco.queue.handlers import changes, edit, retry
from gpuco.queue.handlers.router import Router, route
from gpuco.queue.handlers.routes import QUEUE_ROUTES
from gpuco.queue.old_snapshots import convert_old_snapshots
from gpuco.queue.real_ports import real_ports
from gpuco.queue.store import Store
from gpuco.queue.store.schema import open_database
from gpuco.server.listener import Listener
from gpuco.settings.catalog import Catalog

Reply = TypeVar("Reply")
CLUSTER_ROUTES = [
    *QUEUE_ROUTES,
    route(requests.PING, handlers.ping),
    route(requests.NODES, handlers.nodes),
    route(requests.GPUS, handlers.gpus),
    route(requests.SUBMIT, handlers.submit),
    route(requests.PIPELINE, handlers.pipeline),
    route(requests.SHOW, handlers.show),
    route(requests.WHY, handlers.why),
    route(requests.READ_LOG, handlers.read_log),
    route(requests.TELEMETRY, handlers.telemetry),
    route(requests.OFFER_PACKS, code.offer_packs),
    route(requests.WRITE_PACKS, code.write_packs),
    route(requests.PACK_SIZES, code.pack_sizes),
    route(requests.READ_PACKS, code.read_packs),
    route(requests.MEASURE_LINKS, links.measure),
    route(requests.STATS, stats.stats),
    route(requests.STATUS, status.status),
    route(requests.ON_NODE, handlers.on_node),
    route(requests.QUEUE, watch.queue),
    route(requests.OVERVIEW, watch.overview),
    route(requests.WATCH, watch.watch),
]


async def coordinate(home: Home, channel_to: Callable[[str], Channel], is_lab: bool = False) -> None:
    own = home.own_cluster()
    own.make_folders()
    store = Store(open_database(own.database), ID_PREFIX)
    coordinator = Coordinator(own, store, real_ports(own, store, has_users=False), lambda: Catalog(home).config())
    listener = Listener(own.socket, assemble(coordinator, channel_to), for_all_users=False, side=versions.HEAD)
    try:
        await listener.listen()
        coordinator.tasks.start(listener.keep_listening())
        await coordinator.ended
    finally:
        coordinator.close()
        await listener.close()
        await asyncio.sleep(0)
        store.database.close()


def assemble(coordinator: Coordinator, channel_to: Callable[[str], Channel]) -> Router:
    """Start the coordinator's tasks, and return the router of its requests."""
    with contextlib.suppress(sqlite3.OperationalError), coordinator.store.transaction:  # it starts on a full disk too
        coordinator.store.set_value("clock", coordinator.clock.anchor)
    convert_old_snapshots(coordinator)
    handovers, gang_runs = Handovers(coordinator), GangRuns(coordinator)
    admission = Admission(coordinator, handovers, channel_to)
    coordinator.tasks.start(Dispatcher(coordinator, handovers, gang_runs).run())
    coordinator.tasks.start(share_profiles(coordinator, user_name(os.getuid())))
    routes = [
        *CLUSTER_ROUTES,
        route(requests.HOLD, _after_taking_back(changes.hold, handovers, gang_runs)),
        route(requests.EDIT, _after_taking_back(edit.edit, handovers, gang_runs)),
        route(requests.JOBS_CODE, _after_taking_back(retry.jobs_code, handovers, gang_runs)),
        route(requests.HELLO, admission.hello),
        route(requests.FORGET_NODE, admission.forget),
    ]
    return Router(coordinator, routes)


def _after_taking_back(
    handler: Callable[..., Reply], handovers: Handovers, gang_runs: GangRuns
) -> Callable[..., Awaitable[Reply]]:
    """Wrap a handler, so that it first takes back the jobs that stand by on nodes. To their user, they still wait.

    An edit of a running job goes to its node first.
    """

    @functools.wraps(handler)
    async def change(caller: Caller, **arguments: Any) -> Reply:
        if arguments.get("is_retry"):  # that leaves waiting jobs alone
            return handler(caller, **arguments)
        coordinator, named = caller.queue, set(caller.job_ids(arguments.get("jobs", ())))
        if handler is edit.edit:
            await handlers.check_edit(caller, named, arguments)
        with coordinator.placement_paused():
            await handovers.await_reports(sorted(named))
            for job in coordinator.standing_by():
                if job.id in named or arguments.get("all_mine"):
                    await handovers.take_back(job.id)
            for run in gang_runs.gathering:
                if run.job_id in named or arguments.get("all_mine"):
                    run.give_up(because("gang_taken_back"))
            may_change_running = handler is edit.edit and arguments.get("renewals") is None
            for job_id, view in list(coordinator.on_nodes()) if may_change_running else ():
                if job_id in named and view["state"] in ("running", "paused"):
                    plain = {name: to_plain(value) for name, value in arguments.items()} | {"jobs": [str(view["id"])]}
                    plain["resources"] = to_plain(arguments.get("resources", Request()).for_node)
                    await coordinator.member(view["node"] or "").ask(requests.EDIT, **plain)
            return handler(caller, **arguments)

    return change


class Admission:
    def __init__(self, coordinator: Coordinator, handovers: Handovers, channel_to: Callable[[str], Channel]) -> None:
        self._coordinator, self._handovers, self._channel_to = coordinator, handovers, channel_to
        for member in coordinator.members.values():
            coordinator.tasks.start(handovers.follow(member))

    async def hello(self, caller: Caller, name: str, member_id: str, relay: str, user: str, gpuco_home: str) -> None:
        """Admit a node. Each sends this every second, so that a restarted head or relay is found again."""
        coordinator = self._coordinator
        if user != caller.user:
            raise InputError(f"That cluster is {caller.user}'s, and you are {user}. Start one of your own.")
        if name not in coordinator.members:
            for known in (member.name for member in coordinator.members.values() if member.member_id == member_id):
                raise InputError(
                    f"This node is {known} there. Keep that name, or `gpuco cluster forget {known}` first."
                )
            coordinator.members[name] = Member(name, member_id)
            coordinator.save_members()
            coordinator.tasks.start(self._handovers.follow(coordinator.members[name]))
        if (member := coordinator.members[name]).member_id != member_id:
            raise InputError(
                f"The cluster has another node named {name}. Give --name, or `gpuco cluster forget {name}`."
            )
        if member.channel is None or member.channel.actor_name != relay:
            member.channel, member.gpuco_home = self._channel_to(relay), gpuco_home

    def forget(self, caller: Caller, name: str) -> None:
        member = self._coordinator.member(name)
        if not member.problem:
            raise InputError(f"{name} still answers. Run `gpuco cluster stop` there first.")
        self._handovers.give_up_on(member)
        del self._coordinator.members[name]
        self._coordinator.save_members()
