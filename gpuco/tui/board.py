"""What is known of the node, put together from frames. A frame holds only the parts that have news."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from gpuco.display.story import OBVIOUS_CODES

Frame = dict[str, Any]

CHARTED = ("temperature_c", "sm_clock_mhz", "power_w", "utilization_pct", "used_mib")
HISTORY_LENGTH = 240
DECISIONS_KEPT = 300


@dataclass
class Board:
    interval_s: float = 1.0
    now: float = 0.0
    agent: dict[str, Any] | None = None  # None: there has been none
    notice: str = "connecting"
    stale_since: float | None = None  # real time; what the agent told is that old
    cards_are_live: bool = False
    is_replay: bool = False
    cards: list[dict[str, Any]] = field(default_factory=list)
    history: dict[str, dict[str, list[float | None]]] = field(default_factory=dict)  # by UUID
    queue: dict[str, Any] | None = None
    lanes: dict[str, Any] | None = None
    decisions: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=DECISIONS_KEPT))
    _charted_at: float = 0.0

    @property
    def is_connected(self) -> bool:
        return self.agent is not None and self.stale_since is None

    def take(self, frame: Frame) -> None:
        self.notice, self.stale_since = frame.get("notice", ""), frame.get("stale_since")
        self.agent, self.cards_are_live = frame.get("agent", self.agent), "cards" in frame
        self.now = frame["agent"]["now"] if "agent" in frame else frame.get("now", self.now)
        self.queue, self.lanes = frame.get("queue", self.queue), frame.get("lanes", self.lanes)
        if "history" in frame:  # the first frame of a connection, which also tells the latest decisions again
            self.history, self._charted_at = frame["history"], self.now
            self.decisions.clear()
        self.decisions.extend(each for each in frame.get("decisions", ()) if each["code"] not in OBVIOUS_CODES)
        if "cards" in frame:
            self.cards = frame["cards"]
            self._chart(self.interval_s * frame.get("agent", {}).get("speed", 1))

    def _chart(self, step_s: float) -> None:
        """Frames also come between steps, when something happens."""
        if self.is_replay or 0 <= self.now - self._charted_at < 0.8 * step_s:
            return
        self._charted_at = self.now
        for card in self.cards:
            for name in CHARTED:
                values = self.history.setdefault(card["uuid"], {}).setdefault(name, [])
                values.append(card[name])
                del values[:-HISTORY_LENGTH]
