"""Finds the queue that a command means: this node's, the cluster's, or another node's."""

from __future__ import annotations

import contextlib
import os
import re

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.limits import CLUSTER_ID
from gpuco.common.paths import Home
from gpuco.protocol import requests


def routes(home: Home, references: list[str], cluster: bool = False) -> list[tuple[Home, list[str]]]:
    """Sort references by queue. c12 and cg3 are the cluster's, and ws2:7 is a job that was submitted on that node."""
    if home.is_in_lab():
        from gpuco.client.lab_ids import LabIds

        return LabIds(home).routes(references, cluster) or [(home.cluster() if cluster else home.default_queue(), [])]
    by_place: dict[str | None, list[str]] = {}
    for word in (word for reference in references for word in reference.replace(",", " ").split() or [reference]):
        node, colon, rest = word.rpartition(":")
        if colon and not (re.fullmatch(r"g?[\d.-]+", rest) or os.path.exists(home.cluster().socket)):  # a job's name
            colon, rest = "", word
        place = node if colon else "" if cluster or _is_of_the_cluster(home, word) else None
        by_place.setdefault(place, []).append(rest)
    places = by_place or {"" if cluster else None: []}
    return [(home if place is None else home.cluster().through(place), words) for place, words in places.items()]


def route(home: Home, reference: str) -> tuple[Home, str]:
    (place, words), *others = routes(home, [reference])
    if others:
        raise InputError(f"{reference!r} is not a job id. Give one job's.")
    return place, " ".join(words)


def place_of(home: Home, key: str) -> tuple[Home, str]:
    """Return the queue and the reference of a row that `home` has listed."""
    node, _, reference = key.rpartition(":")
    return (home.through(node) if node else home), reference


def note_submission(home: Home, to_cluster: bool) -> None:
    """Remember which queue got the last submission, so that @ finds it."""
    with contextlib.suppress(OSError):
        open(_marker(home), "w").close() if to_cluster else os.unlink(_marker(home))


def _is_of_the_cluster(home: Home, word: str) -> bool:
    if word == "@":
        return os.path.exists(_marker(home))
    if re.fullmatch(CLUSTER_ID, word):
        return True
    if re.fullmatch(r"g?[\d.-]*|\d+_", word) or not os.path.exists(home.cluster().socket):
        return False
    return _age_s(home.cluster(), word) < _age_s(home, word)  # a name that both have means the later


def _age_s(home: Home, group: str) -> float:
    """Return the age of the group or the job by that queue's own clock, or infinity if it has none of that name."""
    try:
        found = call(home, requests.GROUP_STATES, names=[group]).get(group)
        job = found["job"] if found else call(home, requests.SHOW, job=group)
        return call(home, requests.PING)["now"] - job["submitted_at"]
    except GpucoError:
        return float("inf")


def _marker(home: Home) -> str:
    return os.path.join(home.own_dir, "cluster", "had-the-last-job")
