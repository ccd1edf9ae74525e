"""Reads the errors that the driver reports for a card, as Xid numbers."""

from __future__ import annotations

from typing import Any

from gpuco.devices.calls import Calls
from gpuco.model.gpu import DeviceError

XID_EVENT = 0x8
MAX_XIDS_PER_READ = 32
# The Xids after which a card needs a reset. Most others, such as 13, 31 and 43, are a program's own faults.
FATAL_XIDS = {
    48: "a double-bit ECC error",
    62: "a halted micro-controller",
    64: "a failed row remapping",
    74: "an NVLink error",
    79: "fallen off the bus",
    95: "an uncontained ECC error",
    119: "a GSP timeout",
    120: "a GSP error",
    140: "an unrecovered ECC error",
}


class XidReader:
    def __init__(self, library: Any, handle: Any) -> None:
        call = Calls(library)
        self._library, self._events = library, call("nvmlEventSetCreate")
        if self._events is not None:
            call("nvmlDeviceRegisterEvents", handle, XID_EVENT, self._events)
        self._is_registered = not call.code

    def read(self) -> tuple[DeviceError, ...]:
        """Return the Xids since the last call. When there are none, NVML answers with a timeout."""
        call, xids = Calls(self._library), list[int]()
        while self._is_registered and len(xids) < MAX_XIDS_PER_READ:
            if (event := call("nvmlEventSetWait_v2", self._events, 0)) is None:
                break
            xids.append(int(event.eventData))
        return tuple(DeviceError(xid, FATAL_XIDS.get(xid)) for xid in dict.fromkeys(xids))
