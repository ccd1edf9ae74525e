"""Chooses the code for jobs that go on with this process's own program: an executor's workers, and Hydra's runs."""

from __future__ import annotations

import math
import os

from gpuco.client.connection import call
from gpuco.client.snapshot.capture import Snapshot, take_snapshot
from gpuco.client.snapshot.hook.view import RUN_VARIABLE, View
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.submission import Submission
    from gpuco.common.paths import Home


def snapshot_of_this_program(home: Home, submission: Submission, options: Mapping[str, Any]) -> Snapshot:
    """In a job, return that job's snapshot, since the files may have been edited while it waited."""
    if options.get("live_code") or not (code := _code_of_this_job(home)):
        return take_snapshot(home, submission, options)
    snapshot = Snapshot()
    snapshot.code = code
    return snapshot


def _code_of_this_job(home: Home) -> dict[str, Any] | None:
    folder, job = os.environ.get(RUN_VARIABLE, ""), os.environ.get("GPUCO_JOB_ID")
    if not (job and folder.startswith(f"{home.code_of(os.geteuid())}/") and os.path.isdir(folder)):
        return None
    if View(folder).settings["rewrites_from"] < math.inf:  # its command fetches its own code, as with `git pull`
        return None
    code = call(home, requests.SHOW, job=job)["code"]
    return dict(code) if code and code["packs"] else None
