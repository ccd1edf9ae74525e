"""A Hydra launcher that queues a job for each run. Each job runs this module.

A run goes to its job, and its result comes back, as pickles in a private folder beside the sweep's output.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, run_job, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

import gpuco
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import counted

FOLDER_VARIABLE = "GPUCO_HYDRA_RUNS"
NUMBER = "hydra.job.num"  # a job's parameter, and by default the name of its output folder
CHANGED_NOTICE = (
    "[gpuco: {} has changed, but this run has its functions as they were. Start the sweep again to run the new ones.]"
)

log = logging.getLogger(__name__)


class QueueLauncher(Launcher):  # type: ignore[misc]
    """Hydra loads every plugin for every app, so what only a launch needs is imported then."""

    def __init__(self, **options: Any) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self._options = {name: OmegaConf.to_object(v) if OmegaConf.is_config(v) else v for name, v in given.items()}
        self._group = ""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task_function, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        if not job_overrides:
            return []
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        (sweep_folder := Path(str(self._config.hydra.sweep.dir))).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".gpuco-", dir=sweep_folder.absolute()))
        runs = dict(enumerate(job_overrides, initial_job_idx))
        try:
            self._store(folder, runs)
            views = self._run(folder, runs)
        except GpucoError as error:
            if isinstance(error, InputError):  # so nothing was queued
                shutil.rmtree(folder)
            raise SystemExit(f"gpuco: {error}") from None  # Hydra would print a traceback
        results = [_result(folder, number, runs[number], view) for number, view in zip(runs, views, strict=True)]
        if all(view["state"] == "done" for view in views):  # otherwise `gpuco retry` needs it
            shutil.rmtree(folder, ignore_errors=True)
        return results

    def _store(self, folder: Path, runs: dict[int, Sequence[str]]) -> None:
        """Compose each run's config now, so that editing the files does not change a run that waits."""
        main = sys.modules["__main__"]
        _dump(
            folder / "main", (sys.path, sys.argv[0], getattr(main, "__file__", None), getattr(main, "__spec__", None))
        )
        _dump(folder / "app", (Singleton.get_state(), self._context, self._task_function))
        for number, overrides in runs.items():
            config = self._context.config_loader.load_sweep_config(self._config, list(overrides))
            with open_dict(config):
                config.hydra.job.id = config.hydra.job.num = number
            _dump(folder / f"{number}.config", config)

    def _run(self, folder: Path, runs: dict[int, Sequence[str]]) -> Sequence[Any]:
        """Submit the runs, and return their jobs once they have ended."""
        from gpuco.client import api_options
        from gpuco.client.connection import call
        from gpuco.client.reconnect import wait_for_jobs
        from gpuco.common.paths import Home
        from gpuco.protocol import requests

        home, script = Home(), sys.argv[0]
        self._group = self._group or api_options.new_group_name(self._config.hydra.job.name)
        options: dict[str, Any] = {"group": self._group, "keep_going": True} | self._options
        # These are typed, like a command's options, so a bare number is not taken for seconds.
        options |= {name: str(options[name]) for name in ("time", "estimate", "at") if options.get(name) is not None}
        options["env"] = {**options.get("env", {}), FOLDER_VARIABLE: folder}
        submission = api_options.new_submission(options, "hydra", script)
        for number, overrides in runs.items():
            own = filter_overrides(overrides)
            parameters = {key.lstrip("+"): value for key, _, value in (each.partition("=") for each in own)}
            argv = [sys.executable, "-m", __name__, script, *own]
            submission.add(argv, options.get("name"), parameters | {NUMBER: str(number)})
        jobs = [self._group]
        try:
            jobs = list(map(str, api_options.send(home, submission, api_options.parse(options), is_sweep=True)))
            log.info(f"Queued {counted(len(jobs), 'job')} in gpuco's group {options['group']}")
            for job, (number, overrides) in zip(jobs, runs.items(), strict=True):
                log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))} (job {job})")
            return wait_for_jobs(home, jobs=jobs)
        except KeyboardInterrupt:
            with contextlib.suppress(GpucoError):
                call(home, requests.CANCEL, jobs=jobs)
                log.info(f"Cancelled the jobs of {options['group']}")
            raise SystemExit(130) from None


def _result(folder: Path, number: int, overrides: Sequence[str], view: Any) -> JobReturn:
    """Return what the run left, or a failure that says what became of its job."""
    from gpuco.client.pickles import restore

    try:
        result = _load(folder / f"{number}.result")
    except FileNotFoundError:
        config = _load(folder / f"{number}.config")
        result = JobReturn(list(filter_overrides(overrides)), hydra_cfg=config, status=JobStatus.FAILED)
        result.cfg = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
        result.return_value = GpucoError(
            f"Job {view['id']} left no result: {view['reason']}. See `gpuco logs {view['id']}`."
        )
        return result
    if result.status == JobStatus.FAILED:
        result.return_value = restore(result._return_value)
    return result


def _dump(path: Path, value: object) -> None:
    from gpuco.client.pickles import dumps

    (draft := path.with_name(f"{path.name}.draft")).write_bytes(dumps(value))
    draft.replace(path)


def _load(path: Path) -> Any:
    import pickle

    return pickle.loads(path.read_bytes())


def run_in_job() -> int:
    from gpuco.client.pickles import capture

    folder, number = Path(os.environ.pop(FOLDER_VARIABLE)), os.environ[f"GPUCO_PARAM_{NUMBER}"]
    if not folder.is_dir():
        sys.exit("gpuco: the files of this run are gone. Start the sweep again.")
    (folder / f"{number}.result").unlink(missing_ok=True)  # an earlier attempt's
    # Lightning starts its other ranks from these.
    main = sys.modules["__main__"]
    sys.path[:], script, main.__file__, main.__spec__ = _load(folder / "main")
    sys.argv = [script, *sys.argv[2:]]
    if os.path.isfile(script) and os.path.getmtime(script) > os.path.getmtime(folder / "app"):
        print(CHANGED_NOTICE.format(script), flush=True)
    state, context, task_function = _load(folder / "app")
    setup_globals()
    Singleton.set_state(state)
    config = _load(folder / f"{number}.config")
    result = run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    if has_failed := result.status == JobStatus.FAILED:
        traceback.print_exception(result._return_value)
        result.return_value = capture(result._return_value)
    elif isinstance(result.return_value, (int, float)):
        gpuco.report(return_value=result.return_value)
    _dump(folder / f"{number}.result", result)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(run_in_job())
