"""Opens the submitted copy of a file for reading, and the real file for writing."""

from __future__ import annotations

import fcntl
import io
import os
import posix

from . import kinds
from .files import LINK_TAILS, unnamed_file
from .paths import text_of
from .stand_ins import drop_own_frames, replace
from .writing import in_restored_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .files import Files
    from .marks import Marks

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT


def install(files: Files, marks: Marks) -> None:
    opener = _Opener(files, marks)
    replace(io, "open", _quick_open(files.names, opener), hides_itself=True)
    replace(os, "open", _quick_os_open(files.names, opener), hides_itself=True)
    replace(os, "close", opener.close)
    for name in ("flock", "lockf"):
        replace(fcntl, name, opener.locking(getattr(fcntl, name)))


def _quick_open(names: set[str], careful: _Opener) -> Callable[..., Any]:
    """Return `open`. A data loader calls it for each sample, so it calls no other Python function for those."""
    real, fspath = careful.real_open, os.fspath

    def open(
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Any = None,
    ) -> Any:
        try:
            if type(file) is not str and hasattr(file, "__fspath__"):
                file = fspath(file)
            if (
                type(file) is str
                and mode in ("rb", "r", "rt")
                and file.rpartition("/")[2] not in names
                and file[-3:] not in LINK_TAILS
            ):
                return real(file, mode, buffering, encoding, errors, newline, closefd, opener)
            return careful.open(file, mode, (buffering, encoding, errors, newline, closefd), opener)
        except BaseException as error:
            drop_own_frames(error)
            raise

    return open


def _quick_os_open(names: set[str], careful: _Opener) -> Callable[..., int]:
    real = posix.open

    def open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        try:
            is_plain = type(path) is str and not flags & WRITING_FLAGS
            if is_plain and path.rpartition("/")[2] not in names and path[-3:] not in LINK_TAILS:
                return real(path, flags, mode, dir_fd=dir_fd)
            return careful.os_open(path, flags, mode, dir_fd)
        except BaseException as error:
            drop_own_frames(error)
            raise

    return open


class _Opener:
    def __init__(self, files: Files, marks: Marks) -> None:
        self._files, self._marks = files, marks
        self.real_open: Callable[..., Any] = io.open
        self._copies: dict[int, tuple[str, os.stat_result]] = {}  # by descriptor; most are closed by now

    def open(self, file: Any, mode: str, options: tuple[Any, ...], opener: Any) -> Any:
        if opener is None:  # a program's own calls `os.open`
            opener = self._open_as_usual
        opened = self.real_open(file, mode, *options, opener)
        if self._marks.open_paths and options[-1] and opened.fileno() in self._marks.open_paths:
            self._marks.close_with(opened)
        return opened

    def os_open(self, path: Any, flags: int, mode: int, dir_fd: int | None) -> int:
        files, name = self._files, text_of(path)
        if not name or flags & (os.O_DIRECTORY | os.O_PATH):
            return posix.open(path, flags, mode, dir_fd=dir_fd)
        follows_links = not flags & os.O_NOFOLLOW
        place = files.locate(name, dir_fd, follows_links) if files.may_be_kept(name) else ""
        if not flags & WRITING_FLAGS:
            copy = self._open_copy(place) if place else None
            return posix.open(path, flags, mode, dir_fd=dir_fd) if copy is None else copy
        if place and not flags & (os.O_WRONLY | os.O_TRUNC):
            files.note_if_changed(place)
        written = self._marks.needed_for(name, dir_fd, follows_links)
        descriptor = in_restored_folder(files, name, dir_fd, lambda: posix.open(path, flags, mode, dir_fd=dir_fd))
        if written:
            self._marks.opened(descriptor, written)
        return descriptor

    def close(self, fd: int) -> None:
        if fd in self._marks.open_paths:
            self._marks.closed(fd)
        posix.close(fd)

    def locking(self, lock: Callable[..., Any]) -> Callable[..., Any]:
        """Make the function lock the real file. A lock on a copy would keep nobody out."""

        def lock_real_file(file: Any, *arguments: Any) -> Any:
            descriptor = file.fileno() if hasattr(file, "fileno") else file
            if copy := self._copies.pop(descriptor, None):
                self._switch_to_real_file(descriptor, *copy)
            return lock(file, *arguments)

        return lock_real_file

    def _open_as_usual(self, path: Any, flags: int) -> int:
        return self.os_open(path, flags, 0o666, None)

    def _open_copy(self, path: str) -> int | None:
        files = self._files
        entry = files.served(path)
        if not entry:
            files.note_if_changed(path)
            return None
        # Code comes from the copy even if it is unchanged, since an edit can come between this check and the read.
        if not (kinds.is_source(path) or kinds.is_config(path) or files.has_changed(path, entry)):
            return None
        content = files.content(path, entry)
        if content is None:
            return None
        descriptor = unnamed_file(content, files.view.run_folder)
        self._copies[descriptor] = path, os.fstat(descriptor)
        return descriptor

    def _switch_to_real_file(self, descriptor: int, path: str, copy: os.stat_result) -> None:
        if not os.path.samestat(os.fstat(descriptor), copy) or os.fstat(descriptor).st_nlink:
            return
        self._files.note_if_changed(path)
        try:
            real = posix.open(path, os.O_RDONLY)
        except OSError:
            return
        os.lseek(real, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(real, descriptor, os.get_inheritable(descriptor))
        posix.close(real)
        self._files.held.add(path)
