"""Which queues the page shows."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpuco.client.routing import routes
from gpuco.common.errors import InputError
from gpuco.common.paths import Home


class Source(NamedTuple):
    home: Home
    is_cluster: bool = False  # all of its nodes, and not only this one

    @property
    def queue(self) -> Home:
        return self.home.cluster() if self.is_cluster else self.home

    def find(self, reference: str) -> tuple[Home, str]:
        """Return the queue that has the job or the group, and its name there."""
        if not self.is_cluster and re.fullmatch(r"g?[0-9]+", reference):  # as this node's own page lists it
            return self.home, reference
        (place, words), *others = routes(self.home, [reference], self.is_cluster)
        if others or not reference.strip():
            raise InputError("This address names no job or sweep. Choose one in the queue.")
        return place, " ".join(words)
