"""Every request that a node's agent answers, with its handler."""

from __future__ import annotations

from gpuco.agent.handlers import (
    history,
    jobs,
    live,
    member,
    node,
    parts,
    profiles,
    reservations,
    stats,
    status,
    terminal,
)
from gpuco.protocol import requests
from gpuco.queue.handlers import profiles as queue_profiles
from gpuco.queue.handlers.router import route
from gpuco.queue.handlers.routes import QUEUE_ROUTES

NODE_ROUTES = [
    *QUEUE_ROUTES,
    route(requests.PING, node.ping),
    route(requests.SHUTDOWN, node.shutdown),
    route(requests.RELOAD, node.reload),
    route(requests.REPLACE_LAUNCHER, node.replace_launcher),
    route(requests.LOGOUT, node.logout),
    route(requests.METRICS, node.metrics),
    route(requests.GPUS, node.gpus),
    route(requests.DRAIN, node.drain),
    route(requests.RESERVE, reservations.reserve),
    route(requests.RESERVATIONS, reservations.reservations),
    route(requests.POLICY, node.policy),
    route(requests.SHOW, jobs.show),
    route(requests.WHY, jobs.why),
    route(requests.MAKE_WAY, jobs.make_way),
    route(requests.PLAN, jobs.plan),
    route(requests.READ_LOG, jobs.read_log),
    route(requests.ATTEND, terminal.attend),
    route(requests.SAMPLES, history.samples),
    route(requests.TELEMETRY, history.telemetry),
    route(requests.PAST_WORK, history.past_work),
    route(requests.STATS, stats.stats),
    route(requests.STATUS, status.status),
    route(requests.ERRORS, status.errors),
    route(requests.WATCH, live.watch),
    route(requests.SNAPSHOT, live.snapshot),
    route(requests.BIDS, member.bids),
    route(requests.REPORT, member.report),
    route(requests.JOB_OF_ORIGIN, member.job_of_origin),
    route(requests.WITHDRAW, member.withdraw),
    route(requests.DIRECT_PART, parts.direct_part),
    route(requests.NODE_PROFILE, profiles.node_profile),
    route(requests.REMEMBER_COUNTERS, profiles.remember_counters),
    route(requests.EXPORT_PROFILES, queue_profiles.export),
    route(requests.IMPORT_PROFILES, queue_profiles.merge),
    route(requests.FORGET_PROFILES, queue_profiles.forget),
]
