"""Recognises secrets in the lines of a file."""

from __future__ import annotations

import re

from gpuco.common import secret_signs as signs
from gpuco.common.masking import Secrets

# A name and a literal. Code such as `token = tokens[0]` has none, and a word without a digit is most often a variable.
_SETTING = (
    r"""([\w.-]{3,80})["']?[ \t]*[:=][ \t]*(?:(["'])([^"'\s]{8,})\2|((?=\S*\d)[\w/+=@!%*-]{8,})[ \t\r,;]*(?:#|$))"""
)


def holds_a_secret(content: bytes) -> bool:
    return any(map(_is_secret, content.decode("latin-1").splitlines()))


def is_made_of_secrets(content: bytes, is_source: bool) -> bool:
    """Whether it is a file of credentials, whatever its name. Source with any other line in it is still code."""
    has_content = r"(?!\s*#)\s*\S" if is_source else r"(?!\s*#).*[:=] *[^\s{]"
    found = [_is_secret(line) for line in content.decode("latin-1").splitlines() if re.match(has_content, line)]
    return bool(found) and (all(found) if is_source else 2 * sum(found) > len(found))


def _is_secret(line: str) -> bool:
    if Secrets().mask_text(line) != line:
        return True
    return any(signs.is_secret(found[1], found[3] or found[4]) for found in re.finditer(_SETTING, line))
