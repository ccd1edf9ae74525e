"""What systemd expects of a service: sd_notify(3), the watchdog, and logs for the journal."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class Manager:
    """Without one, every call does nothing."""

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
        """From the agent's loop, so that it stops if that hangs."""
        if self._watchdog_s:
            self.tell("WATCHDOG=1")
            asyncio.get_running_loop().call_later(self._watchdog_s / 3, self.feed_watchdog)


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 3)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    """The journal adds the time itself, and reads a priority from the start of each line."""
    handler, stream = logging.StreamHandler(), os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournalFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.raiseExceptions = False  # as on a full disk
    logging.basicConfig(level=logging.INFO, handlers=[handler])
