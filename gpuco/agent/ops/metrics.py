"""Writes the node's state in Prometheus's text format. Its library would add a sixth to an idle agent's memory."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import gpuco
from gpuco.agent.views.cards import card_views
from gpuco.common.text import printable
from gpuco.common.units import HOUR_S
from gpuco.model.job import OPEN_STATES
from gpuco.protocol.reasons import COOLING_ALERTS, HARDWARE_ALERTS
from gpuco.protocol.replies.cards import CardView
from gpuco.queue.clock import Clock
from gpuco.queue.store import Store
from gpuco.queue.views.budgets import budget_views
from gpuco.schedule.core import Core
from gpuco.schedule.state.accounts import Span
from gpuco.schedule.state.node import Node

CARD_STATES = ("idle", "busy", "cooling", "drained", "lost")
# By the key of a card's view: the name, the factor to its base unit, and the help.
READINGS = {
    "temperature_c": ("temperature_celsius", 1, "Temperature"),
    "throttle_c": ("throttle_temperature_celsius", 1, "Where its clock starts to fall"),
    "power_w": ("power_watts", 1, "Power draw"),
    "power_limit_w": ("power_limit_watts", 1, "Power limit"),
    "lowered_limit_w": ("lowered_power_limit_watts", 1, "The limit that gpuco has set, if any"),
    "sm_clock_mhz": ("clock_hertz", 1e6, "SM clock"),
    "utilization_pct": ("utilization_ratio", 0.01, "Share of time with a kernel running"),
    "used_mib": ("memory_used_bytes", 2**20, "Memory in use"),
    "free_mib": ("memory_free_bytes", 2**20, "Free memory"),
    "throttled": ("throttled", 1, "1 while heat slows it"),
}

Series = Iterable[tuple[Mapping[str, object], float]]
log = logging.getLogger(__name__)


def metrics_text(core: Core, store: Store, attempts_ended: Mapping[str, int], problem: str | None) -> str:
    node, cards = core.node, card_views(core)
    budget_w = node.config.power.budget_w
    labelled = [({"gpu": card["index"], "uuid": card["uuid"]}, card) for card in cards]
    counts = [({"state": state, "user": user}, count) for state, user, count in store.jobs.open_counts()]
    about = {"version": gpuco.__version__, "backend": node.config.backend, "policy": node.policy.name}
    families: list[tuple[str, str, Series]] = [
        ("info", "The agent", [(about, 1)]),
        ("disk_full", "1 while a full disk keeps jobs from starting", [({}, bool(node.conditions.disk_problem))]),
        (
            "jobs",
            "Jobs that run or wait",
            [({"state": s}, sum(n for c, n in counts if c["state"] == s)) for s in OPEN_STATES],
        ),
        ("user_jobs", "The same, by user", counts),
        ("user_recent_gpu_seconds", "GPU time, fading", [({"user": u}, s) for u, s in node.shares.used_s.items()]),
        ("attempts_total", "Since the agent started", [({"state": s}, n) for s, n in attempts_ended.items()]),
        (
            "gpu_state",
            "1 for the state that it is in",
            [(labels | {"state": s}, card["state"] == s) for labels, card in labelled for s in CARD_STATES],
        ),
        ("gpu_cooling_alert", "1 while its cooling has this problem", _alerts(labelled, COOLING_ALERTS)),
        (
            "gpu_hardware_alert",
            "1 while its link, memory or power has this problem",
            _alerts(labelled, HARDWARE_ALERTS),
        ),
        ("gpus_gone", "Cards that were there at the agent's last start, and are not now", [({}, len(node.gone_cards))]),
        ("power_budget_watts", "The budget of all cards together", [({}, budget_w)] if budget_w else []),
        ("problem", "1 while the agent has a problem that `gpuco doctor` names", [({}, bool(problem))]),
        (
            "gpu_set_aside",
            "1 while a fault keeps jobs off it",
            [(labels, c["uuid"] in node.faults) for labels, c in labelled],
        ),
        (
            "gpu_outside_processes",
            "Processes on it that are outside the queue",
            [
                (labels | {"user": user}, count)
                for labels, card in labelled
                for user, count in Counter(each["user"] or "" for each in card["outside"]).items()
            ],
        ),
        ("job_warning", "1 while a running job is stalled, starved, or has a loss that is not finite", _troubles(node)),
        *_of_users(node, store),
    ]
    for key, (name, factor, meaning) in READINGS.items():
        values = ((labels, card.get(key)) for labels, card in labelled)
        known = [(labels, value * factor) for labels, value in values if isinstance(value, (int, float))]
        families.append((f"gpu_{name}", meaning, known))
    return "".join(f"{line}\n" for family in families for line in _lines(*family))


def _alerts(labelled: Iterable[tuple[Mapping[str, object], CardView]], codes: tuple[str, ...]) -> Series:
    return [
        ({**labels, "problem": code}, any(alert["code"] == code for alert in card["alerts"]))
        for labels, card in labelled
        for code in codes
    ]


def _troubles(node: Node) -> Series:
    return [
        ({"id": job_id, "user": attempt.job.kind.user, "warning": code}, 1)
        for job_id, attempt in node.running.items()
        for code in attempt.troubles
    ]


def _of_users(node: Node, store: Store) -> Iterator[tuple[str, str, Series]]:
    def by_user(spans: Iterable[Span]) -> Series:
        cards: dict[str, float] = {}
        for span in spans:
            cards[span.user] = cards.get(span.user, 0.0) + span.share
        return [({"user": user}, count) for user, count in cards.items()]

    waits = [({"user": user}, max(0.0, node.now - at)) for user, at in store.jobs.oldest_ready_at()]
    yield "user_longest_wait_seconds", "Of the user's jobs that only the queue keeps waiting", waits
    spans = list(node.accounts.open_spans)
    yield "user_gpus", "Cards that the user is charged for", by_user(spans)
    yield "user_idle_gpus", "Of those, the cards that jobs hold idle", by_user(each for each in spans if each.is_idle)
    yield "user_outside_gpus", "And those used outside the queue", by_user(s for s in spans if s.job_id is None)
    budgets = [({"account": each["account"], "name": each["name"]}, each) for each in budget_views(node)]
    yield "budget_gpu_seconds", "A month's budget", [(labels, b["monthly_gpu_hours"] * HOUR_S) for labels, b in budgets]
    yield (
        "budget_used_gpu_seconds",
        "This month's use of it",
        [(labels, b["used_gpu_hours"] * HOUR_S) for labels, b in budgets],
    )


async def keep_metrics_file(clock: Clock, node: Node, text: Callable[[], str]) -> None:
    problem = None
    while True:
        settings = node.config.metrics
        try:
            if settings.file:
                _replace(settings.file, text())
            problem = None
        except (OSError, ValueError) as error:
            if problem != (problem := str(error)):
                log.warning("metrics.file cannot be written: %s", problem)
        await asyncio.sleep(max(0.1, clock.real_s(settings.interval_s)))


def _lines(name: str, meaning: str, series: Series) -> Iterator[str]:
    yield f"# HELP gpuco_{name} {meaning}"
    yield f"# TYPE gpuco_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in series:
        pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
        yield f"gpuco_{name}{f'{{{pairs}}}' if pairs else ''} {value:.15g}"


def _escaped(text: object) -> str:
    return printable(str(text)).replace("\\", "\\\\").replace('"', '\\"')


def _replace(path: str, text: str) -> None:
    """Replace the file atomically. The folder may be another user's, so no link is followed."""
    draft = f"{path}.new"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft)
    with open(draft, "x", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(text)
    os.replace(draft, path)
