"""Reads a Python script and the project's modules that it imports, up to a bound, without parsing them."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gpuco.client.programs.files import Files

MAX_MODULES, MAX_CHARACTERS, MAX_LOOKUPS = 60, 1 << 19, 400
FRAMEWORKS = ("jax", "flax", "vllm", "sglang", "tensorflow", "keras", "torch")
CLOCKS = ("time", "monotonic", "perf_counter", "default_timer", "now", "utcnow")  # the functions that read one

# Strings of one line are matched too, and kept, since they may hold a # or three quotes.
_COMMENT_OR_STRING = re.compile(
    r"""#.*|"{3}[\s\S]*?(?:"{3}|\Z)|'{3}[\s\S]*?(?:'{3}|\Z)|("(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)"""
)
_IMPORT = re.compile(r"[\n;]([ \t]*)(?:from +([\w.]+) +import\b *(\([^()]*|[^\n;]*)|import +([^\n;]*))")
_FOR_TYPE_CHECKERS = re.compile(r"\nif (?:\w+\.)?TYPE_CHECKING:.*(?:\n(?:[ \t].*)?(?=\n|\Z))*")


class OwnModules:
    """The code that a script is made of, nearest first, and the other packages that it imports."""

    def __init__(self, text: str, folder: str, search_path: Sequence[str], files: Files) -> None:
        """`folder` is where the script's relative imports start."""
        self.codes: list[str] = []  # without comments and docstrings
        self.packages: set[str] = set()
        self.sure_packages: set[str] = set()  # imported outside any function or condition
        self._search_path = search_path
        self._found: dict[tuple[str, str], list[str]] = {}
        queue, seen, left = [(text, folder)], set[str](), MAX_CHARACTERS
        for its_text, its_folder in queue:
            self.codes.append(code := _bare_code(its_text))
            for path in self._follow_imports(code, its_folder):
                if path not in seen and len(seen) < MAX_MODULES and left > 0:
                    seen.add(path)
                    queue.append((files.text(path), os.path.dirname(path)))
                    left -= len(queue[-1][0])

    def _follow_imports(self, code: str, folder: str) -> Iterator[str]:
        """Note the packages that the code imports, and yield the files of the project's own modules."""
        for found in _IMPORT.finditer(without_strings(code) if ";" in code else code):
            indent, source, members, modules = found.groups("")
            names = [words[0] for part in (members or modules).lstrip("(").split(",") if (words := part.split())]
            for module in [source] if source else names:
                if levels := len(module) - len(module.lstrip(".")):
                    paths = self._files_of(module[levels:], os.path.normpath(folder + "/.." * (levels - 1)))
                else:
                    paths = self._files_of(module, "")
                    if is_library(paths, package := module.partition(".")[0]):
                        self.packages.add(package)
                        self.sure_packages.update(() if indent and found[0][0] == "\n" else [package])
                        continue
                yield from (path for path in paths if path.endswith(".py"))
                if source and paths and not paths[-1].endswith(".py"):  # a package, whose members may be modules
                    for name in filter(str.isidentifier, names):
                        yield from (path for path in self._files_of(name, paths[-1]) if path.endswith(".py"))

    def _files_of(self, module: str, folder: str) -> list[str]:
        """Look in that folder, or else along the search path."""
        if (module, folder) not in self._found and len(self._found) < MAX_LOOKUPS:
            each = (module_files(module, start) for start in ([folder] if folder else self._search_path))
            self._found[module, folder] = next(filter(None, each), [])
        return self._found.get((module, folder), [])


def module_files(module: str, folder: str) -> list[str]:
    """Return the files that an import from this folder runs, if any, and then a package's own folder."""
    paths = []
    for part in filter(None, module.split(".")):
        folder = os.path.join(folder, part)
        if os.path.isfile(f"{folder}/__init__.py"):
            paths.append(f"{folder}/__init__.py")
        elif os.path.isfile(f"{folder}.py"):
            return [*paths, f"{folder}.py"]
        elif not os.path.isdir(folder):
            return []
    return [*paths, folder]


def is_library(paths: Sequence[str], package: str) -> bool:
    """Whether an import that finds these files in the project, or none, is of a library all the same.

    A framework that is installed goes before a bare folder. A checkout of JAX, Flax, vLLM or SGLang has a version.py.
    """
    if not paths or package not in FRAMEWORKS:
        return not paths
    return not paths[0].endswith(".py") or os.path.isfile(paths[0].removesuffix("__init__.py") + "version.py")


def without_strings(code: str) -> str:
    return _COMMENT_OR_STRING.sub('""', code)


def _bare_code(text: str) -> str:
    """Keep the code's shape, so that it can still be parsed."""
    lines = "\n" + text.replace("\r\n", "\n").replace("\r", "\n")
    code = _COMMENT_OR_STRING.sub(lambda found: found[1] or ("" if found[0][0] == "#" else '""'), lines)
    return _FOR_TYPE_CHECKERS.sub("\nif False: pass", code).replace("\\\n", " ")
