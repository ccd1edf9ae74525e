"""Tells which job a word means on a lab's node, where 7 could be the node's job 7 or the lab's c7.

The node also has a copy of each of the lab's jobs that ran there, under a number of its own. No bare word means one.
"""

from __future__ import annotations

import functools
import math
import os
import re

from gpuco.client.connection import call
from gpuco.client.lab_nodes import node_name, queue_of
from gpuco.common.errors import HeadDownError, InputError, NoSuchJobError
from gpuco.common.limits import CLUSTER_ID, CLUSTER_IDS_FROM
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.common.paths import Home
    from gpuco.protocol.replies.jobs import JobView

    Routes = list[tuple[Home, list[str]]]

_NUMBER = r"([0-9]{1,17})(_[0-9]*)?"  # the rest marks a typed id, or a job of an array
_RANGE = r"([0-9]{1,17})(?:-|\.\.)([0-9]{1,17})"
FIRST_LOOK_BACK = 20  # jobs
WORKER_MODULE = "gpuco.executor.worker"  # @ never means an executor's worker


class LabIds:
    """Sorts a user's words by the queue that they mean.

    | Id | Means |
    |---|---|
    | `c12`, `cg3` | A job or a sweep of the common queue |
    | `ws2:7` | Job 7 of ws2's own queue |
    | `7`, `g3`, `3-7` | Yours in this node's own queue. In a lab, failing that, the lab's. |
    | Your job's `$GPUCO_JOB_ID` | In a lab, the job that you are in |
    | `@`, a name | The later, if both queues have one |
    """

    def __init__(self, home: Home) -> None:
        self._node, self._lab = home, home.cluster()

    def routes(self, references: list[str], cluster: bool) -> Routes:
        """With `cluster`, a bare word is the lab's whatever the node has."""
        by_place: dict[tuple[bool, str], tuple[Home, list[str]]] = {}
        for reference in references:
            words = reference.replace(",", " ").split() or [reference]
            if words[1:] and not all(map(_is_id, words)) and self._has_name(reference):
                words = [reference]
            for word in words:
                place, meant = self._place_of(word, cluster)
                by_place.setdefault((place.is_cluster, place.via or place.named_as), (place, []))[1].extend(meant)
        return list(by_place.values())

    def own_jobs(self, ended_too: bool = True) -> list[JobView]:
        """Return the caller's jobs that were submitted to this node itself."""
        jobs = call(self._node, requests.QUEUE, ended_too=ended_too, user=self._user)
        return list(filter(self._is_own, jobs))

    @functools.cached_property
    def _user(self) -> str:
        return call(self._node, requests.PING)["user"]

    def _place_of(self, word: str, cluster: bool) -> tuple[Home, list[str]]:
        node, colon, rest = word.rpartition(":")
        if colon and (_is_id(word) or self._is_node(node)):
            return queue_of(self._node, node), [rest]
        if number := re.fullmatch(_NUMBER, word):
            if int(number[1]) > CLUSTER_IDS_FROM:  # as `sbatch` prints it
                return self._lab, [f"{int(number[1]) - CLUSTER_IDS_FROM}{number[2] or ''}"]
            if lab_id := lab_id_of_this_job(self._node, number[1]):
                return self._lab, [lab_id]
        if not cluster and not re.fullmatch(CLUSTER_ID, word) and (own := self._on_this_node(word)):
            return self._node, own
        return self._lab, [word]

    def _on_this_node(self, word: str) -> list[str]:
        """Return this node's words for the caller's own jobs that the word means, if it means any."""
        if number := re.fullmatch(_NUMBER, word):
            return [word] * any(map(self._is_own, _known(self._node, number[1])))
        if span := re.fullmatch(_RANGE, word):
            return self._own_range(word, int(span[1]), int(span[2]))
        if re.fullmatch(r"g[0-9]+", word):
            return [word] * any(map(self._is_own, self._of_group(self._node, word)))
        if word == "@":
            return self._last_submission()
        own = [job for job in self._named(self._node, word) if self._is_own(job)]
        if not own or self._age_s(self._node, own[-1]) > self._age_in_lab_s(word):  # both have it, so the later
            return []
        return [word] if own[1:] or self._of_group(self._node, word) else [str(own[0]["id"])]

    def _own_range(self, word: str, first: int, last: int) -> list[str]:
        jobs = _known(self._node, word)
        own = [job for job in jobs if self._is_own(job)]
        has_a_part = own and (own[0]["id"], own[-1]["id"]) != (first, last)
        if has_a_part and any(job["user"] == self._user for job in _known(self._lab, word)):
            raise InputError(
                f"You have jobs from {first} to {last} both on this node and in the lab's queue. "
                f"Write c{word} or {node_name(self._node)}:{word}."
            )
        return [word] if own and own == jobs else [str(job["id"]) for job in own if not job["removed"]]

    def _last_submission(self) -> list[str]:
        """Return the words for the caller's last submission to this node, if none to the lab has come since."""
        if not (last := _last_job(self._node)):
            return []
        try:
            labs_age_s = self._age_s(self._lab, job) if (job := _last_job(self._lab)) else math.inf
        except HeadDownError:
            if self._node.default_queue().is_lab:
                raise
            labs_age_s = math.inf
        if self._is_own(last):
            return ["@"] * (self._age_s(self._node, last) < labs_age_s)
        most = FIRST_LOOK_BACK
        while True:  # past the copies that have come since
            jobs = call(self._node, requests.QUEUE, ended_too=True, user=self._user, most=most)
            own = [job for job in jobs if self._is_own(job) and WORKER_MODULE not in job["command"]]
            batch = [job for job in own if job["submitted_at"] == own[-1]["submitted_at"]]
            if len(jobs) < most or (batch and batch[0] is not jobs[0]) or self._age_s(self._node, jobs[0]) > labs_age_s:
                is_later = batch and self._age_s(self._node, batch[0]) < labs_age_s
                return [str(job["id"]) for job in batch] if is_later else []
            most *= 8

    def _is_own(self, job: JobView) -> bool:
        return job["user"] == self._user and not job["origin"]

    def _is_node(self, name: str) -> bool:
        return name == node_name(self._node) or any(name == node["name"] for node in call(self._lab, requests.NODES))

    def _has_name(self, name: str) -> bool:
        return any(map(self._is_own, self._named(self._node, name, is_one_name=True)))

    def _named(self, queue: Home, name: str, is_one_name: bool = False) -> list[JobView]:
        """Return a job of the caller's group of that name, or else the caller's jobs that have it."""
        if not is_one_name and (jobs := self._of_group(queue, name)):
            return jobs
        try:
            jobs = call(queue, requests.QUEUE, ended_too=True, jobs=[name], most=1)
        except NoSuchJobError:
            return []
        except InputError:  # several have it, as a job and a copy may
            jobs = call(queue, requests.QUEUE, ended_too=True, user=self._user)
        words = name.replace(",", " ").split()
        return [job for job in jobs if job["name"].replace(",", " ").split() == words and ":" not in str(job["id"])]

    def _of_group(self, queue: Home, group: str) -> list[JobView]:
        try:
            return [state["job"] for state in call(queue, requests.GROUP_STATES, names=[group]).values()]
        except NoSuchJobError:
            return []

    def _age_in_lab_s(self, name: str) -> float:
        try:
            jobs = [job for job in self._named(self._lab, name) if job["user"] == self._user]
        except HeadDownError:
            jobs = []
        return self._age_s(self._lab, jobs[-1]) if jobs else math.inf

    def _age_s(self, queue: Home, job: JobView) -> float:
        """By that queue's own clock."""
        return (job["now"] or call(queue, requests.PING)["now"]) - job["submitted_at"]


def lab_id_of_this_job(home: Home, number: str) -> str | None:
    """Return the lab's id of the job that this process is in, if the number is its $GPUCO_JOB_ID."""
    if number != os.environ.get("GPUCO_JOB_ID") or not (lab_id := os.environ.get("GPUCO_CLUSTER_JOB_ID")):
        return None
    # A job that a lab's job has submitted to the node inherits that variable.
    return lab_id if any(job["origin"] for job in _known(home, number)) else None


def _is_id(word: str) -> bool:
    return bool(re.fullmatch(rf"@|{CLUSTER_ID}|{_NUMBER}|(?:[^\s:]+:)?g?[\d.-]+", word))


def _last_job(queue: Home) -> JobView | None:
    try:
        return _known(queue, call(queue, requests.LAST_SUBMISSION).rpartition("-")[2])[0]
    except NoSuchJobError:
        return None


def _known(queue: Home, word: str) -> list[JobView]:
    """Only this request also gives removed jobs."""
    try:
        return call(queue, requests.WAIT, jobs=[word], left_s=0) or []
    except NoSuchJobError:
        return []
