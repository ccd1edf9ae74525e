"""Narrows jobs to those whose parameters have certain values.

- A job must match every name, and one of the values of each. For a job of no sweep, its arguments count, such as
  `--lr 0.1`.
- A value that no job has as that very text is compared as a number, so `1e-3` finds `0.001`. `seed=1..5` is a range.
- An unknown name, or a value that no job has, is an error. Nothing is changed then, in any queue.
- It is also an error if a job that you gave by its own id does not match. Write `7 'g3 lr=0.1'` to keep job 7.
- Another user's jobs match nothing, unless you are an administrator.
- A removed job has no parameters. If it did not succeed, `wait` and `--after` refuse a selection from its group.
"""

from __future__ import annotations

import re
from decimal import Decimal

from gpuco.client.sweep import split_values
from gpuco.common.errors import InputError, NoSuchJobError
from gpuco.common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gpuco.client.selectors import Words
    from gpuco.protocol.replies.selection import NamedJob

MOST_LISTED, LONGEST_VALUE, MOST_VALUES = 12, 60, 200
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,4})?")


def selected(words: Words, jobs_of: Callable[[list[str]], list[NamedJob]]) -> tuple[list[NamedJob], list[NamedJob]]:
    """Return the jobs of the words that no selector narrows, and those that are left of the others."""
    plain = jobs_of(words.plain) if words.plain else []
    jobs = [job for names, selectors in words.clauses for job in _narrowed(jobs_of(names), selectors)]
    return ([], _narrowed(plain + jobs, words.selectors)) if words.selectors else (plain, jobs)


def differing(jobs: list[NamedJob]) -> list[str]:
    return [name for name in _names(jobs) if len({job["parameters"].get(name) for job in jobs}) > 1]


def _narrowed(jobs: list[NamedJob], selectors: list[str]) -> list[NamedJob]:
    """Return the jobs that have one of the values of each name. A name that is given twice has all its values."""
    for job in (job for job in jobs if job["is_removed_failure"]):  # it must not pass for a success
        raise InputError(
            f"Job {job['label']} did not succeed, and has been removed with its parameters. "
            "Give the others by their ids."
        )
    listings: dict[str, list[str]] = {}
    for name, _, listing in (selector.partition("=") for selector in selectors):
        listings.setdefault(name, []).append(listing)
    left, so_far = jobs, ""
    for name, its_listings in listings.items():
        wanted = {value for listing in its_listings for value in _values_meant_by(name, listing, jobs)}
        typed = printable(f"{name}={','.join(its_listings)}"[:LONGEST_VALUE])
        _refuse_to_drop((job for job in left if job["parameters"].get(name) not in wanted), typed)
        if not (matching := [job for job in left if job["parameters"].get(name) in wanted]):
            what_is = _what_is(name, left, "Of those that are left, the")
            raise NoSuchJobError(f"None of those jobs has {so_far} and {typed}. {what_is}")
        left, so_far = matching, f"{so_far} {typed}".strip()
    return left


def _refuse_to_drop(jobs: Iterable[NamedJob], selector: str) -> None:
    if label := next((job["label"] for job in jobs if job["is_named_itself"]), None):
        raise InputError(
            f"You named job {label}, and {selector} would leave it out. Drop it, or put the selector in one word "
            f"with the group or range that it is for, as in `{label} 'GROUP {selector}'`."
        )


def _values_meant_by(name: str, listing: str, jobs: list[NamedJob]) -> set[str]:
    """Return those of the jobs' values that the listing means. Each value in it must mean some."""
    if name not in (names := _names(jobs)):
        theirs = " Another user's parameters are private." * any(job["is_private"] for job in jobs)
        known = f" They have {_listing(names)}." if names else "" if theirs else " They have none; a sweep gives them."
        raise InputError(f"Those jobs have no parameter {name[:LONGEST_VALUE]!r}.{known}{theirs}")
    values = {text: _number(text) for text in {job["parameters"].get(name) for job in jobs} if text is not None}
    if listing in values:
        return {listing}
    if len(words := split_values(listing)) > MOST_VALUES:
        raise InputError(f"Give at most {MOST_VALUES} values of {name}, or a range such as {name}=1..500.")
    meant: set[str] = set()
    for word in words:
        if not (its := _matching(word.replace("\\,", ","), values)):
            typed = printable(f"{name}={word[:LONGEST_VALUE]}")
            raise NoSuchJobError(f"None of those jobs has {typed}. {_what_is(name, jobs, 'Their')}")
        meant |= its
    return meant


def _names(jobs: list[NamedJob]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in job["parameters"]))


def _what_is(name: str, jobs: list[NamedJob], whose: str) -> str:
    values = dict.fromkeys(job["masked"][name] for job in jobs if name in job["masked"])
    return f"{whose} values of {name} are {_listing(list(values))}." if values else f"Those left have no {name}."


def _matching(word: str, numbers: dict[str, Decimal | None]) -> set[str]:
    """Return the value that is this text, or else those that are this number or in this range."""
    if word in numbers:  # as versions, 3.10 and 3.1 differ
        return {word}
    first, dots, last = word.partition("..")
    low, high = _number(first), _number(last if dots else first)
    if low is None or high is None:
        return set()
    low, high = sorted((low, high))
    return {text for text, number in numbers.items() if number is not None and low <= number <= high}


def _number(text: str) -> Decimal | None:
    """A float would take two seeds of 20 digits for one."""
    return Decimal(text) if _NUMBER.fullmatch(text := text.strip()) else None


def _listing(words: list[str]) -> str:
    more = f", and {len(words) - MOST_LISTED:,} more" if words[MOST_LISTED:] else ""
    return printable(", ".join(word[:LONGEST_VALUE] or "''" for word in words[:MOST_LISTED])) + more
