"""Reads a job's command, and the small files that it names, for what its output will not say."""

from __future__ import annotations

import re

from gpuco.supervisor.named_counts import NamedCounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.client.programs.files import Files

MAX_FILES, MAX_HINTS = 8, 10
JAX_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"

_EPOCHS = re.compile(
    r"""(?i)(?<![a-z_-])-*(?:(?:max|num|n|nb|total|train|training)[_-]?)*epochs['"]?"""
    r"(?:\s*(?::\s*int\s*)?[=: ]\s*|,[^\n]{0,80}?default\s*=\s*)(\d{1,7})\b"
)


LikelyTotals = dict[str, list[int]]  # by what they count


def likely_totals(words: list[str], text: str, environment: dict[str, str]) -> LikelyTotals:
    """Return the numbers of epochs that the command sets, or else its environment, or else the text of its files.

    What the command itself sets is also given by its unit, as "command epochs" or "command steps". That is surer than
    a file's number, which may be a default.
    """
    variables = " ".join(f"{name}={value}" for name, value in environment.items() if "EPOCHS" in name.upper())
    found = _EPOCHS.findall(" ".join(words)) or _EPOCHS.findall(variables) or _EPOCHS.findall(text)
    named = NamedCounts()
    named.read(" ".join(words).lower())
    by_command = {f"command {unit}": totals for unit, totals in named.settings().items()}
    return {"epochs": sorted(set(map(int, found)))[-MAX_HINTS:]} | by_command


def without_conflicts(environment: dict[str, str], words: list[str], text: str) -> dict[str, str]:
    """Take back gpuco's limit for JAX from a program that sets the limit's other name, since JAX refuses the two."""
    is_from_gpuco = JAX_FRACTION in environment.get("GPUCO_LIMIT_VARIABLES", "").split()
    if is_from_gpuco and "XLA_CLIENT_MEM_FRACTION" in " ".join(words) + text:
        return {name: value for name, value in environment.items() if name != JAX_FRACTION}
    return environment


def text_of(paths: list[str], files: Files) -> str:
    return "".join(f"\n{files.text(path)}" for path in paths[:MAX_FILES])
