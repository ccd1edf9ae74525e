"""Finds the small data files that a command names and that are not sent, and tells whether the box has the same.

- Untracked data is not sent, so the job reads the box's. `submit` warns if a small file differs there, and the command
  or its script or config names it.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Mapping

from gpuco.cli.remote.channel import to_bytes
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.view import read_file

MOST_BYTES, MOST_NAMES, MOST_SCRIPTS = 1 << 20, 2000, 20
PATH_LIKE = re.compile(r"[\w./-]{1,255}")


def named_data(words: Iterable[str], named: Iterable[str], directory: str) -> list[str]:
    """Return the small files that the words name, or the scripts and configs among the `named` paths."""
    paths = list(dict.fromkeys(map(os.path.normpath, named)))[:MOST_NAMES]
    scripts = [path for path in paths if kinds.is_code(path)][:MOST_SCRIPTS]
    texts = [*words, *(os.fsdecode(read_file(path, MOST_BYTES) or b"") for path in scripts)]
    names = list(dict.fromkeys(name for text in texts for name in PATH_LIKE.findall(text) if "." in name))
    paths += (os.path.normpath(os.path.join(directory, name)) for name in names[:MOST_NAMES])
    return [path for path in dict.fromkeys(paths) if _is_small_input(path)]


def checksum_of(path: str) -> int | None:
    content = read_file(path, MOST_BYTES + 1)
    return None if content is None else zlib.crc32(content)


def differing(checksums: Mapping[str, int | None]) -> list[str]:
    """On the box, return the files that it lacks or has otherwise."""
    return [path for path, checksum in checksums.items() if checksum_of(os.fsdecode(to_bytes(path))) != checksum]


def _is_small_input(path: str) -> bool:
    if kinds.is_output(path) or kinds.is_credentials(path) or path.endswith((".log", ".out", ".err")):
        return False
    try:
        is_of_an_environment = os.access(path, os.X_OK) and "/bin/" in path
        return os.path.isfile(path) and os.path.getsize(path) <= MOST_BYTES and not is_of_an_environment
    except (OSError, ValueError):
        return False
