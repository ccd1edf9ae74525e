"""Narrows jobs to those whose parameters have certain values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from decimal import Decimal

from gpuco.client.sweep import split_values
from gpuco.common.errors import InputError, NoSuchJobError
from gpuco.common.text import printable
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed

MOST_LISTED, LONGEST_VALUE, MOST_VALUES = 12, 60, 200
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,4})?")
# Given two paths, json_extract returns JSON, which alone can hold a value that is not UTF-8.
_EXACT_AND_MASKED = "json_extract(command, '$.parameters', '$.masked.parameters')"


class Parameters:
    """The parameters of some jobs. One that the viewer may not see has none, so that no answer depends on them."""

    def __init__(self, store: Store, job_ids: list[int], viewer: str | None) -> None:
        visible = store.jobs.ids_where(f"id IN {LISTED} AND +user = coalesce(?, user)", listed(job_ids), viewer)
        found = {job_id: json.loads(text) for job_id, text in store.jobs.column_of(_EXACT_AND_MASKED, visible).items()}
        self._exact: dict[int, dict[str, str]] = {job_id: exact or {} for job_id, (exact, _) in found.items()}
        self._shown: dict[int, dict[str, str]] = {i: masked or exact or {} for i, (exact, masked) in found.items()}
        self._job_ids, self._has_others = job_ids, len(visible) < len(store.jobs.column_of("user", job_ids))
        self.names = list(dict.fromkeys(name for its in self._exact.values() for name in its))

    def narrowed(self, selectors: Iterable[str]) -> list[int]:
        """Return the jobs that have one of the values of each name. A name that is given twice has all its values."""
        listings: dict[str, list[str]] = {}
        for name, _, listing in (selector.partition("=") for selector in selectors):
            listings.setdefault(name, []).append(listing)
        job_ids, so_far = self._job_ids, ""
        for name, its_listings in listings.items():
            wanted = {value for listing in its_listings for value in self._values_meant_by(name, listing)}
            matching = [job_id for job_id in job_ids if self._exact.get(job_id, {}).get(name) in wanted]
            typed = printable(f"{name}={','.join(its_listings)}"[:LONGEST_VALUE])
            if not matching:
                raise NoSuchJobError(f"None of those jobs has {so_far} and {typed}. {self._what_is(name, job_ids)}")
            job_ids, so_far = matching, f"{so_far} {typed}".strip()
        return job_ids

    def differing(self, job_ids: list[int]) -> list[str]:
        return [name for name in self.names if len({self._exact.get(each, {}).get(name) for each in job_ids}) > 1]

    def _values_meant_by(self, name: str, listing: str) -> set[str]:
        """Return those of the jobs' values that the listing means. Each value in it must mean some."""
        if name not in self.names:
            theirs = " Another user's parameters are private." * self._has_others
            known = f"They have {_listing(self.names)}." if self.names else "They have none; a sweep gives them."
            known = "" if theirs and not self.names else f" {known}"
            raise InputError(f"Those jobs have no parameter {name[:LONGEST_VALUE]!r}.{known}{theirs}")
        values = {text: _number(text) for text in {its[name] for its in self._exact.values() if name in its}}
        if listing in values and "," in listing:
            return {listing}
        if len(words := split_values(listing)) > MOST_VALUES:
            raise InputError(f"Give at most {MOST_VALUES} values of {name}, or a range such as {name}=1..500.")
        meant: set[str] = set()
        for word in words:
            if not (its := _matching(word.replace("\\,", ","), values)):
                typed = printable(f"{name}={word[:LONGEST_VALUE]}")
                raise NoSuchJobError(f"None of those jobs has {typed}. {self._what_is(name, self._job_ids)}")
            meant |= its
        return meant

    def _what_is(self, name: str, job_ids: list[int]) -> str:
        values = dict.fromkeys(its[name] for job_id in job_ids if name in (its := self._shown.get(job_id, {})))
        which = "Their" if job_ids is self._job_ids else "Of those that are left, the"
        return f"{which} values of {name} are {_listing(list(values))}." if values else f"Those left have no {name}."


def _matching(word: str, numbers: dict[str, Decimal | None]) -> set[str]:
    """Return the values that are this text or this number, or in this range. Each comes with its number, if any."""
    first, dots, last = word.partition("..")
    low, high = _number(first), _number(last if dots else first)
    if low is None or high is None or (dots and word in numbers):
        return {word} & numbers.keys()
    low, high = sorted((low, high))
    return {text for text, number in numbers.items() if number is not None and low <= number <= high}


def _number(text: str) -> Decimal | None:
    """A float would take two seeds of 20 digits for one."""
    return Decimal(text) if _NUMBER.fullmatch(text := text.strip()) else None


def _listing(words: list[str]) -> str:
    more = f", and {len(words) - MOST_LISTED:,} more" if words[MOST_LISTED:] else ""
    return printable(", ".join(word[:LONGEST_VALUE] or "''" for word in words[:MOST_LISTED])) + more
