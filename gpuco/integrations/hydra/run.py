"""A run's end of the launcher, in its job.

Where no script can be run, as for a notebook's sweep, the job runs this module, and its function comes as a pickle.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import OmegaConf, open_dict

import gpuco
from gpuco.integrations.hydra import batch
from gpuco.integrations.hydra.batch import APP_FILE, BATCH_FILE, FOLDER_VARIABLE, NUMBER, Batch

is_awaited = False  # whether this process is a run's job that has not reached its function yet


class Run:
    def __init__(self) -> None:
        # Processes that the run starts, such as Lightning's other ranks, are ordinary ones.
        self.folder = Path(os.environ.pop(FOLDER_VARIABLE))
        self._number = int(os.environ[f"GPUCO_PARAM_{NUMBER}"])
        if not self.folder.is_dir():
            sys.exit("gpuco: the files of this run are gone. Start the sweep again.")
        self.batch: Batch = pickle.loads((self.folder / BATCH_FILE).read_bytes())

    def perform(self, config_loader: Any, task_function: TaskFunction) -> JobReturn:
        """Do what Hydra's own launcher does for a run, and leave the result. It raises what the function has raised."""
        (file := batch.result_file(self.folder, self._number)).unlink(missing_ok=True)  # an earlier attempt's
        overrides = self.batch.overrides[self._number]
        config = config_loader.load_configuration(self.batch.config_name, overrides, RunMode.RUN)
        OmegaConf.set_cache(config, pickle.loads(self.batch.resolved))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = self._number
        callbacks = pickle.loads(self.batch.callbacks) if self.batch.callbacks else Callbacks(config)
        context = HydraContext(config_loader=config_loader, callbacks=callbacks)
        result = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
        batch.write(file, _pickled_result(result))
        if isinstance(value := result.return_value, (int, float)):
            gpuco.report(return_value=value)
        return result


def _pickled_result(result: JobReturn) -> bytes:
    from gpuco.client.pickles import capture

    sent = JobReturn(**vars(result))
    if result.status == JobStatus.FAILED:
        sent.return_value = capture(result._return_value, batch.pickled)
    try:
        return batch.pickled(sent)
    except Exception as error:  # most sweepers have no use for it
        print(f"gpuco: the return value cannot be pickled, so the sweeper gets None: {error}", file=sys.stderr)
        sent.return_value = None
        return batch.pickled(sent)


def take_over_hydra_main() -> None:
    """In a run's job, make the script's call of the swept function that run. Hydra has no hook for this."""
    global is_awaited
    if FOLDER_VARIABLE not in os.environ:
        return
    run = Run()
    if not _is_running(run.batch.main_file):  # another app, which the script's top level has started
        return
    awaited, is_awaited = list(run.batch.functions), True
    is_over = False

    def replacing(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(hydra: Hydra, config_name: str | None, task_function: TaskFunction, *more: Any, **named: Any) -> Any:
            global is_awaited
            nonlocal is_over
            if is_over:  # the script goes on to another function, which gets jobs of its own
                raise SystemExit(0)
            if not awaited or batch.function_name(task_function) != awaited[0]:
                return original(hydra, config_name, task_function, *more, **named)
            del awaited[0]
            if awaited:  # this one has had jobs of its own
                return None
            is_awaited = False
            result = run.perform(hydra.config_loader, task_function)
            is_over = True
            return result

        return call

    Hydra.run, Hydra.multirun = replacing(Hydra.run), replacing(Hydra.multirun)


def _is_running(file: str | None) -> bool:
    own = getattr(sys.modules["__main__"], "__file__", None)
    return bool(own and file) and os.path.realpath(str(own)) == os.path.realpath(str(file))


def _run_pickled_function() -> None:
    run = Run()
    with open(run.folder / APP_FILE, "rb") as file:
        sys.path[:], sys.argv[:], script = pickle.load(file)
        if script:
            script.import_as_main()
        state, config_loader, task_function = pickle.load(file)
    setup_globals()
    Singleton.set_state(state)
    run.perform(config_loader, task_function)


if __name__ == "__main__":
    _run_pickled_function()
