"""Chooses a card that nobody is using, and that the user's own agent would give to a job.

- It takes the first card in `CUDA_VISIBLE_DEVICES` on which no process computes. It leaves a card that your own agent
  has given out, drained, reserved or excluded.
- It does not start while jobs run under a power budget, since it would take watts from them.
"""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, NoAgentError
from gpuco.common.paths import Home
from gpuco.devices.backends import open_reader
from gpuco.devices.environment import visible_cards
from gpuco.devices.gpm import MIN_GAP_S
from gpuco.model.config import Config
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.protocol import requests
from gpuco.protocol.replies.cards import CardView
from gpuco.settings.catalog import Catalog

SAMPLES_TIMED = 20
SETTLE_S, POLL_S = 45.0, 0.5  # a new agent takes 30 s to accept a desktop's use that has no pid
PASSING_REASONS = ("no_reading", "outside_hidden")


@dataclass(frozen=True)
class ChosenCard:
    info: GpuInfo
    idle: GpuSample  # before any job of the test
    sample_ms: float  # the median time that a sample of it takes


def cards_of_running_agent(own: Home, config: Config) -> list[CardView]:
    """Return the cards as the user's own agent sees them. Refuse where the test would slow that agent's jobs."""
    try:
        cards = call(own, requests.GPUS) if call(own, requests.PING)["backend"] == config.backend else []
    except NoAgentError:
        return []
    if config.power.budget_w and any(card["jobs"] for card in cards):
        raise GpucoError(
            "Jobs run under power.budget_w, and the test would take watts from them. Try again when they have ended."
        )
    return cards


def choose_card(home: Home, config: Config, of_running_agent: Sequence[CardView]) -> ChosenCard:
    """Return the first card that is free. The private agent of `home` must be running."""
    catalog = Catalog(home)
    reader = open_reader(catalog.config(), catalog, time.monotonic)
    visible = visible_cards(os.environ, reader.gpus)
    if visible == [] and config.backend == "mock":  # it names real cards
        visible = None
    reader.read(0.0)
    time.sleep(MIN_GAP_S)  # counters are the difference of two samples
    samples = {info.uuid: (info, sample) for info, sample in reader.read(0.0)}
    objections = {uuid: _objection(info, sample, config, visible) for uuid, (info, sample) in samples.items()}
    objections |= {card["uuid"]: card["reason"] for card in of_running_agent if card["reason_code"] != "free"}
    info, sample = samples[_first_free(home, objections)]
    times_ms = []
    for _ in range(SAMPLES_TIMED):
        began_at = time.perf_counter()
        reader.adapter.read(info.uuid, 0.0)
        times_ms.append(1000 * (time.perf_counter() - began_at))
    return ChosenCard(info, sample, statistics.median(times_ms))


def _objection(info: GpuInfo, sample: GpuSample, config: Config, visible: list[GpuInfo] | None) -> str | None:
    if info.index in config.gpus.exclude:
        return "left out by gpus.exclude"
    if visible is not None and info not in visible:
        return "not in CUDA_VISIBLE_DEVICES"
    # An agent would start a job beside a small or idle process, but that may wake during the test.
    return next((f"in use by process {each.pid}" for each in sample.processes or () if not each.graphics), None)


def _first_free(home: Home, objections: dict[str, str | None]) -> str:
    gives_up_at = time.monotonic() + SETTLE_S
    while True:
        cards = [card for card in call(home, requests.GPUS) if card["uuid"] in objections]
        allowed = [card for card in cards if not objections[card["uuid"]]]
        for card in (card for card in allowed if card["state"] == "idle"):
            return card["uuid"]
        if time.monotonic() > gives_up_at or not any(card["reason_code"] in PASSING_REASONS for card in allowed):
            reasons = "; ".join(f"GPU {card['index']}: {objections[card['uuid']] or card['reason']}" for card in cards)
            raise GpucoError(f"No card is free for the test ({reasons}). Try again when one is.")
        time.sleep(POLL_S)
