"""Takes a progress bar out of a line, and leaves the text around it."""

from __future__ import annotations

import re

_TQDM_COUNTS = r" ?[\d.]+\w?(?:/[\d.?]+\w?|\w*) \[[\d:]+(?:<[\d:?]+)?, *[^,\]]{0,30}"
_BAR = re.compile(
    rf"(?<!\d)\d{{1,3}}%(?:\|[^|]*(?:\|(?:{_TQDM_COUNTS})?|$)| [━─╸]{{5}}.*)|(?<![\w./]){_TQDM_COUNTS[2:]}"
)
_POSTFIX = re.compile(r"(?:[^\[\]]|\[[^\[\]]*\])*")


def without_bar(line: str) -> tuple[str | None, str]:
    """Return a bar's own text, from before it and from its postfix, and whatever else was printed after it."""
    if not ("%|" in line or "% ━" in line or "% ─" in line or "% ╸" in line or "/s" in line or "s/" in line):
        return None, line
    bar = _BAR.search(line)
    if not bar:
        return None, line
    postfix = _POSTFIX.match(line, bar.end())
    assert postfix is not None
    is_cut = postfix.end() == len(line)  # to the terminal's width, perhaps in the middle of a number
    values = postfix[0].rpartition(",")[0] if is_cut else postfix[0]
    return f"{line[: bar.start()].rstrip(': ')} {values}".rstrip(), line[postfix.end() + 1 :].lstrip()
