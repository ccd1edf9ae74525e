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
CARD = ("gpu", "uuid")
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
# By name, in the order in which they are printed: the labels, and the help.
FAMILIES: dict[str, tuple[tuple[str, ...], str]] = {
    "info": (("version", "backend", "policy"), "Always 1. Its labels describe the agent"),
    "disk_full": ((), "1 while a full disk keeps jobs from starting"),
    "jobs": (("state",), "Jobs that run or wait"),
    "user_jobs": (("state", "user"), "The same, by user"),
    "user_recent_gpu_seconds": (("user",), "GPU time as fair share counts it, in which older use fades"),
    "attempts_total": (("state",), "Attempts that have ended since the agent started"),
    "gpu_state": ((*CARD, "state"), "1 for the state that the card is in"),
    "gpu_cooling_alert": ((*CARD, "problem"), "1 while its cooling has this problem"),
    "gpu_hardware_alert": ((*CARD, "problem"), "1 while its link, memory or power has this problem"),
    "gpus_gone": ((), "Cards that were there at the agent's last start, and are not now"),
    "power_budget_watts": ((), "The budget of all cards together"),
    "problem": ((), "1 while the agent has a problem that `gpuco doctor` names"),
    "gpu_set_aside": (CARD, "1 while a fault keeps jobs off the card"),
    "gpu_outside_processes": ((*CARD, "user"), "Processes on it that are outside the queue"),
    "job_warning": (
        ("id", "user", "warning"),
        "1 while a running job is stalled, starved, or has a loss that is not finite",
    ),
    "user_longest_wait_seconds": (("user",), "The longest wait of the user's jobs that only the queue keeps waiting"),
    "user_gpus": (("user",), "Cards that the user is charged for"),
    "user_idle_gpus": (("user",), "Of those, the cards that jobs hold idle"),
    "user_outside_gpus": (("user",), "And those used outside the queue"),
    "budget_gpu_seconds": (("account", "name"), "A month's budget"),
    "budget_used_gpu_seconds": (("account", "name"), "This month's use of it"),
    **{f"gpu_{name}": (CARD, meaning) for name, _, meaning in READINGS.values()},
}

Series = Iterable[tuple[tuple[object, ...], float]]  # the values of the labels, and the number
Cards = Mapping[tuple[int | str, str], CardView]  # by the values of their labels
log = logging.getLogger(__name__)


def metrics_text(core: Core, store: Store, attempts_ended: Mapping[str, int], problem: str | None) -> str:
    node, counts = core.node, list(store.jobs.open_counts())
    budget_w = node.config.power.budget_w
    series: dict[str, Series] = {
        "info": [((gpuco.__version__, node.config.backend, node.policy.name), 1)],
        "disk_full": [((), bool(node.conditions.disk_problem))],
        "jobs": [((state,), sum(count for its, _, count in counts if its == state)) for state in OPEN_STATES],
        "user_jobs": [((state, user), count) for state, user, count in counts],
        "attempts_total": [((state,), count) for state, count in attempts_ended.items()],
        "gpus_gone": [((), len(node.gone_cards))],
        "power_budget_watts": [((), budget_w)] if budget_w else [],
        "problem": [((), bool(problem))],
        "job_warning": _troubles(node),
        **_of_cards(node, {(card["index"], card["uuid"]): card for card in card_views(core)}),
        **_of_users(node, store),
    }
    return "".join(f"{line}\n" for name in FAMILIES for line in _lines(name, series[name]))


def type_of(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def _of_cards(node: Node, cards: Cards) -> dict[str, Series]:
    series: dict[str, Series] = {
        "gpu_state": [((*labels, s), card["state"] == s) for labels, card in cards.items() for s in CARD_STATES],
        "gpu_cooling_alert": _alerts(cards, COOLING_ALERTS),
        "gpu_hardware_alert": _alerts(cards, HARDWARE_ALERTS),
        "gpu_set_aside": [(labels, card["uuid"] in node.faults) for labels, card in cards.items()],
        "gpu_outside_processes": [
            ((*labels, user), count)
            for labels, card in cards.items()
            for user, count in Counter(each["user"] or "" for each in card["outside"]).items()
        ],
    }
    for key, (name, factor, _) in READINGS.items():
        values = ((labels, card.get(key)) for labels, card in cards.items())
        series[f"gpu_{name}"] = [(labels, each * factor) for labels, each in values if isinstance(each, (int, float))]
    return series


def _alerts(cards: Cards, codes: tuple[str, ...]) -> Series:
    return [
        ((*labels, code), any(alert["code"] == code for alert in card["alerts"]))
        for labels, card in cards.items()
        for code in codes
    ]


def _troubles(node: Node) -> Series:
    return [
        ((job_id, attempt.job.kind.user, code), 1)
        for job_id, attempt in node.running.items()
        for code in attempt.troubles
    ]


def _of_users(node: Node, store: Store) -> dict[str, Series]:
    def by_user(spans: Iterable[Span]) -> Series:
        cards: dict[str, float] = {}
        for span in spans:
            cards[span.user] = cards.get(span.user, 0.0) + span.share
        return [((user,), count) for user, count in cards.items()]

    spans = list(node.accounts.open_spans)
    budgets = [((each["account"], each["name"]), each) for each in budget_views(node)]
    return {
        "user_recent_gpu_seconds": [((user,), used_s) for user, used_s in node.shares.used_s.items()],
        "user_longest_wait_seconds": [((user,), max(0.0, node.now - at)) for user, at in store.jobs.oldest_ready_at()],
        "user_gpus": by_user(spans),
        "user_idle_gpus": by_user(each for each in spans if each.is_idle),
        "user_outside_gpus": by_user(each for each in spans if each.job_id is None),
        "budget_gpu_seconds": [(labels, each["monthly_gpu_hours"] * HOUR_S) for labels, each in budgets],
        "budget_used_gpu_seconds": [(labels, each["used_gpu_hours"] * HOUR_S) for labels, each in budgets],
    }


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


def _lines(name: str, series: Series) -> Iterator[str]:
    keys, meaning = FAMILIES[name]
    yield f"# HELP gpuco_{name} {meaning}"
    yield f"# TYPE gpuco_{name} {type_of(name)}"
    for labels, value in series:
        pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in zip(keys, labels, strict=True))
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
