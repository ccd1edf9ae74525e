"""An executor's dealings with the agent: it submits its workers' jobs, and asks when one should make way."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from typing import Any

from gpuco.client import api_options
from gpuco.client.connection import call
from gpuco.client.main_script import interpreter_options
from gpuco.client.main_snapshot import snapshot_of_this_program
from gpuco.client.output_file import OWN_FILE_REMEDY, is_device
from gpuco.client.queue_choice import await_lab_jobs
from gpuco.client.reconnect import wait_for_jobs
from gpuco.client.sending import call_or_start
from gpuco.client.submission import Submission
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.executor.watchdog import Watchdog
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView

ANSWER_TIMEOUT_S = 2.0  # a busy agent must not hold up the calls
END_TIMEOUT_S = 60.0


class WorkerJobs:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """Check the options, with the agent too. Workers get the directory, environment and code of this moment."""
        self.home, self._submission = Home(), api_options.new_submission(options, "executor")
        self._options: dict[str, Any] = {"group": api_options.new_group_name("workers")} | api_options.parse(options)
        await_lab_jobs(self.home, self._options)
        self._options |= {"no_requeue": True, "retries": None}  # the executor runs a lost worker's call again itself
        if (output := self._options.get("output")) and "{id}" not in output and not is_device(output):
            raise InputError(f"Every worker would empty {output}. {OWN_FILE_REMEDY}")
        self._not_before = time.monotonic() + self._options.get("at", 0.0)
        request = _request(self._with_worker("", options.get("name")), self._options)
        call_or_start(self.home, requests.SUBMIT, request | {"dry_run": True})
        self._agent = call(self.home, requests.PING)
        self.folder = tempfile.mkdtemp(prefix="gpuco-")
        self._watchdog = Watchdog(self.folder)
        self._lock = threading.Lock()
        self._open: list[int] = []
        self._snapshot = snapshot_of_this_program(self.home, self._with_main_script(), self._options)

    @property
    def time_limit_s(self) -> float:
        return float(self._options.get("time") or self._agent.get("default_time_s") or math.inf) / self._agent["speed"]

    def most_at_once(self) -> int:
        """Return how many workers the node has room for."""
        options = self._options
        cards, gpus = len(options.get("on") or ()) or self._agent.get("gpus", 1), options.get("gpus")
        if gpus == 0:
            return max(1, int(len(os.sched_getaffinity(0)) / (options.get("cpus") or 1)))
        return 1 if gpus == "all" or (gpus is None and "on" in options) else max(1, int(cards / (gpus or 1)))

    def submit(self, socket_path: str, name: str, estimate_s: float | None) -> int:
        options: dict[str, Any] = {
            "name": name,
            "estimate": estimate_s and estimate_s * self._agent["speed"],
        } | self._options
        options["at"] = max(0.0, self._not_before - time.monotonic())
        with self._lock:
            submission = self._with_worker(socket_path, options["name"])
            (job_id,) = api_options.send_request(self.home, submission, _request(submission, options), self._snapshot)
            self._open.append(job_id)
            self._watchdog.watch(self._open)
        return int(job_id)

    def job_to_make_way_for(self, job_id: int, estimate_s: float | None, for_whom: str) -> int | None:
        """Return the waiting job for which this worker should end, if there is one."""
        estimate_s = self._options.get("estimate") or (estimate_s and estimate_s * self._agent["speed"])
        with self._lock, contextlib.suppress(GpucoError):
            facts = {"workers": self._open, "estimate_s": estimate_s}
            return call(self.home, requests.MAKE_WAY, ANSWER_TIMEOUT_S, worker=job_id, for_whom=for_whom, **facts)
        return None

    def cancel(self, job_id: int) -> None:
        with contextlib.suppress(GpucoError):
            call(self.home, requests.CANCEL, jobs=[str(job_id)])

    def await_end(self, job_id: int) -> JobView | None:
        """Return the job once it has ended, or None if the agent cannot tell. One that lingers is cancelled."""
        try:
            with contextlib.suppress(GpucoError):
                (job,) = wait_for_jobs(self.home, END_TIMEOUT_S, jobs=[str(job_id)])
                if job["ended_at"] is not None:
                    return job
            self.cancel(job_id)
            return None
        finally:
            with self._lock:
                self._open.remove(job_id)
                self._watchdog.watch(self._open)

    def close(self) -> None:
        self._watchdog.close()
        self._snapshot.close()

    def _with_worker(self, socket_path: str, name: str | None) -> Submission:
        submission = copy.copy(self._submission)
        submission.jobs = []
        submission.add([sys.executable, *interpreter_options(), "-m", "gpuco.executor.worker", socket_path], name)
        return submission

    def _with_main_script(self) -> Submission:
        """Return one whose snapshot also has the code around the script, which a worker's command does not name."""
        submission = self._with_worker("", None)
        if (script := str(getattr(sys.modules["__main__"], "__file__", ""))).endswith(".py"):
            submission.add([sys.executable, script])
        return submission


def _request(submission: Submission, options: Mapping[str, Any]) -> dict[str, Any]:
    request = api_options.request_for(submission, options)
    # Calls differ, so a worker's memory and run time say nothing of the next one's.
    request["resources"] |= {"is_worker": True, "purpose": "experiment"}
    return request
