"""Where in a repository a directory is."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkout:
    marks: tuple[str, ...]  # digests; checkouts that have one in common are of one repository
    folder: str  # the directory's path within the checkout
    roots: tuple[str, ...]  # of this checkout, and of any others that the jobs' programs are in
    known_as: str | None = None  # in a cluster's hand-over: the directory of the job's kind on the head
