"""What a node's root agent knows of the lab that it is in."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LabNode:
    """The content of `lab.json`, which root writes and everyone may read."""

    name: str
    is_head: bool
    address: str  # the IP address by which the other nodes reach this one
    account_uid: int  # of the unprivileged account that runs Ray and the coordinator
    head: str = ""  # its HOST:PORT
