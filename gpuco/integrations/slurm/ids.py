"""Slurm's ids for gpuco's jobs.

- An array has the id of its first job. `12_3` is its job with index 3, and `12_[3-5]` are several.
- So in an array's first job, `scancel $SLURM_JOB_ID` cancels the whole array. Give
  `${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID`.
- For a cluster's job, add CLUSTER_IDS_FROM to its number. In a lab, a job of another node's own queue is `ws2:7`.
- gpuco's own commands take `12_3` too. If you submitted the array with `sbatch`, a bare `12` means all of it to `wait`,
  `cancel`, `hold`, `release`, `retry`, `edit`, `results` and `submit --after`. `12_0` or `12-12` is then its first job
  alone.
- Everywhere else `12` is one job: in other commands, in Python, beside a selector, and for other users.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re

from gpuco.client.connection import call, stream
from gpuco.client.lab_ids import lab_id_of_this_job
from gpuco.common.errors import NoSuchJobError
from gpuco.common.limits import CLUSTER_IDS_FROM
from gpuco.common.paths import Home
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpuco.protocol.replies.jobs import JobId, JobView

_RANGE = r"[0-9]{1,10}(?:-[0-9]{1,10}(?::[1-9][0-9]{0,9})?)?"
_ID = re.compile(rf"([0-9]{{1,17}})(?:_(?:([0-9]{{1,10}})|\*|\[({_RANGE}(?:,{_RANGE})*)(?:%[0-9]+)?\]))?")


def number_of(job_id: JobId) -> int:
    """That of another node's own job, such as ws2:7, is its number there."""
    bare = str(job_id).rpartition(":")[2]
    return CLUSTER_IDS_FROM + int(bare[1:]) if bare.startswith("c") else int(bare)


def reference_of(number: int) -> str:
    return f"c{number - CLUSTER_IDS_FROM}" if number > CLUSTER_IDS_FROM else str(number)


def place_in_array(job: JobView) -> tuple[int, int] | None:
    """Return the id of the job's array and its index there. Those of another user's job are private."""
    slurm = job["slurm"]
    if not slurm or slurm["array_id"] is None or slurm["array_index"] is None:
        return None
    return number_of(slurm["array_id"]), slurm["array_index"]


def checked(word: str) -> str:
    if re.fullmatch(r"c[0-9]{1,9}", word):  # as `gpuco submit` prints it
        return str(number_of(word))
    if not _ID.fullmatch(word):
        raise ValueError(f"Invalid job id {word[:100]}. Give one such as 12, 12_3 or 12_[3-5]")
    return word


def jobs_of(home: Home, words: Iterable[str]) -> dict[str, list[JobView]]:
    """Return the jobs that each id means, which are none if it is unknown. It raises ValueError."""
    family, found = functools.cache(functools.partial(_job_or_array, home)), {}
    for word, as_number in [(word, checked(word)) for word in words]:
        number, index, ranges = _ID.findall(as_number)[0]
        jobs = family(int(number))
        if "_" in word:  # only an array's own id takes an index
            jobs = [job for job in jobs if _array_of(job) in (int(number), None)]
        if spans := [_span(text) for text in (index or ranges).split(",") if text]:
            jobs = [job for job in jobs if (place := place_in_array(job)) and any(place[1] in s for s in spans)]
        found[word] = jobs
    return found


def _job_or_array(home: Home, number: int) -> list[JobView]:
    is_in_lab = home.is_in_lab()
    if is_in_lab and not home.via and (lab_id := lab_id_of_this_job(home, str(number))):
        number = number_of(lab_id)
    reference = reference_of(number)
    if number > CLUSTER_IDS_FROM:
        home = home.cluster()
        if not os.path.exists(home.socket):
            return []
    jobs, group = _named(home, reference), None
    if is_in_lab and any(job["origin"] for job in jobs):  # a copy of a lab's job, which has another id
        return []
    if not jobs:  # an array outlives its first job, and only this request also gives removed jobs
        with contextlib.suppress(NoSuchJobError):
            (removed,) = stream(home, requests.WAIT, jobs=[reference], left_s=0)
            group = removed["group"]
    elif _array_of(jobs[0]) == number:
        group = jobs[0]["group"]
    return [job for job in _named(home, group) if _array_of(job) == number] if group else jobs


def _named(home: Home, reference: str) -> list[JobView]:
    try:
        return call(home, requests.QUEUE, ended_too=True, jobs=[reference.rpartition(":")[2]])
    except NoSuchJobError:
        return []


def _array_of(job: JobView) -> int | None:
    return place[0] if (place := place_in_array(job)) else None


def _span(text: str) -> range:
    bounds, _, step = text.partition(":")
    first, _, last = bounds.partition("-")
    return range(int(first), int(last or first) + 1, int(step or 1))
