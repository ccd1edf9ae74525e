"""Makes frames from a recording, with what a policy would have decided."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuco.common.units import offset_text
from gpuco.model.gpu import GpuInfo
from gpuco.model.policy import Policy
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.jobs import Decision
from gpuco.protocol.replies.live import Frame
from gpuco.recordings.analysis import CardAnalysis
from gpuco.recordings.replay import ReplayEvent, replay
from gpuco.tui.board import CHARTED, DECISIONS_KEPT, HISTORY_LENGTH
from gpuco.tui.sources.monitor import unmanaged_card

MIN_SPEED, MAX_SPEED = 0.25, 4096.0
FRAME_S = 0.25


class ReplaySource:
    def __init__(self, cards: Sequence[CardAnalysis], policy: Policy, speed: float) -> None:
        self.speed, self.paused, self.at_s = speed, False, 0.0
        self.length_s = max(card.trace.end_s for card in cards)
        self._cards = cards
        self._events = sorted((e for card in cards for e in replay(card, policy)), key=lambda event: event.at_s)
        self._changed, self._stopped = threading.Event(), False
        self._lock = threading.Lock()

    def control_playback(self, pause: bool = False, speed_factor: float = 1.0, seek_share: float = 0.0) -> None:
        with self._lock:
            self.paused ^= pause
            self.speed = min(MAX_SPEED, max(MIN_SPEED, self.speed * speed_factor))
            self.at_s = min(self.length_s, max(0.0, self.at_s + seek_share * self.length_s))
        self._changed.set()

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()

    def run(self, deliver: Callable[[Frame], object]) -> None:
        while not self._stopped:
            self._changed.clear()
            deliver(self.frame())
            is_playing, began_at = not self.paused and self.at_s < self.length_s, time.monotonic()
            if not self._changed.wait(FRAME_S if is_playing else None):
                with self._lock:
                    self.at_s = min(self.length_s, self.at_s + (time.monotonic() - began_at) * self.speed)

    def frame(self) -> Frame:
        at_s = self.at_s
        state = "ended" if at_s >= self.length_s else "paused" if self.paused else f"×{self.speed:g}"
        times_s = at_s - np.arange(HISTORY_LENGTH)[::-1] * max(1.0, self.speed * FRAME_S)
        position = f"{offset_text(at_s)} of {offset_text(self.length_s)}"
        return {
            "now": at_s,
            "notice": f"replay {position}, {state}: {self._cards[0].recording.name}",
            "cards": [_card_at(card, at_s) for card in self._cards],
            "history": {str(card.trace.index): _history(card, times_s[times_s >= 0]) for card in self._cards},
            "decisions": list(map(_as_decision, [e for e in self._events if e.at_s <= at_s][-DECISIONS_KEPT:])),
        }


def _as_decision(event: ReplayEvent) -> Decision:
    at, code, text = event.at_s, event.code, event.text
    return {
        "id": 0,
        "at": at,
        "topic": "note",
        "job": None,
        "gpu": event.gpu,
        "state": None,
        "code": code,
        "text": text,
    }


def _rows_at(card: CardAnalysis, times_s: Any) -> Any:
    return np.maximum(0, card.trace.at_s.searchsorted(times_s, "right") - 1)


def _card_at(card: CardAnalysis, at_s: float) -> CardView:
    trace, row = card.trace, int(_rows_at(card, at_s))
    capacity_mib = round(trace.typical("total_mib") or 0) or None
    info = GpuInfo(str(trace.index), trace.index, trace.name or "unnamed card", capacity_mib=capacity_mib)
    known_c = None if card.throttling.throttle_c_is_assumed else card.throttling.throttle_c
    sample = replace(trace.sample(row, info.uuid, at_s), throttle_c=known_c, power_limit_w=card.power_limit_w)
    heat = float(card.throttling.heat[row])
    return unmanaged_card(info, sample, None if math.isnan(heat) else heat >= 0.5)


def _history(card: CardAnalysis, times_s: Any) -> dict[str, list[float | None]]:
    rows = _rows_at(card, times_s)
    return {name: [None if math.isnan(v) else v for v in card.trace[name][rows].tolist()] for name in CHARTED}
