"""Lays out Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


def blocks(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table without its empty columns, or nothing if it has no row."""
    cells = list(rows)
    used = [column for column in range(len(headers)) if any(row[column] for row in cells)]
    lines = [" | ".join(row[column].replace("|", r"\|") for column in used) for row in (headers, *cells)]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join((head, "|---" * len(used) + "|", *body)) if cells else ""


def code_block(text: str) -> str:
    return f"```sh\n{text.strip()}\n```"


def anchor(heading: str) -> str:
    """Return the name by which GitHub links to a heading."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def escaped(text: str) -> str:
    """Make text that was written for a terminal look the same in Markdown. What is in backticks stays code."""
    return re.sub(r"`[^`]*`|[*<~$]", lambda match: match[0] if match[0][0] == "`" else f"\\{match[0]}", text)


def sentence(text: str) -> str:
    """Turn a line of help into a sentence. Names that start in lower case keep that."""
    is_word = re.match(r"(?!gpuco|nvidia)[a-z]+(?:[ ,:;']|$)", text)
    return (text[0].upper() + text[1:] if is_word else text) + ("" if text.endswith(".") else ".")


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
