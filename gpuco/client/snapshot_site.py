"""Makes a job run the code in its snapshot, although it runs in its user's directory.

A copy of this file is each snapshot's `sitecustomize`, so every Python that the job starts loads it. It must work in
any Python from 3.8 on, without gpuco.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".jl", ".R", ".lua")
CONFIG_ENDINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
OUTPUT_WORDS = {"o", "out", "output", "outfile", "save", "result", "results", "dump"}


def in_snapshot(path: str, root: str, tree: str) -> str | None:
    """Return the snapshot's copy of a file or a folder of the repository, if it has one."""
    relative = os.path.relpath(os.path.realpath(path), root)
    copy = os.path.normpath(os.path.join(tree, relative))
    # What git ignores is only a link to the original, as a virtual environment in the repository is.
    is_copied = relative.split(os.sep)[0] != os.pardir and os.path.exists(copy) and os.path.realpath(copy) == copy
    return copy if is_copied else None


def redirect(argv: list[str], root: str, tree: str, started_at: float) -> list[str]:
    """Replace the scripts and config files among a command's words with the snapshot's copies."""
    words: list[str] = []
    for word in argv:
        start, equals, path = word.rpartition("=")
        option = (start or (words[-1] if words and words[-1].startswith("-") else "")).lower()
        is_json_config = path.endswith(".json") and ("conf" in option or "conf" in path or "deepspeed" in option)
        is_input = path.endswith(SCRIPT_ENDINGS) or (not words and "/" in path)
        if path.endswith(CONFIG_ENDINGS) or is_json_config:  # unless the job has just written it
            is_input = not (os.path.exists(path) and os.stat(path).st_ctime > started_at)
        is_output = not OUTPUT_WORDS.isdisjoint(option.replace("_", "-").replace(".", "-").split("-"))
        copy = in_snapshot(path, root, tree) if is_input and not is_output and "\0" not in path else None
        words.append(start + equals + copy if copy else word)
    return words


class _Redirector:
    """Finds modules in the snapshot, whether a folder on sys.path or an editable install points at the repository."""

    def __init__(self, root: str, tree: str) -> None:
        self._root, self._tree = root, tree

    def finder_for_folder(self, folder: str) -> Any:
        if copy := in_snapshot(folder, self._root, self._tree):
            return sys.path_hooks[-1](copy)
        raise ImportError

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.has_location and (copy := in_snapshot(spec.origin or "", self._root, self._tree)):
            return spec_from_file_location(name, copy)
        return spec


def _install() -> None:
    site = os.path.dirname(os.path.realpath(__file__))
    root, tree = os.readlink(os.path.join(site, "root")), os.path.join(os.path.dirname(site), "tree")
    argv = getattr(sys, "argv", [])
    started_at = float(os.environ.get("GPUCO_SNAPSHOT_USED_AT", "inf"))
    redirected = redirect(argv, root, tree, started_at)  # as when a shell script runs `python train.py`
    is_gpuco = argv[1:2] in (["submit"], ["run"]) and os.path.basename(argv[0]) in ("gpuco", "-m")  # for another job
    if redirected != argv and not is_gpuco:
        with open("/proc/self/cmdline", "rb") as file:
            words = os.fsdecode(file.read()).split("\0")[:-1]
        first = 0 if words[-len(argv) :] == argv else 1  # for -m and -c, argv[0] is not a word of the command
        os.execv(sys.executable, [sys.executable, *words[1 : len(words) - len(argv) + first], *redirected[first:]])
    _load_the_usual_sitecustomize(site)
    redirector = _Redirector(root, tree)
    sys.path_hooks.insert(0, redirector.finder_for_folder)
    sys.meta_path.insert(0, redirector)
    sys.path_importer_cache.clear()


def _load_the_usual_sitecustomize(site: str) -> None:
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if os.path.realpath(folder) != site])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _install()
