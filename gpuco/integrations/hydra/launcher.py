"""Queues a job for each run of a sweep, and gathers their results."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import counted
from gpuco.integrations.hydra import batch, run
from gpuco.integrations.hydra.batch import APP_FILE, BATCH_FILE, FOLDER_VARIABLE, NUMBER, Batch

if TYPE_CHECKING:
    from gpuco.client.snapshot.capture import Snapshot
    from gpuco.client.submission import Submission
    from gpuco.common.paths import Home

log = logging.getLogger(__name__)
_swept_functions: list[str] = []  # by this process
_scripts_snapshots: list[Snapshot] = []  # the one that all sweeps of this process's script run


class QueueLauncher(Launcher):  # type: ignore[misc]
    """The launcher behind `hydra/launcher=gpuco`.

    Each run is a job on this node, and the whole sweep is one group, with Optuna's sweeper too. Output folders,
    callbacks, return values and failures are as under Hydra's own launchers.

    - A job's command is your script with the run's overrides, such as `python train.py lr=0.1`. So the code before and
      after `main()` runs in each job, and if that fails, so does the run.
    - A duration needs its unit, as in `hydra.launcher.time=4h`.
    - A number that a run returns is its metric `return_value`. If a return value cannot be pickled, the sweeper gets
      `None`.
    - Every batch runs the code and configs as they were when the first was queued. The sweeper still checks later
      batches against your edited configs. If the sweeping command is itself a job, the runs get that job's code.
    - `gpuco retry` gives a run the current code and configs, with its old number and folder. Until all runs have
      succeeded, a `.gpuco-*` folder in the sweep's folder holds what they need.
    - Ctrl-C cancels the runs. If the command ends in any other way, they go on. `notify` runs after each batch.
    - If a script calls several `@hydra.main` functions in turn, each is a sweep. A job skips those before its own, and
      ends at the next.
    - From a notebook, a test or Hydra's classes, the function goes as a pickle. A script that does this under a
      `__main__` guard is imported first.
    """

    def __init__(self, **options: Any) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self._options = {name: OmegaConf.to_object(v) if OmegaConf.is_config(v) else v for name, v in given.items()}
        self._group = ""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from gpuco.integrations.hydra.program import program_that_calls

        if run.is_awaited:
            sys.exit("gpuco: the script no longer calls the function that this job is a run of. Start the sweep again.")
        self._context, self._task_function, self._config = hydra_context, task_function, config
        self._program = program_that_calls(task_function)
        if self._program:
            _swept_functions.append(batch.function_name(task_function))
        self._functions = list(_swept_functions)
        self._snapshots = _scripts_snapshots if self._program else []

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
        from gpuco.client.main_script import guarded_script
        from gpuco.client.pickles import dumps

        pickled = batch.pickled if self._program else dumps
        try:
            callbacks = pickled(self._context.callbacks)
        except Exception:  # then each run makes its own
            callbacks = b""
        stored = Batch(
            config_name=self._config.hydra.job.config_name,
            overrides={number: [*self._overrides("hydra"), *own] for number, own in runs.items()},
            resolved=pickled(OmegaConf.get_cache(self._config)),
            callbacks=callbacks,
            main_file=self._program.file if self._program else None,
            functions=self._functions,
        )
        batch.write(folder / BATCH_FILE, pickle.dumps(stored))
        if not self._program:
            process = pickle.dumps((sys.path, sys.argv, guarded_script()))
            app = dumps((Singleton.get_state(), self._context.config_loader, self._task_function))
            batch.write(folder / APP_FILE, process + app)

    def _overrides(self, kind: str) -> list[str]:
        return list(OmegaConf.to_container(self._config.hydra.overrides[kind], resolve=False))

    def _submission(self, options: dict[str, Any], folder: Path, runs: dict[int, Sequence[str]]) -> Submission:
        from gpuco.client import api_options
        from gpuco.client.submission import Submission

        if not isinstance(variables := options.get("env", {}), dict):
            raise InputError(f"env must be a dict, as in '+hydra.launcher.env={{NAME:value}}', not {variables!r:.80}.")
        added = {**variables, FOLDER_VARIABLE: folder}
        submission = api_options.new_submission(options | {"env": added}, "hydra", sys.argv[0])
        if program := self._program:
            encoded = {os.fsencode(name): os.fsencode(str(value)) for name, value in added.items()}
            submission = Submission(program.environment, program.directory, variables=encoded)
        task_overrides, hydra_overrides = self._overrides("task"), self._overrides("hydra")
        for number, overrides in runs.items():
            own = filter_overrides(overrides)
            parameters = {key.lstrip("+"): value for key, _, value in (each.partition("=") for each in own)}
            if program:
                argv = program.command(task_overrides, hydra_overrides, overrides)
            else:
                argv = [sys.executable, "-m", run.__name__, sys.argv[0], *own]
            submission.add(argv, options.get("name"), parameters | {NUMBER: str(number)})
        return submission

    def _send(self, home: Home, submission: Submission, parsed: dict[str, Any]) -> list[Any]:
        """Submit a batch. Later ones get the code of the first."""
        from gpuco.client import api_options
        from gpuco.client.main_snapshot import snapshot_of_this_program
        from gpuco.client.queue_choice import await_lab_jobs

        await_lab_jobs(home, parsed)
        if not self._snapshots:
            self._snapshots.append(snapshot := snapshot_of_this_program(home, submission, parsed))
            if not self._program:  # a notebook outlasts its sweeps
                weakref.finalize(self, snapshot.close)
        request = api_options.request_for(submission, parsed, is_sweep=True)
        return api_options.send_request(home, submission, request, self._snapshots[0])

    def _run(self, folder: Path, runs: dict[int, Sequence[str]]) -> Sequence[Any]:
        """Submit the runs, and return their jobs once they have ended."""
        from gpuco.client import api_options
        from gpuco.client.connection import call
        from gpuco.client.reconnect import wait_for_jobs
        from gpuco.common.paths import Home
        from gpuco.protocol import requests

        home = Home()
        self._group = self._group or api_options.new_group_name(self._config.hydra.job.name)
        options: dict[str, Any] = {"group": self._group, "keep_going": True} | self._options
        # These are typed, like a command's options, so a bare number is not taken for seconds.
        options |= {name: str(options[name]) for name in ("time", "estimate", "at") if options.get(name) is not None}
        submission = self._submission(options, folder, runs)
        jobs = [self._group]
        try:
            jobs = list(map(str, self._send(home, submission, api_options.parse(options))))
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

    def failure(problem: str) -> JobReturn:
        error = GpucoError(f"Job {view['id']} {problem}. See `gpuco logs {view['id']}`.")
        return JobReturn(list(filter_overrides(overrides)), status=JobStatus.FAILED, _return_value=error)

    try:
        result: JobReturn = pickle.loads(batch.result_file(folder, number).read_bytes())
    except FileNotFoundError:
        return failure(f"left no result: {view['reason']}")
    except Exception as error:  # such as a CUDA tensor, where this process has no card
        return failure(f"left a result that cannot be read here: {error}")
    if result.status == JobStatus.FAILED:
        result.return_value = restore(result._return_value)
    elif view["state"] != "done":
        return failure(f"did not end well after its function had returned: {view['reason']}")
    return result
