"""Finds a network interface by its address."""

from __future__ import annotations

import psutil


def interface_with(address: str) -> str:
    """Return its name, or "" if this machine has no such address."""
    owners = (name for name, own in psutil.net_if_addrs().items() if address in {each.address for each in own})
    return next(owners, "").partition(":")[0]
