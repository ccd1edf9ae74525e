"""Words such as lr=0.1, which narrow the jobs that the other words name."""

from __future__ import annotations

import re

from gpuco.client.routing import routes
from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpuco.common.paths import Home

_START = r"[^\W\d][\w./@-]*="  # Hydra's parameters have dots and slashes


def is_selector(word: str) -> bool:
    return "=" in word and bool(re.match(_START, word))


def split_off_selectors(references: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the words that name jobs, and the selectors, whose values may have commas and spaces."""
    pieces = [
        piece
        for word in references
        for piece in (re.split(rf"(?<![\\\s,])[\s,]+(?={_START})", word) if "=" in word else [word])
    ]
    return [piece for piece in pieces if not is_selector(piece)], list(filter(is_selector, pieces))


def routes_with_selectors(home: Home, references: list[str], cluster: bool = False) -> list[tuple[Home, list[str]]]:
    """Sort references by queue, and give every one of those queues the selectors."""
    names, selectors = split_off_selectors(references)
    if selectors and not names:  # they can only be jobs' names
        return [(routes(home, selectors, cluster)[0][0], selectors)]
    return [(place, words + selectors) for place, words in routes(home, names, cluster)]


def route_with_selectors(home: Home, reference: str) -> tuple[Home, str]:
    """Return the queue of the one job that the text means, and the text for that queue."""
    (place, words), *others = routes_with_selectors(home, [reference])
    if others:
        raise InputError(f"{reference!r} is not a job id. Give one job's.")
    return place, " ".join(words)
