"""Makes Python's own finder see the submitted modules, and keeps their bytecode apart from that of later edits.

The loader reads a module's source with `open`, which `opening.py` serves.
"""

from __future__ import annotations

import errno
import os
import posix
import sys
import time

from .files import SETTLED_AFTER_S
from .later_modules import is_later_module
from .listing import Listing
from .paths import status_of
from .stand_ins import drop_own_frames
from .view import CLOCK_TICK_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .files import Files

machinery: Any = sys.modules["_frozen_importlib_external"]  # `importlib` itself may not be loaded yet


def install(files: Files) -> None:
    system = _System(files)
    real_get_data = machinery.SourceFileLoader.get_data

    def path_stats(loader: Any, path: str) -> dict[str, float]:
        try:
            return system.stats_for_bytecode(path)
        except OSError:
            if (
                sys._getframe(1).f_code.co_name == "compile"
            ):  # `py_compile` must write a file, which then fits no source
                return {"mtime": 0, "size": 0}
            _quote_next_source(loader)
            raise

    def get_data(loader: object, path: str) -> Any:
        if path in system.doubtful_bytecode:
            system.doubtful_bytecode.discard(path)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), path)
        return real_get_data(loader, path)

    def open_resource(loader: Any, name: str) -> Any:
        return open(os.path.join(os.path.dirname(loader.path), name), "rb", buffering=0)

    machinery._os = system
    if hasattr(machinery.FileLoader, "open_resource"):  # before Python 3.10, and it goes past `open`
        machinery.FileLoader.open_resource = open_resource
    machinery.SourceFileLoader.path_stats, machinery.SourceFileLoader.get_data = path_stats, get_data
    for folder in list(sys.path_importer_cache):  # a `.pth` file's import may have listed it already
        if files.locate(f"{folder or '.'}/") in files.children:
            del sys.path_importer_cache[folder]


def quote_source(error: SyntaxError, source: bytes) -> None:
    """Make the error quote this source. The parser takes the line from the real file, where it may be mended by now."""
    try:
        compile(source, f"{error.filename}/", "exec", dont_inherit=True)
    except SyntaxError as exact:
        if exact.text and exact.lineno == error.lineno:
            for name in ("text", "offset", "end_offset"):
                setattr(error, name, getattr(exact, name, None))


def _quote_next_source(loader: Any) -> None:
    def source_to_code(source: bytes, *arguments: Any, **keywords: Any) -> Any:
        vars(loader).pop("source_to_code", None)
        try:
            return loader.source_to_code(source, *arguments, **keywords)
        except SyntaxError as error:
            quote_source(error, source)
            drop_own_frames(error)
            raise

    loader.source_to_code = source_to_code


class _System:
    """Takes the place of `posix` for the import system."""

    def __init__(self, files: Files) -> None:
        vars(self).update({name: value for name, value in vars(posix).items() if not hasattr(_System, name)})
        self._files, self._listing = files, Listing(files)
        self.doubtful_bytecode: set[str] = set()

    def listdir(self, path: str) -> list[str]:
        return self._listing.listdir(path)

    def scandir(self, path: str) -> Any:
        return self._listing.scandir(path)

    def stat(self, path: str) -> os.stat_result:
        status = self._listing.stat(path)
        name, files = os.fspath(path), self._files
        may_be_later = status.st_ctime >= files.taken_at - CLOCK_TICK_S or name.startswith(files.roots)
        if may_be_later and name.endswith(".py") and is_later_module(files, files.locate(name)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return status

    def stats_for_bytecode(self, name: str) -> dict[str, float]:
        """Return what a `.pyc` file must match. After an `OSError` the loader neither reads nor writes one."""
        files, name = self._files, os.fspath(name)
        status = posix.stat(name)
        path = files.locate(name) if status.st_ctime >= files.taken_at or name.rpartition("/")[2] in files.names else ""
        entry = files.served(path)
        if not entry:
            files.note_if_changed(path)
        if entry or files.snapshot.text_of(path):
            # A `.pyc` file knows its source only by its size and the second of its last change.
            settled_at = status.st_ctime + SETTLED_AFTER_S
            if time.time() < settled_at or (entry and files.has_changed(path, entry)):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), name)
            bytecode = machinery.cache_from_source(name)
            if (compiled := status_of(bytecode)) and compiled.st_mtime < settled_at:
                self.doubtful_bytecode.add(bytecode)
        return {"mtime": status.st_mtime, "size": status.st_size}
