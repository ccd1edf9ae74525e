"""Checks that the card takes a lower power limit, keeps to it, and takes its own back."""

from __future__ import annotations

import os
import statistics

from gpuco.selftest.bench import Bench
from gpuco.selftest.limit_record import SAME_W, lower_limit, read_limit_w, restore_limit, set_limit
from gpuco.selftest.results import CheckError, require, skip_unless

SETTLE_S, READINGS = 4.0, 4
TOLERANCE = 1.1  # a card regulates its mean power, and only roughly


def power_limit(bench: Bench) -> str:
    """The card keeps to a lower limit, and takes its own back. It needs `--set-power-limit`, as root."""
    skip_unless(bench.options.may_set_power_limit, "it changes a setting, so it needs --set-power-limit, as root")
    skip_unless(bench.is_mock or os.geteuid() == 0, "only root may set a power limit")
    skip_unless(
        not bench.agent.config.power.budget_w, "power.budget_w is set, and its agent would change the limit too"
    )
    least_w, original_w = bench.info.least_power_limit_w or 0.0, read_limit_w(bench.home, bench.info.uuid) or 0.0
    skip_unless(0 < least_w < original_w - 2, "the card has no lower power limit to set")
    skip_unless(bench.idle.power_w, "the card reports no power")
    # While this job runs, its agent keeps all others off the card.
    bench.work_for(job_id := bench.submit(bench.kernels("compute")), 0)
    refusal = set_limit(bench.home, bench.info.uuid, original_w)  # which changes nothing
    skip_unless(not refusal, f"the driver refuses to set a limit: {refusal}")
    before_w = _mean_power_w(bench, job_id)
    # Not the lowest limit, which real cards overshoot by a fifth.
    limit_w = round((least_w + min(max(before_w, least_w + 2), original_w)) / 2)
    try:
        refusal = lower_limit(bench.home, bench.info.uuid, original_w, limit_w)
        require(not refusal, f"a limit of {limit_w} W could not be set: {refusal}")
        shown_w = read_limit_w(bench.home, bench.info.uuid) or 0.0
        require(abs(shown_w - limit_w) < SAME_W, f"a limit of {limit_w} W was set, but the card shows {shown_w:.0f} W")
        after_w = _mean_power_w(bench, job_id)
    finally:
        if problem := restore_limit(bench.home):
            raise CheckError(problem)
    bench.finish(job_id)
    seen = f"it drew {before_w:.0f} W, and {after_w:.0f} W under a limit of {limit_w} W; {original_w:.0f} W is restored"
    require(after_w <= TOLERANCE * limit_w, seen)
    skip_unless(before_w > TOLERANCE * limit_w, f"the job draws too little to show that a limit holds: {seen}")
    return seen


def _mean_power_w(bench: Bench, job_id: int) -> float:
    bench.work_for(job_id, SETTLE_S)
    readings_w = []
    for _ in range(READINGS):
        bench.work_for(job_id, 1.0)
        readings_w.append(bench.card()["power_w"])
    require(all(readings_w), "the card stopped reporting its power")
    return statistics.mean(filter(None, readings_w))
