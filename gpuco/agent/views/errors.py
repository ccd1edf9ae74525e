"""Finds the error that made a job fail, among the lines that launchers and other ranks print after it."""

from __future__ import annotations

import re

LINES_SHOWN = 12

_RANK = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?)+")
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z]\w*(?::.*)?")
# What a launcher raises when a rank has failed, and what the other ranks raise when it has gone.
_CONSEQUENCE = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|ProcessExitedException|ProcessRaisedException"
    r"|(?:closed|reset) by (?:remote )?peer|remote process exited|Broken pipe|failed to recv"
)


def first_error(lines: list[str]) -> tuple[str | None, list[str]]:
    """Return the error's line, if the log has a Python traceback, and the lines to show for the failure."""
    tracebacks = _tracebacks(lines)
    causes = [each for each in tracebacks if not _CONSEQUENCE.search(each[-1])]
    if not causes:
        return None, lines[-LINES_SHOWN:]
    has_ranks = len(causes) < len(tracebacks) or any(map(_RANK.match, lines))
    # One process may have survived earlier errors, but the first rank to fail takes the others with it.
    cause = next((each for each in causes if _RANK.match(each[-1])), causes[-1]) if has_ranks else causes[-1]
    error = _RANK.sub("", cause[-1])
    if has_ranks:
        return error, cause[-LINES_SHOWN:]
    return error if cause[-1] in lines[-10 * LINES_SHOWN :] else None, lines[-LINES_SHOWN:]


def _tracebacks(lines: list[str]) -> list[list[str]]:
    """Return each traceback, in the order that they end. Those of several ranks can be mixed line by line."""
    ended: list[list[str]] = []
    unended: dict[str, list[str]] = {}  # by rank
    for line in lines:
        rank = found[0].strip() if (found := _RANK.match(line)) else ""
        text = _RANK.sub("", line)
        if text.endswith("Traceback (most recent call last):"):
            unended[rank] = [line]
        elif rank in unended:
            unended[rank].append(line)
            if _EXCEPTION.fullmatch(text):
                ended.append(unended.pop(rank))
    return ended
