"""Leaves NCCL the interface that one of its own files names, which a variable would override."""

from __future__ import annotations

import contextlib
import re

from gpuco.client.submission import from_wire

INTERFACE = "NCCL_SOCKET_IFNAME"
SYSTEM_FILE = "/etc/nccl.conf"


def without_overriding(part_variables: dict[str, str], environment: dict[str, str]) -> dict[str, str]:
    """Return the variables of a job's part, but for the interface if NCCL's config has chosen one."""
    own_file = environment.get("NCCL_CONF_FILE") or f"{environment.get('HOME', '')}/.nccl.conf"
    if INTERFACE in part_variables and any(map(_names_an_interface, (own_file, SYSTEM_FILE))):
        return {name: value for name, value in part_variables.items() if name != INTERFACE}
    return part_variables


def _names_an_interface(path: str) -> bool:
    with contextlib.suppress(OSError), open(from_wire(path), errors="replace") as file:
        return bool(re.search(rf"(?m)^{INTERFACE}=", file.read(1 << 20)))
    return False
