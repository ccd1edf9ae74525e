"""Explains the refusal of a submission whose options were not all typed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from gpuco.common.errors import InputError
from gpuco.common.text import print_notice


@contextlib.contextmanager
def explaining(notices: Iterable[str], origin_of: Callable[[str], str | None]) -> Iterator[None]:
    """Print the notices. If the request is refused, add what `origin_of` says of the refusal's text."""
    for notice in notices:
        print_notice(notice)
    try:
        yield
    except InputError as error:
        if origin := origin_of(str(error)):
            raise InputError(f"{error} {origin}") from None
        raise
