"""A job's time limit, and the signals that come before it."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.attempt.messages import ControlSpec

MAX_SHARE_TO_SAVE = 0.25  # of the time limit


class TimeLimit:
    """Each `reached_at` is when the limit falls, which is never while the job's clock stands still."""

    def __init__(self, spec: ControlSpec) -> None:
        self.limit_s, self._spec = spec["time_limit_s"], spec
        self._slurm_signal: dict[str, Any] | None = (spec["slurm"] or {}).get("signal")
        self._slurm_signal_sent_for_s: float | None = None  # the limit, which an edit may change

    @property
    def slurm_signal_asks_to_save(self) -> bool:
        """Whether an exit after an sbatch script's --signal is judged as one after the checkpoint signal."""
        return bool(self._spec.get("requeue_at_limit"))

    def checkpoint_at(self, reached_at: float) -> float:
        """Return when to send the checkpoint signal, so that the job can save before its limit."""
        if not self._spec["checkpoint_signal"]:
            return math.inf
        return reached_at - min(self._spec["checkpoint_s"], MAX_SHARE_TO_SAVE * (self.limit_s or 0.0))

    def slurm_signal_at(self, reached_at: float) -> float:
        """Return when to send an sbatch script's --signal."""
        limit_s = self.limit_s
        if not (self._slurm_signal and limit_s) or limit_s == self._slurm_signal_sent_for_s:
            return math.inf
        before_s = float(self._slurm_signal["before_limit_s"])
        return reached_at - (before_s if before_s < limit_s else limit_s / 2)

    def take_slurm_signal(self) -> tuple[int, bool]:
        """Count it as sent. Return its number, and whether it is for the script's shell."""
        assert self._slurm_signal is not None
        self._slurm_signal_sent_for_s = self.limit_s
        return self._slurm_signal["number"], self._slurm_signal["to_batch_shell"]
