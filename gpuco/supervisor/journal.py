"""The journal of an attempt: lines of JSON, each with some of the `Facts` in `attempt/messages.py`."""

from __future__ import annotations

import contextlib
import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def encode(facts: Mapping[str, object]) -> bytes:
    return b"\n" + json.dumps(facts).encode() + b"\n"  # a truncated line must not corrupt the next one


def decode(data: bytes) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for line in data.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            if line and isinstance(entry := json.loads(line), dict):
                facts |= entry
    return facts
