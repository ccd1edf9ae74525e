"""Makes `os.stat`, `os.listdir` and their like agree with what is served."""

from __future__ import annotations

import errno
import os
import posix
import stat

from .files import SETTLED_AFTER_S
from .later_modules import is_later_module, levels_below_code
from .older_copies import is_left_over
from .paths import link_target, status_of, text_of
from .stand_ins import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from .files import Files

PYTHON_ENDINGS = (".py", b".py")


def install(files: Files) -> None:
    listing = Listing(files)
    for name in ("stat", "lstat", "access", "listxattr", "listdir", "scandir"):
        replace(os, name, getattr(listing, name))


class Listing:
    def __init__(self, files: Files) -> None:
        self._files = files

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        files = self._files
        if files.may_be_kept(name := text_of(path)):
            # Most are the modules of libraries, which matter only if they are links. Locating one takes five calls.
            if (last := name.rpartition("/")[2]) not in files.names and last != "__init__.py":
                own = posix.stat(path, dir_fd=dir_fd, follow_symlinks=False)
                if not stat.S_ISLNK(own.st_mode):
                    return own
            place = files.locate(name, dir_fd, follow_symlinks)
            if status := self._served_status(place, follow_symlinks):
                return status
            # An editable install's finder asks this way whether `model` is a package. Other new files are not denied,
            # or a job could take one for missing, and write over it.
            if files.snapshot.text_of(place.replace("/__init__.py", ".py")) and is_later_module(files, place):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return posix.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> os.stat_result:
        return self.stat(path, dir_fd=dir_fd, follow_symlinks=False)

    def access(self, path: Any, mode: int, **options: Any) -> bool:
        if posix.access(path, mode, **options):
            return True
        status = self._status_if_gone(path, options.get("dir_fd"))
        return status is not None and status.st_mode >> 6 & mode == mode

    def listxattr(self, path: Any = None, *, follow_symlinks: bool = True) -> list[str]:
        """`shutil.copy2` asks for these."""
        return [] if self._status_if_gone(path, None) else posix.listxattr(path, follow_symlinks=follow_symlinks)

    def listdir(self, path: Any = None) -> list[Any]:
        if (folder := self._locate_folder(path)) not in self._files.children:
            real = posix.listdir(path)
            if levels_below_code(self._files, folder) is None:
                return real
            return [name for name in real if name[-3:] not in PYTHON_ENDINGS or not self._is_later(folder, name)]
        names = [os.fsdecode(name) for name in self._list_real(posix.listdir, path, folder)]
        names = [name for name in names if not self._is_later(folder, name)] + self._gone(folder, names)
        return [os.fsencode(name) for name in names] if _is_bytes(path) else list(names)

    def scandir(self, path: Any = None) -> Any:
        hides = not isinstance(path, int)  # `shutil.rmtree` lists by descriptor, and must find all that is there
        if (folder := self._locate_folder(path)) not in self._files.children:
            found = posix.scandir(path)
            if not hides or levels_below_code(self._files, folder) is None:
                return found
            shown = (e for e in found if e.name[-3:] not in PYTHON_ENDINGS or not self._is_later(folder, e.name))
            return _Entries(shown, found.close)  # it may be a folder of a million samples
        real = {os.fsdecode(entry.name): entry for entry in self._list_real(posix.scandir, path, folder)}
        entries = [
            _Entry(self, path, folder, name) if self._may_differ(f"{folder}/{name}") else entry
            for name, entry in real.items()
            if not (hides and self._is_later(folder, name))
        ]
        entries += [_Entry(self, path, folder, name) for name in self._gone(folder, real)]
        return _Entries(iter(entries), entries.clear)

    def _locate_folder(self, path: Any) -> str:
        if isinstance(path, int):
            return self._files.locate(".", path)
        name = "." if path is None else text_of(path)
        return self._files.locate(name and f"{name}/")

    def _list_real(self, list_folder: Callable[[Any], Iterable[Any]], path: Any, folder: str) -> list[Any]:
        try:
            return list(list_folder(path))
        except (FileNotFoundError, NotADirectoryError):
            if not self._files.has_code(folder):
                raise
        return []

    def _is_later(self, folder: str, listed: str | bytes) -> bool:
        if (path := f"{folder}/{(name := os.fsdecode(listed))}") in self._files.tracked_only_here:
            return is_left_over(self._files, path)
        if "." in name:
            return name.endswith(".py") and is_later_module(self._files, path)
        files, start = self._files, f"{folder}/{name}/__init__.py"
        return f"{folder}/{name}" not in files.children and bool(status_of(start)) and is_later_module(files, start)

    def _gone(self, folder: str, real_names: Iterable[str]) -> list[str]:
        names = set(self._files.children[folder]).difference(real_names)
        return sorted(name for name in names if self._served_status(f"{folder}/{name}"))

    def _may_differ(self, path: str) -> bool:
        if not (entry := self._files.snapshot.entry(path)):
            return False
        status = status_of(path)
        if self._files.view.settings["is_sent"]:
            return True
        return not status or status.st_size != entry.size or status.st_ctime > self._files.taken_at - SETTLED_AFTER_S

    def _status_if_gone(self, path: Any, dir_fd: int | None) -> os.stat_result | None:
        if not self._files.may_be_kept(name := text_of(path)):
            return None
        place = self._files.locate(name, dir_fd)
        return None if status_of(place) else self._served_status(place)

    def _served_status(self, path: str, follows_links: bool = True) -> os.stat_result | None:
        """Return the status of a kept file or folder, unless the real one will do."""
        files = self._files
        if path in files.children:
            real = status_of(path)
            if real and stat.S_ISDIR(real.st_mode):
                return None if not follows_links and link_target(path) else real
            return self._made_status(path, stat.S_IFDIR | 0o755, 0, None) if files.has_code(path) else None
        entry = files.served(path)
        if not entry or (not follows_links and link_target(path)):
            return None
        real = status_of(path)  # before the comparison, so that an edit after it does not show
        if not real or files.has_changed(path, entry):
            return self._made_status(path, stat.S_IFREG | stat.S_IMODE(entry.mode), entry.size, real)
        return real

    def _made_status(self, path: str, mode: int, size: int, real: os.stat_result | None) -> os.stat_result:
        at = self._files.taken_at
        if real and int(real.st_mtime) == int(at):  # or a cache such as pytest's would file old code under the new time
            at -= 1
        identity = (real.st_ino, real.st_dev) if real else (hash(path) % (1 << 62), 0)
        times = {f"st_{kind}time{unit}": time for kind in "amc" for unit, time in (("", at), ("_ns", int(at * 1e9)))}
        rest = {"st_blksize": 4096, "st_blocks": -(-size // 512), "st_rdev": 0}
        return os.stat_result((mode, *identity, 1, os.getuid(), os.getgid(), size, *[int(at)] * 3), {**times, **rest})


class _Entry:
    """An `os.DirEntry` for a file that is no longer as it was."""

    def __init__(self, listing: Listing, listed: Any, folder: str, name: str) -> None:
        self._listing, self._place = listing, f"{folder}/{name}"
        typed: Any = os.fsencode(name) if _is_bytes(listed) else name
        self.name = typed
        self.path: Any = typed if isinstance(listed, int) else os.path.join(listed or ".", typed)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._listing.stat(self._place, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_IFDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_IFREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_IFLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: int, follow_symlinks: bool) -> bool:
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow_symlinks).st_mode) == kind
        except FileNotFoundError:
            return False


class _Entries:
    def __init__(self, entries: Iterator[Any], close: Callable[[], None]) -> None:
        self._entries, self.close = entries, close

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_bytes(path: Any) -> bool:
    return path is not None and not isinstance(path, int) and isinstance(os.fspath(path), bytes)
