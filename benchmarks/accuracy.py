"""The learned models against published measurements, always on data that they have not seen.

python -m benchmarks.accuracy pairs LUCID_PAIRS.csv LUCID_ALONE.csv
python -m benchmarks.accuracy curves CURVE.csv...
"""

from __future__ import annotations

import statistics
import sys
from pathlib import Path

import pandas as pd

from gpuco.learn.progress import ProgressTracker
from gpuco.learn.slowdown import Demand, Slowdowns
from gpuco.model.job import Progress


def pairs(pairs_path: str, alone_path: str) -> None:
    """For each model: learn from the pairs without it, and predict those with it."""
    alone = {
        (row.model, row.dataset, row.batchsize, row.amp): Demand(
            f"{row.Index}", row.gpu_util / 100, row.gmem_util / 100, 1.0, 0.0
        )
        for row in pd.read_csv(alone_path).itertuples()
    }
    measured = []
    for row in pd.read_csv(pairs_path).to_dict("records"):
        keys = [tuple(row[f"{name}{side}"] for name in ("model", "dataset", "batchsize", "amp")) for side in "12"]
        if all(key in alone for key in keys):
            measured.append(({key[0] for key in keys}, alone[keys[0]], alone[keys[1]], row["speed1"], row["speed2"]))
    errors: dict[str, list[float]] = {"plain time slicing": [], "gpuco, new": [], "gpuco, having learned": []}
    for model in sorted({key[0] for key in alone}):
        learned = Slowdowns()
        for _, one, other, speed, other_speed in (pair for pair in measured if model not in pair[0]):
            learned.learn_pair(one, other, speed)
            learned.learn_pair(other, one, other_speed)
        for _, one, other, speed, other_speed in (pair for pair in measured if model in pair[0]):
            guesses = (
                2 / max(1, one.utilization + other.utilization),
                *(sum(s.on_one_card([one, other])) for s in (Slowdowns(), learned)),
            )
            for found, guess in zip(errors.values(), guesses, strict=True):
                found.append(abs(guess - speed - other_speed))
    for name, found in errors.items():
        print(
            f"{name}: mean absolute error in the summed speed of {len(measured)} pairs: {statistics.fmean(found):.3f}"
        )


def curves(*paths: str) -> None:
    """From the first third, predict when the loss reaches what it had after two thirds, and its best."""
    for path in paths:
        frame = pd.read_csv(path)
        values = frame["Loss/Train" if "Loss/Train" in frame else "metric"]
        losses = (
            1 - values if values.iloc[-1] > values.iloc[0] else values
        ).tolist()  # an accuracy becomes an error rate
        seen, results = len(losses) // 3, []
        for target in (min(losses[: 2 * seen]), min(losses)):
            tracker = ProgressTracker(target)
            for epoch, loss in enumerate(losses[:seen], 1):
                tracker.report(Progress(epoch, None, loss), float(epoch))
            left = next(epoch for epoch, loss in enumerate(losses, 1) if loss <= target) - seen
            results.append(f"{'none' if tracker.goal is None else round(tracker.goal - seen)} predicted, {left} true")
        print(f"{Path(path).stem}: epochs left: {'; '.join(results)}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("pairs", "curves"):
        sys.exit(__doc__)
    (pairs if sys.argv[1] == "pairs" else curves)(*sys.argv[2:])
