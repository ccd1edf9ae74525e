"""A job's time limit, and the signals that come before it."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.attempt.host import Host
    from gpuco.attempt.messages import ControlSpec

MAX_SHARE_TO_SAVE = 0.25  # of the time limit


class TimeLimit:
    """Each `reached_at` is when the limit falls, which is never while the job's clock stands still."""

    def __init__(self, spec: ControlSpec) -> None:
        self.limit_s, self._spec = spec["time_limit_s"], spec
        self._slurm_signal: dict[str, Any] | None = (spec["slurm"] or {}).get("signal")
        self._slurm_signal_sent_for_s: float | None = None  # the limit, which an edit may change

    def checkpoint_at(self, reached_at: float) -> float:
        """Return when to send the checkpoint signal, so that the job can save before its limit."""
        if not self._spec["checkpoint_signal"]:
            return math.inf
        return reached_at - min(self._spec["checkpoint_s"], MAX_SHARE_TO_SAVE * (self.limit_s or 0.0))

    def step_slurm_signal(self, host: Host[Any], reached_at: float, now: float) -> float:
        """Send an sbatch script's --signal if that is due. Return when it will be."""
        signal, limit_s = self._slurm_signal, self.limit_s
        if not (signal and limit_s) or limit_s == self._slurm_signal_sent_for_s:
            return math.inf
        before_s = float(signal["before_limit_s"])
        if now < (due_at := reached_at - (before_s if before_s < limit_s else limit_s / 2)):
            return due_at
        self._slurm_signal_sent_for_s = limit_s
        host.send(host.slurm_targets(signal["number"], signal["to_batch_shell"]), signal["number"])
        return math.inf
