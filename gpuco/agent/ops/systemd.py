"""Tells systemd of the agent's state, as sd_notify(3) does, and feeds its watchdog."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket


class Manager:
    """The service manager. If there is none, every call does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        period_us, pid = os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", str(os.getpid()))
        self._watchdog_s = int(period_us) / 1e6 if period_us.isdecimal() and pid == str(os.getpid()) else 0.0

    @property
    def is_present(self) -> bool:
        return bool(self._address)

    def tell(self, *assignments: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
                link.sendto("\n".join(assignments).encode(errors="replace"), socket.MSG_DONTWAIT, address)

    def feed_watchdog(self) -> None:
        """Keep feeding the watchdog from the event loop, so that a loop that hangs is noticed."""
        if self._watchdog_s:
            self.tell("WATCHDOG=1")
            asyncio.get_running_loop().call_later(self._watchdog_s / 3, self.feed_watchdog)
