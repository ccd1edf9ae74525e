"""Words such as lr=0.1, which narrow the jobs that other words name."""

from __future__ import annotations

import re

from gpuco.client.connection import call
from gpuco.client.routing import routes
from gpuco.common.errors import InputError
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpuco.common.paths import Home
    from gpuco.protocol.replies.selection import NamedJob

    Routes = list[tuple[Home, list[str]]]

_START = r"[^\W\d][\w./@-]*="  # Hydra's parameters have dots and slashes
_BARE_IDS = r"[0-9]{1,17}(?:[\s,]+[0-9]{1,17})*"


class Words:
    """References, sorted by what they do. In `7 'g1 lr=0.1' seed=2` there is one of each kind.

    A word `NAME=VALUE` narrows the jobs that the other words name, as in `gpuco cancel g3 lr=0.1 seed=1,2`. Alone it is
    an error, since it could reach all your sweeps. `@ lr=0.1` means your last one. Inside a word it narrows only that
    word, as in `gpuco cancel 'g1 lr=0.1' 'g2 lr=0.01' 7` or `--after 'g3 lr=0.1'`.
    """

    def __init__(self, references: Sequence[str]) -> None:
        self.plain: list[str] = []
        self.clauses: list[tuple[list[str], list[str]]] = []  # names, and the selectors that narrow only them
        self.selectors: list[str] = []  # which narrow the jobs of all other words
        for word in references:
            names, selectors = _pieces(word)
            if names and selectors and len(references) > 1:
                self.clauses.append((names, selectors))
            else:
                self.plain += names
                self.selectors += selectors

    @property
    def narrow(self) -> bool:
        return bool(self.selectors or self.clauses)

    @property
    def name_jobs(self) -> bool:
        return bool(self.plain or self.clauses)


def as_typed(references: list[str]) -> list[str]:
    """Mark the bare ids among a user's words, so that the id which `sbatch` gave them for an array means all of it.

    Programs do not call this, since to them an id is always one job.
    """
    if any("=" in word for word in references):
        return references
    return [re.sub(r"\d+", r"\g<0>_", word) if re.fullmatch(_BARE_IDS, word) else word for word in references]


def is_selector(word: str) -> bool:
    return bool(re.match(_START, word))


def _pieces(word: str) -> tuple[list[str], list[str]]:
    """Return what names jobs in the word, and its selectors, whose values may have commas and spaces."""
    if "=" not in word:
        return [word], []
    pieces = re.split(rf"(?<![\\\s,])[\s,]+(?={_START})", word)
    return ([], pieces) if is_selector(word) else (pieces[:1], pieces[1:])


def routes_with_selectors(
    home: Home, references: list[str], cluster: bool = False, removed_too: bool = False
) -> Routes:
    """Sort references by queue. With `removed_too`, a selection is refused if it may have had a removed failure."""
    return select_by_queue(references, lambda names: routes(home, names, cluster), removed_too)


def select_by_queue(references: list[str], route: Callable[[list[str]], Routes], removed_too: bool = False) -> Routes:
    """Return each queue's words. A selection from several queues is made here, before any of them is told to act."""
    words = Words(references)
    if not words.narrow:
        return route(references)
    if not words.name_jobs:  # they can only be jobs' names
        return [(route(words.selectors)[0][0], words.selectors)]
    plain = route(words.plain) if words.plain else []
    clauses = [(place, [" ".join(own + its)]) for names, its in words.clauses for place, own in route(names)]
    if len(places := _by_queue(plain + clauses)) == 1:
        return [(place, own + words.selectors) for place, own in places]
    from gpuco.client.narrowing import selected

    homes: dict[str, tuple[Home, list[str]]] = {}

    def jobs_of(names: list[str]) -> list[NamedJob]:
        jobs = []
        for place, own in route(names):
            for job in call(place, requests.NAMED_JOBS, jobs=own, removed_too=removed_too):
                label = f"{node}:{job['label']}" if (node := place.via or place.named_as) else job["label"]
                homes[label] = place, [job["label"]]
                jobs.append(job | {"label": label})
        return jobs

    not_narrowed, narrowed = selected(words, jobs_of)
    return _by_queue((plain if not_narrowed else []) + [homes[job["label"]] for job in narrowed])


def _by_queue(places: Routes) -> Routes:
    joined: dict[tuple[bool, str | None], tuple[Home, list[str]]] = {}
    for place, words in places:
        joined.setdefault((place.is_cluster, place.via or place.named_as), (place, []))[1].extend(words)
    return list(joined.values())


def route_with_selectors(home: Home, reference: str) -> tuple[Home, str]:
    """Return the queue of the one job that the text means, and the text for that queue."""
    (place, words), *others = routes_with_selectors(home, [reference])
    if others:
        raise InputError(f"{reference!r} is not a job id. Give one job's.")
    return place, " ".join(words)
