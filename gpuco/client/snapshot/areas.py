"""Stores what has changed in a repository or a folder since the last submission from it."""

from __future__ import annotations

import contextlib
import io
import marshal
import os
import posix
import stat
import time
import zlib
from itertools import compress
from operator import ne

from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.packs import DELETED, NOT_KEPT, WITHHELD, pack_path
from gpuco.client.snapshot.hook.view import read_file
from gpuco.client.snapshot.selection import Selection
from gpuco.client.snapshot.signatures import MISSING, UNSURE, signature_of, signatures_of
from gpuco.client.snapshot.store import NAME_LENGTH, UNFINISHED, PackWriter, digest_of
from gpuco.common.limits import MAX_CODE_FILE_MIB, MAX_NEW_CODE_MIB, MAX_OTHER_FILE_MIB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LARGEST_CREDENTIALS_BYTES, CREDENTIALS_SIGNS = 2048, (b"key", b"token", b"secret", b"passw")
SCAN_FORMAT = 1  # a scan is only a cache, so one of another format is dropped
LONGEST_LINEAGE = 200  # then a pack lists all files again, so that reading a snapshot stays quick
REMEMBERED_CONTENTS = 20_000  # that files had before, for a change of branch
SCANS_SEARCHED, SEARCH_FROM_FILES = 8, 20  # for the contents of a new work tree or clone
VERSION_BITS = 64


class Area:
    """A scan's file begins with the name of its latest pack, so that the agent can drop the two together."""

    def __init__(self, store: str, root: str, key: str = "", served_at: str = "") -> None:
        """`key` tells apart the areas that have the same root. `served_at` is that root on another machine."""
        name = os.fsencode(root + key + served_at)
        self._store, self.root, self._served_at = store, root, served_at or root
        self._scan_path = f"{store}/scans/{zlib.crc32(name):08x}{zlib.adler32(name):08x}"
        scan = _read_scan(store, self._scan_path)
        self._scan = scan if scan and scan["root"] == root else _empty_scan(root)
        self._places: dict[str, str] | None = None  # by digest
        self._has_pack: dict[str, bool] = {}
        self._entries: list[str] | None = None
        self._root_fd, self._gives_up_at, self._searches = -1, 0.0, False
        self.problem: str | None = None
        self.apart: list[str] = []  # the folders in it that have areas of their own, from its root

    @property
    def repositories(self) -> list[str]:
        return [os.path.realpath(f"{self.root}/{name}") for name in self.apart]

    @property
    def paths(self) -> list[str]:
        return list(self._scan["paths"])

    @property
    def pack(self) -> str:
        return str(self._scan["pack"])

    @property
    def version(self) -> int:
        """The sum of a number for each file's path and content. Outputs do not count."""
        return int(self._scan["version"])

    def lacks(self, paths: list[str]) -> list[str]:
        """Return those of these absolute paths that are not among its files."""
        own: Any = self._scan["paths"]
        own, prefix = set(own) if len(paths) > 10 else own, self.root.rstrip("/") + "/"
        return [path for path in paths if not (path.startswith(prefix) and path[len(prefix) :] in own)]

    def update(self, gives_up_at: float, paths: list[str] | None = None) -> None:
        """Keep these files, or else all the code under its root."""
        scan, self._gives_up_at = self._scan, gives_up_at
        self._root_fd = posix.open(self.root, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)  # macOS lacks it
        try:
            selection = None if paths else Selection(self.root, self._root_fd, scan["selection"])
            if selection:
                paths = selection.update(gives_up_at)
                scan["selection"], self.apart = selection.state, selection.apart
                self.problem = selection.state["problem"]
            gone = self._adopt(paths) if paths is not None and paths != scan["paths"] else {}
            signatures = signatures_of(scan["paths"], self._root_fd)
            if gone or signatures != scan["signatures"] or not self.pack:
                self._keep(list(compress(range(len(signatures)), map(ne, signatures, scan["signatures"]))), gone)
            elif not (selection and selection.has_changed):
                return
        finally:
            os.close(self._root_fd)
        with contextlib.suppress(OSError):  # the next submission then reads the files again
            self._write_scan()

    def _all_entries(self) -> list[str]:
        if self._entries is None:
            self._entries = self._scan["entries"].split("\0") if self._scan["paths"] else []
        return self._entries

    def _adopt(self, paths: list[str]) -> dict[str, str]:
        """Change to a new list of files. Return the entries of those that have left it."""
        scan = self._scan
        signatures = dict(zip(scan["paths"], scan["signatures"], strict=True))
        entries = dict(zip(scan["paths"], self._all_entries(), strict=True))
        self._entries = [entries.pop(path, DELETED) for path in paths]
        scan["paths"], scan["signatures"] = paths, [signatures.get(path, UNSURE) for path in paths]
        return {path: entry for path, entry in entries.items() if entry}

    def _keep(self, positions: list[int], gone: dict[str, str]) -> None:
        scan, entries, changes = self._scan, self._all_entries(), dict[str, str]()
        self._searches = len(positions) >= SEARCH_FROM_FILES or bool(gone)
        for path, entry in gone.items():
            self._note_change(path, entry, DELETED, changes)
        with PackWriter(self._store) as pack:
            for position in positions:
                path, before = scan["paths"][position], entries[position]
                scan["signatures"][position], entries[position] = self._look_at(path, before, pack)
                if entries[position] != before:
                    self._note_change(path, before, entries[position], changes)
            if changes or not self.pack:
                if amends := self.pack and scan["lineage"] < LONGEST_LINEAGE:
                    pack.finish(self._served_at, self.pack, changes)
                else:
                    listed = compress(zip(scan["paths"], entries, strict=True), entries)
                    pack.finish(self._served_at, "", dict(listed))
                scan["pack"], scan["lineage"] = pack.name, scan["lineage"] + 1 if amends else 1

    def _note_change(self, path: str, before: str, after: str, changes: dict[str, str]) -> None:
        scan, changes[path] = self._scan, after
        scan["version"] = (scan["version"] + _share(path, after) - _share(path, before)) % (1 << VERSION_BITS)
        if len(before) > 1:
            scan["former"].append(before)

    def _look_at(self, path: str, before: str, pack: PackWriter) -> tuple[int, str]:
        """Return the file's signature and its entry."""
        now = time.time()
        try:
            status = posix.stat(path, dir_fd=self._root_fd, follow_symlinks=False)
            is_link = stat.S_ISLNK(status.st_mode)
            status = posix.stat(path, dir_fd=self._root_fd) if is_link else status
        except OSError:
            return MISSING, DELETED
        signature, absolute = signature_of(status, now), f"{self.root.rstrip('/')}/{path}"
        if not stat.S_ISREG(status.st_mode):
            return signature, DELETED
        if is_link and kinds.is_credentials(os.path.realpath(absolute)):
            return signature, WITHHELD
        is_code = (kinds.is_code(path) and not path.endswith(".json")) or path.endswith(".ipynb")
        if status.st_size > (MAX_CODE_FILE_MIB if is_code else MAX_OTHER_FILE_MIB) << 20:
            is_program = status.st_mode & stat.S_IXUSR and "." not in path.rpartition("/")[2]
            return signature, NOT_KEPT if is_code or is_program else WITHHELD
        if time.monotonic() > self._gives_up_at or pack.size > MAX_NEW_CODE_MIB << 20:
            self.problem = f"{self.root} has more new files than can be kept at once"
            return UNSURE, NOT_KEPT
        content = read_file(absolute)
        if content is None or _holds_credentials(path, content):
            return signature, WITHHELD
        digest = digest_of(content)
        place = before.split(" ", 2)[2] if before.startswith(digest) else self._place_of(digest, content, pack)
        return signature, f"{digest} {status.st_mode & 0o777:o} {place}"

    def _place_of(self, digest: str, content: bytes, pack: PackWriter) -> str:
        """Store the content, unless a pack has it already."""
        if self._places is None:
            known = [*self._scan["former"]]
            if self._searches:
                known += self._all_entries() if self.pack else _entries_of_others(self._store)
            self._places = {each[:40]: each for each in known if len(each) > 1}
        if known_entry := self._places.get(digest):
            _, _, holder, rest = known_entry.split(" ", 3)
            if holder not in self._has_pack:
                self._has_pack[holder] = holder == pack.name or os.access(pack_path(self._store, holder), os.F_OK)
            if self._has_pack[holder]:
                return f"{holder} {rest}"
        self._places[digest] = f"{digest} 0 {(place := pack.add(content))}"
        return place

    def _write_scan(self) -> None:
        scan = self._scan
        if self._entries is not None:
            scan["entries"] = "\0".join(self._entries)
        scan["former"] = list(dict.fromkeys(reversed(scan["former"])))[:REMEMBERED_CONTENTS][::-1]
        unfinished = f"{self._scan_path}-{os.urandom(4).hex()}{UNFINISHED}"
        with io.FileIO(posix.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            data = marshal.dumps(scan | {"paths": "\0".join(scan["paths"])})
            file.write(b"%b%08x%b" % (self.pack.encode(), zlib.crc32(data), data))
        posix.rename(unfinished, self._scan_path)


def version_text(areas: list[Area]) -> str:
    return f"{sum(area.version for area in areas) % (1 << VERSION_BITS):016x}"[:8]


def _holds_credentials(path: str, content: bytes) -> bool:
    """Whether its content keeps it out of the snapshot.

    A file also counts as credentials if it has a private key, or little but secrets. Credentials are in no diff, and go
    to no other machine. A key that is pasted into a script is kept with it, in a folder that only you can read. A diff
    leaves that script out.
    """
    if kinds.holds_a_private_key(path, content):
        return True
    if len(content) > LARGEST_CREDENTIALS_BYTES or not any(map(content.lower().__contains__, CREDENTIALS_SIGNS)):
        return False
    from gpuco.client.snapshot.credentials import is_made_of_secrets  # `re` would slow every submission

    return is_made_of_secrets(content, kinds.is_source(path))


def _empty_scan(root: str) -> dict[str, Any]:
    scan = {"format": SCAN_FORMAT, "root": root, "pack": "", "lineage": 0, "version": 0, "selection": None}
    return scan | {"paths": [], "signatures": [], "entries": "", "former": []}


def _read_scan(store: str, path: str) -> dict[str, Any] | None:
    data, start = memoryview(read_file(path) or b""), NAME_LENGTH + 8
    if data[NAME_LENGTH:start] != b"%08x" % zlib.crc32(data[start:]) or len(data) <= start:  # as after a power cut
        return None
    try:
        scan: dict[str, Any] = marshal.loads(data[start:])
    except (EOFError, ValueError, TypeError):  # another Python wrote it
        return None
    if scan["format"] != SCAN_FORMAT or not os.access(pack_path(store, scan["pack"]), os.F_OK):
        return None
    return scan | {"paths": scan["paths"].split("\0") if scan["paths"] else []}


def _entries_of_others(store: str) -> list[str]:
    dated = []
    for each in posix.scandir(f"{store}/scans"):
        with contextlib.suppress(OSError):
            dated.append((each.stat().st_mtime, each.path))
    scans = (_read_scan(store, path) for _, path in sorted(dated)[-SCANS_SEARCHED:])
    return [entry for scan in scans if scan for entry in scan["entries"].split("\0")]


def _share(path: str, entry: str) -> int:
    if len(entry) <= 1 or kinds.is_output(path):
        return 0
    return int(entry[:16], 16) * (2 * zlib.crc32(os.fsencode(path)) + 1)
