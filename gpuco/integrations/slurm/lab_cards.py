"""Keeps a job that asks for a type of GPU from moving to a lab's node with another."""

from __future__ import annotations

import contextlib

from gpuco.client.connection import call
from gpuco.common.errors import NoAgentError
from gpuco.integrations.slurm.resources import is_of_type
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gpuco.common.paths import Home


def lab_has_other_types(home: Home, types: Collection[str]) -> bool:
    with contextlib.suppress(NoAgentError):
        cards = call(lab, requests.GPUS) if (lab := home.default_queue()).is_lab else []
        return any(not any(is_of_type(card["name"], each) for each in types) for card in cards)
    return False
