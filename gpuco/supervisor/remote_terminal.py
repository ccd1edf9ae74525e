"""Puts the relay before the command of a job whose terminal is on another node."""

from __future__ import annotations

import os
import sys

import gpuco
from gpuco.client.submission import TERMINAL_ADDRESSES, to_wire
from gpuco.supervisor.pipes import with_strict_pipes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Spec

RELAY = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(gpuco.__file__), "direct/bin/terminal_relay.py"))


def add_relay(spec: Spec) -> None:
    if "attempt" in spec and TERMINAL_ADDRESSES in spec["environment"]:
        sigterm = "--forward" if spec.get("container") else "--ignore"
        spec["argv"] = [*map(to_wire, RELAY), sigterm, *with_strict_pipes(spec["argv"])]
