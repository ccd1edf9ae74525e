"""Finds where parameters were filled into an argument: `runs/1` and `runs/2` were `runs/{seed}`."""

from __future__ import annotations

import functools
import itertools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    Values = tuple[tuple[str, str], ...]

MOST_PATTERNS, LONGEST_TEXT = 256, 1000


def patterns_of(
    texts: Sequence[str | None], parameters: Sequence[dict[str, str]], sweeps: Sequence[object]
) -> list[str | None]:
    """Return one argument of each run, with its placeholders put back.

    A value can be in a text by chance, as 1 is in `resnet18`. So a pattern is taken only if it fits more of a sweep's
    parameter sets than the text itself does. A run that is alone in its sweep can take one that another sweep shows.
    """
    runs = [(sweep, text, tuple(its.items())) for sweep, text, its in zip(sweeps, texts, parameters, strict=True)]
    fitting: dict[tuple[object, str], set[Values]] = {}
    sizes: dict[object, set[Values]] = {}
    for sweep, text, values in runs:
        sizes.setdefault(sweep, set()).add(values)
        for pattern in _candidates(text, values):
            fitting.setdefault((sweep, pattern), set()).add(values)

    def likeliest(sweep: object, text: str | None, values: Values) -> str | None:
        return max(_candidates(text, values), key=lambda pattern: len(fitting[sweep, pattern]), default=None)

    patterns = list(itertools.starmap(likeliest, runs))
    shown = {pattern for pattern, text in zip(patterns, texts, strict=True) if pattern != text}
    return [
        next((each for each in _candidates(text, values) if each in shown), text) if len(sizes[sweep]) == 1 else pattern
        for pattern, (sweep, text, values) in zip(patterns, runs, strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def _candidates(text: str | None, values: Values) -> tuple[str, ...]:
    """Return the patterns that give the text, and first the text itself."""
    if text is None:
        return ()
    present = tuple((name, value) for name, value in values if value and value in text[:LONGEST_TEXT])
    places = sorted(
        (at, at + len(value), name)
        for name, value in present
        for at in range(min(len(text), LONGEST_TEXT))
        if text.startswith(value, at)
    )
    return tuple(itertools.islice(_patterns(text, 0, places), MOST_PATTERNS))


def _patterns(text: str, start: int, places: list[tuple[int, int, str]]) -> Iterator[str]:
    yield text[start:]
    for first, end, name in places:
        if first >= start:
            yield from (f"{text[start:first]}{{{name}}}{rest}" for rest in _patterns(text, end, places))
