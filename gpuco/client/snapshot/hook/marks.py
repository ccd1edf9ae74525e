"""Marks the files that a job writes, so that all of its user's jobs then read them as they are."""

from __future__ import annotations

import atexit
import os
import stat

from . import kinds
from .paths import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .files import Files


class Marks:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.open_paths: dict[int, list[str]] = {}  # by descriptor
        atexit.register(self._close_all)
        os.register_at_fork(after_in_child=self.open_paths.clear)  # the parent still has them open

    def needed_for(self, name: str, dir_fd: int | None = None, follows_links: bool = True) -> list[str]:
        """Return the paths to mark for a write that is about to happen: those that some snapshot may have."""
        files = self._files
        if kinds.is_data(name) and not files.may_be_kept(name):
            return []
        if not (path := files.locate(name, dir_fd, follows_links=False)):
            return []
        return list(filter(self._may_be_code, files.link_chain(path) if follows_links else [path]))

    def written(self, paths: list[str]) -> None:
        for path in paths:
            self._files.view.mark(path)

    def opened(self, descriptor: int, paths: list[str]) -> None:
        self.closed(descriptor)  # C code has closed the last file that had this number
        self.open_paths[descriptor] = paths
        self._files.held.update(paths)
        for path in paths:
            self._files.view.mark(path, is_open=True)

    def closed(self, descriptor: int) -> None:
        paths = self.open_paths.pop(descriptor, [])
        self._files.held.difference_update(paths)
        self.written(paths)

    def close_with(self, file: Any) -> None:
        """Touch the marks when the file object is closed."""
        raw = getattr(getattr(file, "buffer", file), "raw", file)
        descriptor = raw.fileno()
        if raw is file:  # a reference to itself would keep it open after its last use
            raw._gpuco_marks = _AtDeletion(self, descriptor)
            return

        def close() -> None:
            vars(raw).pop("close", None)
            if not raw.closed:
                self.closed(descriptor)
            raw.close()

        raw.close = close

    def _may_be_code(self, path: str) -> bool:
        files = self._files
        if kinds.is_output(path):  # it is read as it is now in any case
            return False
        if files.snapshot.text_of(path):
            return True
        if kinds.is_of_a_package(path):
            return False
        is_inside, is_source = path.startswith(files.roots), kinds.is_source(path)
        if is_inside and is_source:
            return True
        status = status_of(path) if is_inside or is_source or kinds.is_config(path) else None
        return status is not None and stat.S_ISREG(status.st_mode)

    def _close_all(self) -> None:
        for descriptor in list(self.open_paths):
            self.closed(descriptor)


class _AtDeletion:
    def __init__(self, marks: Marks, descriptor: int) -> None:
        self._marks, self._descriptor, self._paths = marks, descriptor, marks.open_paths.get(descriptor)

    def __del__(self) -> None:
        if self._marks.open_paths.get(self._descriptor) is self._paths:
            self._marks.closed(self._descriptor)
