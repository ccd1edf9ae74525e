"""Follows a Python script's imports and the configs that it names, as far as its text shows them."""

from __future__ import annotations

import glob
import itertools
import os
import re

from gpuco.client.snapshot.hook.kinds import CONFIG_ENDINGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gpuco.client.programs.files import Files

MAX_FILES = 2000
_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\([^)]*\)|(?:[ \t\w.,*]|\\\n)+)")
_CONFIG = re.compile(rf"""["']([^"'\s]+(?:{"|".join(map(re.escape, CONFIG_ENDINGS))}))["']""")
_HYDRAS_FOLDER = re.compile(r"""\bconfig_path\s*=\s*["']([^"'\n]+)["']""")


def reached_from(scripts: Sequence[str], code: str, directory: str, python_path: str, files: Files) -> list[str]:
    """Return the scripts, and the user's own files that they lead to, or the code of a `python -c`."""
    extra = (os.path.join(directory, folder) for folder in ("", "src", *python_path.split(":")))
    roots = list(dict.fromkeys((*map(os.path.dirname, scripts), *extra)))
    found, unread = dict.fromkeys(scripts), [*scripts, ""]
    while unread and len(found) < MAX_FILES:
        text, folder = (files.text(path), os.path.dirname(path)) if (path := unread.pop()) else (code, directory)
        for each in map(os.path.normpath, (*_modules(text, folder, roots), *_configs(text, folder, directory))):
            if each not in found and files.is_file(each):
                found[each] = None
                unread += [each] * each.endswith(".py")
    return list(found)


def _modules(text: str, folder: str, roots: Sequence[str]) -> Iterator[str]:
    """Yield each path at which an imported module, or a package around it, may be."""
    for package, listed in _IMPORT.findall(text):
        level = len(package) - len(package.lstrip("."))
        for item in re.sub(r"#.*|[()\\]", "", listed).split(","):
            parts = [part for part in (*package.split("."), *"".join(item.split()[:1]).split(".")) if part]
            for root in [folder + "/.." * (level - 1)] if level else roots:
                for count in range(1, len(parts) + 1):
                    yield from (os.path.join(root, *parts[:count]) + ending for ending in (".py", "/__init__.py"))


def _configs(text: str, folder: str, directory: str) -> Iterator[str]:
    yield from (os.path.join(start, name) for name in _CONFIG.findall(text) for start in (directory, folder))
    for name in _HYDRAS_FOLDER.findall(text):
        pattern = os.path.join(glob.escape(os.path.join(folder, name)), "**", "*.yaml")
        yield from itertools.islice(glob.iglob(pattern, recursive=True), MAX_FILES)
