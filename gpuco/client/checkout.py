"""Tells the agent which repository a directory belongs to, so that its worktrees and clones share what is learned.

A repository is known by its *marks*. Two checkouts that have a mark in common are of one repository.
"""

from __future__ import annotations

import contextlib
import os

from gpuco.client import git
from gpuco.common.paths import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

MAX_CACHED, MAX_NAMED_FOLDERS = 200, 20


def checkout_of(directory: str, programs: Iterable[str] = ()) -> tuple[list[str], str, list[str]] | None:
    """Return the marks of its repository, its path in the checkout, and the roots of checkouts. None if it is in none.

    `programs` are the programs and scripts that are run there. They may name this checkout by another path, or
    another checkout of the repository, such as the one that has the virtual environment.
    """
    if not ((root := git.find_root(directory)) and (marks := _marks_of(root))):
        return None
    paths = (os.path.normpath(os.path.join(directory, each)) for each in programs if each.startswith(("/", "../")))
    folders = list(dict.fromkeys(map(os.path.dirname, paths)))[:MAX_NAMED_FOLDERS]
    named = dict.fromkeys(other for other in map(git.find_root, folders) if other and other != root)
    roots = [root, *(other for other in named if not set(marks).isdisjoint(_marks_of(other)))]
    return marks, directory[len(root) :].lstrip("/"), roots


def _marks_of(root: str) -> list[str]:
    """Git is asked once for each repository, and again only after its first commit or a change to its config."""
    folder = git.common_folder(git.git_folder(root))
    if not (config := _version_of(f"{folder}/config")):
        return []
    key = f"{config}/{_version_of(f'{folder}/shallow')}/{os.path.exists(f'{folder}/logs/HEAD')}"
    path = os.path.join(Home().own_dir, "repositories")
    cached = {words[0]: words[1:] for line in _read(path).splitlines() if (words := line.split())}
    if key in cached:
        return cached[key]
    from gpuco.client.repository_marks import find_marks

    cached[key] = find_marks(folder)
    _write(path, [" ".join((name, *marks)) for name, marks in cached.items()][-MAX_CACHED:])
    return cached[key]


def _version_of(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino:x}-{status.st_ctime_ns:x}"


def _read(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="ignore") as file:
            return file.read()
    except OSError:
        return ""


def _write(path: str, lines: list[str]) -> None:
    temporary = f"{path}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(temporary, "x", encoding="ascii") as file:
            file.write("\n".join(lines))
        os.replace(temporary, path)
    except OSError:  # git is then asked again
        with contextlib.suppress(OSError):
            os.unlink(temporary)
