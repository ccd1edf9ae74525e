"""Turns a script's `--dependency` into what `--after` and its like take."""

from __future__ import annotations

import contextlib
import re

from gpuco.client.connection import call, stream
from gpuco.client.lab_ids import lab_id_of_this_job
from gpuco.client.lab_nodes import node_name, queue_of
from gpuco.client.sweep import ARRAY_NAME
from gpuco.common.errors import NoAgentError, NoSuchJobError
from gpuco.common.paths import Home
from gpuco.integrations.slurm import ids
from gpuco.protocol import requests

OPTIONS = {  # by Slurm's name for a kind
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "after": "after_start",
    "aftercorr": "after_each",
}
_JOB = r"(?:c\d{1,17}|\d{1,17}(?:_(?:\d{1,10}|\*))?)"


def parse(text: str, job_name: str, home: Home) -> dict[str, list[str]]:
    """Return the jobs and groups by the name of the submit option that takes them. It raises ValueError."""
    needs: dict[str, list[str]] = {option: [] for option in OPTIONS.values()}
    for entry in filter(None, text.split(",")):
        if entry == "singleton":
            needs["after_any"] += _namesakes(home, job_name)
        elif found := re.fullmatch(rf"(?:({'|'.join(OPTIONS)}):)?({_JOB}(?::{_JOB})*)", entry):
            jobs = (job for word in found[2].split(":") for job in _references(home, word))
            needs[OPTIONS[found[1] or "afterany"]] += jobs
        elif "?" in entry:
            raise ValueError("A job waits for all of its dependencies, never for one of them. Join them with commas")
        elif "+" in entry:
            raise ValueError("A dependency takes no delay. Remove it, and sleep in the script")
        else:
            raise ValueError(f"Use {', '.join(OPTIONS)} with gpuco's job ids, or singleton, and join them with commas")
    return needs


def _namesakes(home: Home, job_name: str) -> list[str]:
    """Return the user's jobs of this name that have not ended, by their group if they have one."""
    with contextlib.suppress(NoAgentError):
        user = call(home, requests.PING)["user"]
        jobs = stream(home if home.is_cluster else home.default_queue(), requests.QUEUE)
        return list({job["group"] or str(job["id"]) for job in jobs if (job["user"], job["name"]) == (user, job_name)})
    return []


def _references(home: Home, word: str) -> list[str]:
    """Return gpuco's words for one of Slurm's ids."""
    number, _, index = word.partition("_")
    if not index.isdecimal():
        job = number if number.startswith("c") else ids.reference_of(int(number))
        if home.node.is_in_lab():  # where Slurm's small numbers are always the node's
            job = lab_id_of_this_job(home.node, job) or job
            home = home.node.cluster() if job.startswith("c") else queue_of(home.node)
        return [_with_its_array(home, job)]
    with contextlib.suppress(NoAgentError):
        if jobs := ids.jobs_of(home.node, [word])[word]:
            node = f"{node_name(home)}:" if home.node.is_in_lab() and isinstance(jobs[0]["id"], int) else ""
            return [f"{node}{job['id']}" for job in jobs]
    raise ValueError(f"There is no job {word}. `squeue --array` lists an array's jobs")


def _with_its_array(home: Home, job: str) -> str:
    """Return the group of an array if this is its first job, whose id Slurm gives to the whole array."""
    with contextlib.suppress(NoAgentError, NoSuchJobError):
        # Only this request also gives removed jobs. They have no parameters left, so any might be of an array.
        (view,) = stream(home, requests.WAIT, jobs=[job], left_s=0)
        if (group := view["group"]) and (view["removed"] or ARRAY_NAME in view["parameters"]):
            first = next(stream(home, requests.WAIT, jobs=[group.rpartition(":")[2]], left_s=0))
            if first["id"] == view["id"]:
                return group
    return f"{home.named_as}:{job}" if home.named_as else job
