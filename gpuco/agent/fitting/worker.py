"""Fits the named cards to their telemetry, and the run-time tree if named. Prints the fits that can be trusted."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
from typing import Any

from gpuco.agent.gpus.fitter import TREE
from gpuco.agent.gpus.telemetry import TIERS, Telemetry
from gpuco.learn.heat import IDLE_PCT
from gpuco.learn.tree import fit_tree
from gpuco.model.plain import to_plain
from gpuco.protocol.replies.cards import CardHistory
from gpuco.queue.store.learned import Learned
from gpuco.queue.store.schema import open_to_read

LEAD_IN_S = 60.0


def main(database_path: str, *uuids: str) -> None:
    os.nice(10)  # at 19, a busy host would starve it past its timeout
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the CPUs are the jobs'
    from gpuco.learn.thermal_fit import TooLittleVariationError, fit_thermal_model
    from gpuco.recordings.calibration import readings_of
    from gpuco.recordings.telemetry import from_telemetry

    database = open_to_read(database_path)
    (latest_at,) = database.execute("SELECT max(at) FROM telemetry WHERE tier = 0").fetchone()
    fits: list[dict[str, Any]] = []
    if TREE in uuids and (tree := fit_tree(Learned(database).runs())):
        fits.append({TREE: to_plain(tree)})
    for uuid in set(uuids) - {TREE}:
        columns = _since_work_began(Telemetry(database), uuid, (latest_at or 0) - TIERS[0][1])
        if columns["at"]:
            card: CardHistory = {"index": 0, "name": "", "uuid": uuid, "columns": columns, "habits": {}, "marks": []}
            with contextlib.suppress(TooLittleVariationError):
                if (fit := fit_thermal_model(readings_of(from_telemetry("", [card]).traces[0]))).is_trusted:
                    fits.append({"uuid": uuid, "model": to_plain(fit.model), "error_c": fit.block_rmse_c})
    print(json.dumps(fits))


def _since_work_began(telemetry: Telemetry, uuid: str, since: float) -> dict[str, Any]:
    """Return the telemetry from just before the first load, since hours of idling would flatter the error."""
    columns: dict[str, Any] = telemetry.read(uuid, since, math.inf, most_rows=1 << 20)
    busy_at = (
        at for at, share in zip(columns["at"], columns["utilization_pct"], strict=True) if (share or 0) >= IDLE_PCT
    )
    return telemetry.read(uuid, next(busy_at, since) - LEAD_IN_S, math.inf, most_rows=1 << 20)


if __name__ == "__main__":
    main(*sys.argv[1:])
