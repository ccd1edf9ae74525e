"""Gets frames from the agent or, while there is none, from the cards themselves.

Without an agent, `top` reads the cards itself, and changes nothing. The agent's last data stays on the screen, dimmed
and marked `STALE`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpuco.client.connection import Exchange
from gpuco.client.lab_nodes import HEAD_IS_DOWN
from gpuco.common.errors import GpucoError, HeadDownError, NoAgentError, NoAnswerError, VersionMismatchError
from gpuco.common.paths import Home
from gpuco.protocol import requests
from gpuco.protocol.replies.live import Frame

if TYPE_CHECKING:
    from gpuco.tui.sources.monitor import Monitor

TIMEOUT_S = 4.0  # added to the refresh interval
RETRY_S = 0.5


class LiveSource:
    def __init__(self, home: Home, interval_s: float) -> None:
        self.home, self.interval_s = home, interval_s
        self.view: dict[str, Any] = {}
        self.delivered_view = self.view  # while `deliver` is being called: what its frame was asked for
        self._exchange: Exchange | None = None
        self._monitor: Monitor | None = None
        self._last_frame_at: float | None = None
        self._stopped = threading.Event()

    def set_view(self, **view: Any) -> None:
        """Change the filter or the unfolded groups. The agent applies them, so that frames stay small."""
        self.view = self.view | view
        if exchange := self._exchange:
            exchange.interrupt()

    def stop(self) -> None:
        self._stopped.set()
        self.set_view()

    def run(self, deliver: Callable[[Frame], object]) -> None:
        while not self._stopped.is_set():
            view = self.delivered_view = self.view
            try:
                self._watch(view, deliver)
            except GpucoError as error:
                if view is self.view:
                    deliver(self._without_agent(error))
                    self._stopped.wait(self.interval_s if self._last_frame_at is None else RETRY_S)

    def _watch(self, view: dict[str, Any], deliver: Callable[[Frame], object]) -> None:
        arguments = view | {"interval_s": self.interval_s}
        with Exchange(self.home, requests.WATCH, self.interval_s + TIMEOUT_S, arguments) as self._exchange:
            for frame in self._exchange if view is self.view else ():
                self._last_frame_at = time.time()
                deliver(frame)

    def _without_agent(self, error: GpucoError) -> Frame:
        from gpuco.tui.sources.monitor import Monitor

        if isinstance(error, VersionMismatchError):
            return {"notice": str(error), "stale_since": self._last_frame_at}
        problem = "no agent" if isinstance(error, NoAgentError) else str(error)
        problem = "the agent does not answer" if isinstance(error, NoAnswerError) else problem
        if isinstance(error, HeadDownError):
            notice = f"{HEAD_IS_DOWN}; `gpuco queue` shows this node's jobs"
            return {"notice": notice, "stale_since": self._last_frame_at}
        if self.home.is_cluster:
            return {
                "notice": "the cluster does not answer; see `gpuco cluster status`",
                "stale_since": self._last_frame_at,
            }
        if self._last_frame_at is not None and time.time() - self._last_frame_at < TIMEOUT_S:  # most likely a restart
            return {"notice": problem, "stale_since": self._last_frame_at}
        self._monitor = self._monitor or Monitor(self.home)
        cards = self._monitor.frame()
        return cards | {"notice": f"{problem}; {cards['notice']}", "stale_since": self._last_frame_at}
