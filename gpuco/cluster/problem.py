"""The file in which a member says why it is not connected. It exists only while that is so."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from gpuco.cluster.membership import folder_of
from gpuco.common.paths import Home
from gpuco.model.plain import from_plain, to_plain


@dataclass(frozen=True)
class Problem:
    text: str
    is_head_away: bool = False  # as it also is while it starts

    def save(self, home: Home) -> None:
        if self != Problem.load(home):
            (draft := _path(home).with_suffix(f".{os.getpid()}")).write_text(json.dumps(to_plain(self)))
            draft.replace(_path(home))

    @staticmethod
    def load(home: Home) -> Problem | None:
        try:
            return from_plain(Problem, json.loads(_path(home).read_text()))
        except (OSError, ValueError):
            return None

    @staticmethod
    def clear(home: Home) -> None:
        _path(home).unlink(missing_ok=True)


def head_away(address: str) -> Problem:
    return Problem(f"The head at {address} is out of reach.", is_head_away=True)


def _path(home: Home) -> Path:
    return folder_of(home) / "problem"
