"""Classifies a job as compute-intensive, memory-intensive or light."""

from __future__ import annotations

from gpuco.model.gpu import Counters
from gpuco.model.profile import Verdict

LIGHT_BELOW_PCT = 30.0
COMPUTE_MARGIN = 0.08  # a job is compute-intensive if its power share exceeds its memory utilisation by this much
DOUBT = 0.03  # nearer than this to the boundary, a change of idle power or leakage would change the answer
TELLING_POWER_SHARE = 0.75  # both classes reach the power limit, so more than this says nothing more
MEMORY_BOUND = 0.75  # of the time that kernels run, the memory is busy
ASSUMED_IDLE_SHARE = 0.1  # of the power limit, until the card has been seen idle
FULL_CONFIDENCE_S = 30.0  # this much observed work gives full confidence


def power_share(power_w: float, limit_w: float, idle_w: float | None) -> float:
    """Return `power_w` on a scale from idle power (0) to the power limit (1)."""
    if idle_w is None or idle_w >= limit_w / 2:
        idle_w = ASSUMED_IDLE_SHARE * limit_w
    return (power_w - idle_w) / (limit_w - idle_w)


def by_counters(counters: Counters, observed_s: float = FULL_CONFIDENCE_S) -> Verdict:
    """Classify by the study's rule, which compares the busiest functional unit with DRAM. A tie is memory."""
    compute, memory = counters.compute_pct, counters.memory_pct
    clarity = abs(compute - memory) / max(compute, memory, 1.0) / 0.3
    return Verdict(
        "compute" if compute > memory else "memory",
        _confidence(clarity, observed_s, at_best=0.99),
        "counters",
        f"busiest functional unit {compute:.0f}% against DRAM {memory:.0f}%",
    )


def by_activity(
    utilization_pct: float, share: float | None, memory_utilization_pct: float | None, observed_s: float
) -> Verdict:
    """Classify by NVML's readings. Utilisation is near 100% for most work, so power tells the classes apart.

    This rule rests on few measured workloads.
    """
    if utilization_pct < LIGHT_BELOW_PCT:
        clarity = (LIGHT_BELOW_PCT - utilization_pct) / 10
        evidence = f"kernels ran {utilization_pct:.0f}% of the time"
        return Verdict("light", _confidence(clarity, observed_s, at_best=0.9), "nvml", evidence)
    if share is None:
        return Verdict(evidence="power or its limit is not reported")
    if memory_utilization_pct is None:
        return Verdict(evidence="memory utilisation is not reported")
    evidence = f"power at {share:.0%} of its range against memory activity of {memory_utilization_pct:.0f}%"
    lead = min(share, TELLING_POWER_SHARE) - memory_utilization_pct / 100 - COMPUTE_MARGIN
    if (memory_share := memory_utilization_pct / utilization_pct) >= MEMORY_BOUND:
        lead = min(lead, MEMORY_BOUND - memory_share - DOUBT)
    elif abs(lead) < DOUBT:
        return Verdict(source="nvml", evidence=f"{evidence}, which fits either class")
    return Verdict(
        "compute" if lead > 0 else "memory", _confidence(abs(lead) / 0.15, observed_s, at_best=0.9), "nvml", evidence
    )


def _confidence(clarity: float, observed_s: float, at_best: float) -> float:
    """Return a score (not a probability) from 0.5, at the class boundary or with no data, up to `at_best`."""
    return round(0.5 + (at_best - 0.5) * min(1.0, clarity) * min(1.0, observed_s / FULL_CONFIDENCE_S), 2)
