"""Finds the folders of the packages that are installed as editable in a command's Python environment."""

from __future__ import annotations

import contextlib
import os
import posix

from gpuco.client.snapshot.hook.commands import is_python
from gpuco.client.snapshot.hook.view import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence


def editable_folders(words: Sequence[str], directory: str, environment: Mapping[bytes, bytes]) -> Iterator[str]:
    """gpuco's own folder is left out, since a job's client must be of the agent's version."""
    for packages in _package_folders(_prefix_of(words, directory, os.fsdecode(environment.get(b"PATH", b"")))):
        for name in _names_in(packages):
            if name.endswith((".pth", ".egg-link")) or (name.startswith("__editable__") and name.endswith(".py")):
                text = os.fsdecode(read_file(f"{packages}/{name}") or b"")
                paths = text.split("'") if name.endswith(".py") else text.splitlines()  # setuptools writes a dict
                folders = (os.path.realpath(path) for path in paths if path[:1] == "/" and os.path.isdir(path))
                yield from (folder for folder in folders if not __file__.startswith(f"{folder}/"))


def _prefix_of(words: Sequence[str], directory: str, search_path: str) -> str:
    if words[0] == "uv":
        return f"{directory}/.venv"
    program = next(filter(is_python, words[:1]), "python3")
    places = [program] if "/" in program else (f"{folder}/{program}" for folder in search_path.split(":"))
    found = next((path for place in places if os.path.isfile(path := os.path.join(directory, place))), "")
    return os.path.dirname(os.path.dirname(found))


def _package_folders(prefix: str) -> list[str]:
    versions = (name for name in _names_in(f"{prefix}/lib") if name.startswith("python3")) if prefix else ()
    return [f"{prefix}/lib/{name}/site-packages" for name in versions]


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(posix.listdir(folder))
    return []
