"""The state that `top` draws, put together from frames. A frame holds only the parts that have changed."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from gpuco.display.story import OBVIOUS_CODES
from gpuco.protocol.replies.cards import CardView, Columns
from gpuco.protocol.replies.jobs import Decision
from gpuco.protocol.replies.live import Frame, Host, Lanes, Overview
from gpuco.protocol.replies.node import AgentView

Charted = Literal["temperature_c", "sm_clock_mhz", "power_w", "utilization_pct", "used_mib"]
CHARTED: tuple[Charted, ...] = ("temperature_c", "sm_clock_mhz", "power_w", "utilization_pct", "used_mib")
HISTORY_LENGTH = 240
DECISIONS_KEPT = 300


@dataclass
class Board:
    interval_s: float = 1.0
    now: float = 0.0
    agent: AgentView | None = None  # None until an agent has answered
    notice: str = "connecting"
    stale_since: float | None = None  # the real time of the agent's last frame
    cards_are_live: bool = False
    is_replay: bool = False
    cards: list[CardView] = field(default_factory=list)
    history: dict[str, Columns] = field(default_factory=dict)  # by UUID
    queue: Overview | None = None
    lanes: Lanes | None = None
    host: Host | None = None
    decisions: deque[Decision] = field(default_factory=lambda: deque(maxlen=DECISIONS_KEPT))
    _charted_at: float = 0.0

    @property
    def is_connected(self) -> bool:
        return self.agent is not None and self.stale_since is None

    def apply_frame(self, frame: Frame) -> None:
        self.notice, self.stale_since = frame.get("notice", ""), frame.get("stale_since")
        self.agent, self.cards_are_live = frame.get("agent", self.agent), "cards" in frame
        self.now = frame["agent"]["now"] if "agent" in frame else frame.get("now", self.now)
        self.host = frame.get("host")
        self.queue, self.lanes = frame.get("queue", self.queue), frame.get("lanes", self.lanes)
        if "history" in frame:  # the first frame of a connection, which also brings the latest decisions again
            self.history, self._charted_at = frame["history"], self.now
            self.decisions.clear()
        self.decisions.extend(each for each in frame.get("decisions", ()) if each["code"] not in OBVIOUS_CODES)
        if "cards" in frame:
            self.cards = frame["cards"]
            self._chart(self.interval_s * (frame["agent"]["speed"] if "agent" in frame else 1))

    def _chart(self, step_s: float) -> None:
        """Add the readings to the charts, once per step. Frames also come between steps, when something happens."""
        if self.is_replay or 0 <= self.now - self._charted_at < 0.8 * step_s:
            return
        self._charted_at = self.now
        for card in self.cards:
            for name in CHARTED:
                values = self.history.setdefault(card["uuid"], {}).setdefault(name, [])
                values.append(card[name])
                del values[:-HISTORY_LENGTH]
