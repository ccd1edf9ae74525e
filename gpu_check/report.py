"""Writes the report, in Markdown and without anything that identifies the machine or its user."""

from __future__ import annotations

import getpass
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpuco


@dataclass(frozen=True)
class Result:
    name: str
    has_passed: bool
    detail: str
    seconds: float


def report_text(doctor: dict[str, Any], uuid: str, results: list[Result], costs: dict[str, str], scratch: Path) -> str:
    card = next(each for each in doctor["gpus"] if each["uuid"] == uuid)
    system = f"Linux {platform.release().partition('-')[0]} on {platform.machine()}, Python {platform.python_version()}"
    lines = [
        f"# gpuco {gpuco.__version__} on {card['name']}",
        "",
        *(["**Simulated: this is the mock, and no real card.**", ""] if doctor["backend"] == "mock" else []),
        f"{sum(each.has_passed for each in results)} of {len(results)} checks passed.",
        f"Driver {doctor['driver']}; CUDA: {doctor['cuda']}; cards: {len(doctor['gpus'])}; {system}.",
        *_table(
            ("Check", "Result", "Seconds", "Seen"),
            [(r.name, "passed" if r.has_passed else "FAILED", f"{r.seconds:.0f}", r.detail) for r in results],
        ),
        *_table(("Sensor", "Reading"), [(each["sensor"], each["reading"] or "none") for each in card["sensors"]]),
        *_table(("Cost", "Measured"), list(costs.items())),
        "",
        *(f"- {warning}" for warning in doctor["warnings"]),
    ]
    return anonymous("\n".join(lines).rstrip() + "\n", scratch)


def anonymous(text: str, scratch: Path) -> str:
    text = re.sub(r"\b(GPU|MIG)-[0-9a-f-]{8,}", r"\1-...", text)
    for path in (scratch, Path(__file__).parent.parent, Path.home()):
        text = re.sub(rf"{re.escape(str(path))}(?=/|\b)", "...", text) if path != path.parent else text
    for name in (getpass.getuser(), os.uname().nodename):
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "...", text)
    return text


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
    cells = [header, ("---",) * len(header), *rows]
    return ["", *("| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in row) + " |" for row in cells)]
