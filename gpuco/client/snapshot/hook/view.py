"""Decides which files a job reads as they were submitted, and which as they are now."""

from __future__ import annotations

import marshal
import os
import posix
import zlib

from . import kinds
from .packs import Entry, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Settings(TypedDict):
        store: str
        packs: list[str]
        taken_at: float  # these times are on the clock that dates files
        is_whole: bool  # if not, a file that the snapshot lacks may have been there all the same
        windows: list[tuple[float, float]]  # in which the jobs ran that this one comes after
        rewrites_from: float  # since when its own command may change any file, as `git pull` does
        own_outputs: list[str]  # the files that its shell code writes


RUN_VARIABLE = "GPUCO_CODE_RUN"  # names an attempt's folder, which has these two files
SETTINGS_FILE, READ_LIVE_FILE = "settings", "read-live"
MARSHAL_VERSION = 4  # which every Python from 3.4 on reads


class View:
    def __init__(self, run_folder: str, settings: Settings | None = None) -> None:
        self.run_folder = run_folder
        self.settings: Settings = settings or marshal.loads(read_file(f"{run_folder}/{SETTINGS_FILE}") or b"")
        self.snapshot = Snapshot(self.settings["store"], self.settings["packs"])

    def is_live(self, path: str) -> bool:
        """Whether a job has written the file since the submission, as far as can be told."""
        settings = self.settings
        if kinds.is_output(path) or path in settings["own_outputs"] or self._is_marked(path):
            return True
        try:
            changed_at = posix.stat(path).st_ctime
        except OSError:
            return False
        if changed_at >= settings["rewrites_from"]:
            return True
        if kinds.is_source(path) and self.snapshot.entry(path):  # an edit, far more likely than another job's work
            return False
        return changed_at > settings["taken_at"] and any(
            start <= changed_at <= end for start, end in settings["windows"]
        )

    def has_changed(self, path: str, entry: Entry) -> bool:
        return read_file(path, entry.size + 1) != self.snapshot.content(entry)

    def note_read_live(self, path: str) -> None:
        """Record that the job has read a changed file as it is now."""
        descriptor = posix.open(f"{self.run_folder}/{READ_LIVE_FILE}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, os.fsencode(path) + b"\0")
        finally:
            os.close(descriptor)

    def _is_marked(self, path: str) -> bool:
        try:
            status = posix.stat(mark_path(self.settings["store"], path))
        except OSError:
            return False
        return status.st_size > 0 or status.st_mtime >= self.settings["taken_at"]


def mark_path(store: str, path: str) -> str:
    """Return the file whose time says when a job last wrote this one. It is empty unless the job still has it open."""
    name = os.fsencode(path)
    return f"{store}/written/{zlib.crc32(name):08x}{zlib.crc32(name[::-1]):08x}"


def read_file(path: str, most_bytes: int = 1 << 30) -> bytes | None:
    """Return what a regular file really holds, or None if it cannot be read."""
    try:
        descriptor = posix.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError):
        return None
    try:
        return os.pread(descriptor, min(most_bytes, os.fstat(descriptor).st_size), 0)
    except OSError:
        return None
    finally:
        os.close(descriptor)
