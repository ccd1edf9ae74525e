"""Chooses the code for jobs that go on with this process's own program: an executor's workers, and Hydra's runs."""

from __future__ import annotations

import math
import os
import sys
from collections import deque

from gpuco.client.connection import call
from gpuco.client.snapshot.capture import Snapshot, take_snapshot
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.paths import text_of
from gpuco.client.snapshot.hook.view import RUN_VARIABLE, View, clients_key, usual_settings
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.submission import Submission
    from gpuco.common.paths import Home

_followers: deque[View] = deque(maxlen=16)  # of the latest snapshots


def snapshot_of_this_program(home: Home, submission: Submission, options: Mapping[str, Any]) -> Snapshot:
    """In a job, return that job's snapshot, since the files may have been edited while it waited."""
    if options.get("live_code") or not (code := _code_of_this_job(home)):
        snapshot = take_snapshot(home, submission, options)
        if snapshot.code:
            _follow_own_writes(home.code_of(os.geteuid()), snapshot.code["taken_at"])
        return snapshot
    snapshot = Snapshot()
    snapshot.code = code
    return snapshot


def _follow_own_writes(store: str, taken_at: float) -> None:
    """Have the snapshot's jobs read what this process writes from now on, other than kept source."""
    if not _followers:
        sys.addaudithook(_on_audit_event)  # which cannot be removed
    _followers.append(View("", usual_settings(store, [], taken_at)))


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "os.rename" and not (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    path = text_of(arguments[1 if event == "os.rename" else 0])
    if not path or kinds.is_data(path) or not (kinds.is_source(path) or os.path.isfile(path)):
        return
    for view in _followers:
        if not path.startswith(view.settings["store"]):
            view.mark(clients_key(os.path.realpath(path), view.settings["taken_at"]))


def _code_of_this_job(home: Home) -> dict[str, Any] | None:
    folder, job = os.environ.get(RUN_VARIABLE, ""), os.environ.get("GPUCO_JOB_ID")
    if not (job and folder.startswith(f"{home.code_of(os.geteuid())}/") and os.path.isdir(folder)):
        return None
    if View(folder).settings["rewrites_from"] < math.inf:  # its command fetches its own code, as with `git pull`
        return None
    code = call(home, requests.SHOW, job=job)["code"]
    return dict(code) if code and code["packs"] else None
