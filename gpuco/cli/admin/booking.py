"""Makes an advance reservation on one node, or on all of a lab's nodes or none."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from gpuco.client.connection import call
from gpuco.client.lab_nodes import ids_on, on_every_node, queue_of
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.protocol import requests
from gpuco.protocol.node_labels import labelled
from gpuco.protocol.replies.jobs import JobId, ReservationView


class Booked(NamedTuple):
    view: ReservationView
    running: list[JobId]  # the jobs that may still run then
    notices: list[str]


class Booking:
    def __init__(self, starts_in_s: float, ends_in_s: float, **arguments: Any) -> None:
        self._starts_in_s, self._ends_in_s, self._arguments = starts_in_s, ends_in_s, arguments
        self._made_at = time.monotonic()

    def on(self, queue: Home, ends_jobs: bool) -> Booked:
        late_s = time.monotonic() - self._made_at
        starts_in_s, ends_in_s = max(0.0, self._starts_in_s - late_s), max(0.0, self._ends_in_s - late_s)
        times = {"starts_in_s": starts_in_s, "ends_in_s": ends_in_s}
        reply = call(queue, requests.RESERVE, None, **times, ends_jobs=ends_jobs, **self._arguments)
        node, view = queue.via or queue.named_as, reply["reservation"]
        notices = [f"{node}: {each}" if node else each for each in reply.get("notices", ())]
        return Booked(labelled(view, node) if node else view, ids_on(queue, reply["running"]), notices)

    def on_every_node(self, home: Home, ends_jobs: bool) -> list[Booked]:
        reached, problems = on_every_node(home, lambda queue: call(queue, requests.PING))
        if problems:
            raise GpucoError(f"Nothing was reserved: {'; '.join(problems)}. Book the others one by one, with --node.")
        if not ends_jobs:
            return self._on_all(home, list(reached), ends_jobs)
        trial = self._on_all(home, list(reached), ends_jobs=False)  # no job must end for one that is taken back
        try:
            return self._on_all(home, list(reached), ends_jobs)
        finally:
            _take_back(home, trial)

    def _on_all(self, home: Home, names: list[str], ends_jobs: bool) -> list[Booked]:
        booked: list[Booked] = []
        try:
            for name in names:
                booked.append(self.on(queue_of(home, name), ends_jobs))
        except BaseException as error:
            _take_back(home, booked)
            if isinstance(error, GpucoError):
                failure = InputError if isinstance(error, InputError) else GpucoError
                raise failure(f"Nothing was reserved. {names[len(booked)]}: {error}") from None
            raise
        return booked


def _take_back(home: Home, booked: list[Booked]) -> None:
    for view in (each.view for each in booked):
        node, _, number = str(view["id"]).rpartition(":")
        try:
            call(queue_of(home, node), requests.RESERVATIONS, remove=[int(number)])
        except GpucoError as error:
            print_notice(f"{error} Remove what is left with `gpuco reserve --remove {view['id']}`.")
