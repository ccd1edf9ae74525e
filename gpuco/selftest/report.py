"""Writes the report, in Markdown and without anything that identifies the machine or its user."""

from __future__ import annotations

import os
import platform
import re
from collections import Counter
from pathlib import Path

import gpuco
from gpuco.common.users import user_name
from gpuco.selftest.doctor_json import CardTest, Checkup


def summary(test: CardTest) -> str:
    counts = Counter(check.outcome for check in test["checks"])
    text = (
        f"{counts['passed']} passed, {counts['failed']} failed and {counts['skipped']} skipped, on GPU {test['gpu']}."
    )
    text += " The test was interrupted." if test["is_interrupted"] else ""
    return f"{text} All of it was simulated: this is the mock, and no real card." if test["is_simulated"] else text


def report_text(doctor: Checkup, uuid: str, test: CardTest, scratch: Path) -> str:
    costs: list[tuple[str, ...]] = [
        ("The agent with its launcher", f"{test['agent_mib']} MiB" if test["agent_mib"] else "unknown"),
        ("One sample of the idle card, median", f"{test['sample_ms']:.2f} ms"),
    ]
    card = next(each for each in doctor["gpus"] if each["uuid"] == uuid)
    system = f"Linux {platform.release().partition('-')[0]} on {platform.machine()}, Python {platform.python_version()}"
    lines = [
        f"# gpuco {gpuco.__version__} on {card['name']}",
        "",
        f"**{summary(test)}**",
        "",
        f"Driver {doctor['driver']}; CUDA: {doctor['cuda']}; cards: {len(doctor['gpus'])}; {system}.",
        *_table(
            ("Check", "Result", "Seconds", "Seen"),
            [(each.title, each.outcome, f"{each.seconds:.0f}", each.detail) for each in test["checks"]],
        ),
        *_table(("Sensor", "Reading"), [(each.sensor, each.reading or "none") for each in card["sensors"]]),
        *_table(("Cost", "Measured"), costs),
        "",
        *(f"- {finding}" for finding in (*doctor["problems"], *doctor["warnings"])),
    ]
    own_folders = [Path(doctor["state"]), Path(doctor["config"]).parent]
    return anonymous("\n".join(lines).rstrip() + "\n", [scratch, *own_folders])


def anonymous(text: str, folders: list[Path]) -> str:
    text = re.sub(r"\b(GPU|MIG)-[0-9a-f-]{8,}", r"\1-...", text)
    for path in (*folders, Path(gpuco.__file__).parent.parent, Path(os.path.expanduser("~"))):
        text = re.sub(rf"{re.escape(str(path))}(?=/|\b)", "...", text) if path != path.parent else text
    for name in {user_name(os.getuid()), os.uname().nodename} - {"root"}:  # which names nobody, and is in remedies
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "...", text)
    return text


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
    cells = [header, ("---",) * len(header), *rows]
    return ["", *("| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in row) + " |" for row in cells)]
