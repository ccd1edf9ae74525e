"""Prints where a service listens, for `show --forward`. `--host` forwards each address that it sees there."""

from __future__ import annotations

import os
import time

from gpuco.client.command import HOST_CALL
from gpuco.client.logs import reference_to
from gpuco.client.reconnect import call_across_restarts
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.model.job import ENDED_STATES
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView

POLL_S = 0.5


def print_and_wait(home: Home, job: JobView) -> None:
    """Print each address once the service is ready, and stay until the job has ended."""
    label, printed = job["id"], set[int]()
    if HOST_CALL not in os.environ:
        raise InputError(f"--forward is for another machine, as in `gpuco --host box show {label} --forward`.")
    if home.is_cluster:
        raise InputError(f"Job {label} is a cluster's. Give its node to --host, and the id that it has there.")
    if job["is_ready"] is None or not job["command"]:
        raise InputError(f"Job {label} is no service of yours. Submit it with --service.")
    if not (job["is_ready"] or job["state"] in ENDED_STATES):
        print_notice(f"waiting until job {label} is ready. Ctrl-C gives up.")
    while job["state"] not in ENDED_STATES:
        if job["is_ready"] and not (job["ports"] or printed):
            raise GpucoError(f"Job {label} is ready, but listens on no port. See `gpuco logs {label}`.")
        for port in (port for port in job["ports"] if job["is_ready"] and port not in printed):
            print(f"http://127.0.0.1:{port}/", flush=True)
            printed.add(port)
        time.sleep(POLL_S)
        job = call_across_restarts(home, requests.SHOW, job=reference_to(job))
    raise GpucoError(f"Job {label} has ended, as {job['state']}, so there is nothing to forward.")
