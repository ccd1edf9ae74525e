"""Runs a Hydra job that gpuco 0.2 has queued. Its command names this module, and its folder has all else as pickles."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals

import gpuco
from gpuco.integrations.hydra.batch import FOLDER_VARIABLE, NUMBER


def main() -> None:
    """It leaves no result, since the command that swept has ended with the upgrade."""
    folder, number = Path(os.environ.pop(FOLDER_VARIABLE)), os.environ[f"GPUCO_PARAM_{NUMBER}"]
    if not folder.is_dir():
        sys.exit("gpuco: the files of this run are gone. Start the sweep again.")

    def load(name: str) -> Any:
        return pickle.loads((folder / name).read_bytes())

    own = sys.modules["__main__"]  # Lightning starts its other ranks from these
    sys.path[:], script, own.__file__, own.__spec__ = load("main")
    sys.argv = [script, *sys.argv[2:]]
    state, context, task_function = load("app")
    setup_globals()
    Singleton.set_state(state)
    result = run_job(task_function, load(f"{number}.config"), "hydra.sweep.dir", "hydra.sweep.subdir", context)
    if isinstance(value := result.return_value, (int, float)):  # that raises what the function has raised
        gpuco.report(return_value=value)


if __name__ == "__main__":
    main()
