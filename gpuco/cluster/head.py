"""Puts the coordinator together."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable

from gpuco.cluster.coordinator.handover import Handovers
from gpuco.cluster.coordinator.members import Channel
from gpuco.cluster.coordinator.profiles import share_profiles
from gpuco.cluster.coordinator.service import ID_PREFIX, Coordinator
from gpuco.cluster.gangs.runs import GangRuns
from gpuco.cluster.handlers import code, links, plan, stats, status, watch
from gpuco.cluster.handlers import requests as handlers
from gpuco.cluster.handlers.admission import Admission
from gpuco.cluster.handlers.changes import after_taking_back
from gpuco.cluster.handlers.lab import LabRouter
from gpuco.cluster.handlers.lab_stats import LabStats
from gpuco.cluster.placement.dispatch import Dispatcher
from gpuco.common.paths import Home
from gpuco.protocol import requests, versions
from gpuco.queue.handlers import changes, edit, retry
from gpuco.queue.handlers.router import Router, route
from gpuco.queue.handlers.routes import QUEUE_ROUTES
from gpuco.queue.old_snapshots import convert_old_snapshots
from gpuco.queue.private_files import make_private
from gpuco.queue.real_ports import real_ports
from gpuco.queue.store import Store
from gpuco.queue.store.schema import open_database
from gpuco.server.connections import Connections
from gpuco.server.listener import Listener
from gpuco.settings.catalog import Catalog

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
    route(requests.PLAN, plan.plan),
    route(requests.STATUS, status.status),
    route(requests.ON_NODE, handlers.on_node),
    route(requests.QUEUE, watch.queue),
    route(requests.OVERVIEW, watch.overview),
    route(requests.WATCH, watch.watch),
]


async def coordinate(home: Home, channel_to: Callable[[str], Channel], is_lab: bool = False) -> None:
    own = home.own_cluster()
    own.make_folders()
    make_private(own, has_users=False)
    store = Store(open_database(own.database), ID_PREFIX)
    ports = real_ports(own, store, has_users=False)
    coordinator = Coordinator(own, store, ports, None if is_lab else lambda: Catalog(home).config())
    listener = Listener(own.socket, assemble(coordinator, channel_to), False, versions.HEAD, Connections(is_lab))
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
    coordinator.catch_up_after_restore()
    convert_old_snapshots(coordinator)
    handovers, gang_runs = Handovers(coordinator), GangRuns(coordinator)
    admission = Admission(coordinator, handovers, channel_to)
    coordinator.tasks.start(Dispatcher(coordinator, handovers, gang_runs).run())
    coordinator.tasks.start(share_profiles(coordinator))
    routes = [
        *CLUSTER_ROUTES,
        route(requests.HOLD, after_taking_back(changes.hold, handovers, gang_runs)),
        route(requests.EDIT, after_taking_back(edit.edit, handovers, gang_runs)),
        route(requests.JOBS_CODE, after_taking_back(retry.jobs_code, handovers, gang_runs)),
        route(requests.STATS, LabStats(admission.accounts_sync).stats if coordinator.is_lab else stats.stats),
        route(requests.HELLO, admission.hello),
        route(requests.FORGET_NODE, admission.forget),
    ]
    return LabRouter(coordinator, routes) if coordinator.is_lab else Router(coordinator, routes)
