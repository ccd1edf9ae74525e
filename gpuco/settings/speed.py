"""Reads GPUCO_SPEED, the factor by which the agent's clock runs faster than real time."""

from __future__ import annotations

import os

from gpuco.common.errors import InputError

SLOWEST, FASTEST = 0.01, 10_000


def clock_speed() -> float:
    """Return the factor.

    - `GPUCO_SPEED`: The agent's clock runs this many times as fast. It is for the mock and for tests. The clock never
      goes back, so do not use it with a queue that you want to keep.
    """
    text = os.environ.get("GPUCO_SPEED") or "1"
    try:
        if SLOWEST <= float(text) <= FASTEST:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"GPUCO_SPEED must be a number from {SLOWEST} to {FASTEST}, not {text!r}. Unset it for real time.")
