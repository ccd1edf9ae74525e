"""Reads the errors that the driver reports for a card, as Xid numbers."""

from __future__ import annotations

from typing import Any

from gpuco.devices.calls import Calls

XID_EVENT = 0x8
MAX_XIDS_PER_READ = 32


class XidReader:
    def __init__(self, library: Any, handle: Any) -> None:
        call = Calls(library)
        self._library, self._events = library, call("nvmlEventSetCreate")
        if self._events is not None:
            call("nvmlDeviceRegisterEvents", handle, XID_EVENT, self._events)
        self._is_registered = not call.code

    def read(self) -> tuple[int, ...]:
        """Return the Xids since the last call. When there are none, NVML answers with a timeout."""
        call, xids = Calls(self._library), list[int]()
        while self._is_registered and len(xids) < MAX_XIDS_PER_READ:
            if (event := call("nvmlEventSetWait_v2", self._events, 0)) is None:
                break
            xids.append(int(event.eventData))
        return tuple(xids)
