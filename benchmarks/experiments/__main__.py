"""Plays all recorded runs, and gives how well gpuco saw their hangs, losses, time left, metrics and hopeless runs.

python -m benchmarks.experiments FOLDER [PART...]

The folder has `all.jsonl.gz`. The parts are troubles, time_left, metrics and early_stop. The runs are real, and the
node that plays them is simulated. It exits 1 if a target is missed.
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from benchmarks.experiments.played import play_all
from benchmarks.harness import report

PARTS = ("troubles", "time_left", "metrics", "early_stop")


def main(folder: Path, parts: list[str]) -> int:
    if not (path := folder / "all.jsonl.gz").exists() or not set(parts) <= set(PARTS):
        sys.exit(__doc__)
    played = play_all(path)
    modules = (importlib.import_module(f"benchmarks.experiments.{part}") for part in parts or PARTS)
    return 1 if sum(report(module.results(played)) for module in modules) else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else __doc__)
