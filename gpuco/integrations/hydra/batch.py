"""The folder in which a batch of runs finds what it needs of its sweep, and leaves its results."""

from __future__ import annotations

import inspect
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "GPUCO_HYDRA_RUNS"
NUMBER = "hydra.job.num"  # a job's parameter, and by default the name of its output folder
BATCH_FILE = "batch"
APP_FILE = "app"  # only where no script can be run


@dataclass
class Batch:
    config_name: str | None
    overrides: dict[int, list[str]]  # of each run, with Hydra's own
    resolved: bytes  # OmegaConf's cache, so that `${now:...}` is the same in all runs
    callbacks: bytes  # as `on_multirun_start` has left them; empty if they cannot be pickled
    main_file: str | None
    functions: list[str]  # that the script has swept so far, in order. The last is this batch's.


def function_name(function: Any) -> str:
    function = inspect.unwrap(function)
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def result_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.result"


def pickled(value: object) -> bytes:
    """Pickle it for a process that runs the same script, so that the script's classes stay themselves."""
    from gpuco.client.pickles import dumps

    try:
        return pickle.dumps(value)
    except Exception:  # such as a lambda
        return dumps(value)


def write(path: Path, data: bytes) -> None:
    (draft := path.with_name(f"{path.name}.draft")).write_bytes(data)
    draft.replace(path)
