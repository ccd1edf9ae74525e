"""Decides which files a job reads as they were submitted, and which as they are now."""

from __future__ import annotations

import marshal
import os
import posix
import sys
import time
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
        is_sent: bool  # it came from another machine, so even the old files here may be no part of it
        tracked_only_here: list[str]  # then, the code that this machine's git tracks and that did not come
        windows: list[tuple[float, float]]  # in which the jobs ran that this one comes after
        rewrites_from: float  # since when its own command may change any file, as `git pull` does
        own_outputs: list[str]  # the files that its shell code writes
        named: list[str]  # the files that its command hands to Python


RUN_VARIABLE = "GPUCO_CODE_RUN"  # names an attempt's folder, which has these files
SETTINGS_FILE, READ_LIVE_FILE = "settings", "read-live"
OPENED_FILE, OTHERS_FILE = "opened", "others"  # what it has opened for writing, and when it ran other programs
SAVED_FILE = "saved"  # the copies of later versions that it has overwritten
GAP_FILE = "gap"  # it is there while other programs may run between two Pythons, and dated from when they began
TABLE_REMEMBERED_S = 90 * 86400
CLOCK_TICK_S = 0.01  # by which a file's times can lag
MARSHAL_VERSION = 4  # which every Python from 3.4 on reads


class View:
    def __init__(self, run_folder: str, settings: Settings | None = None) -> None:
        self.run_folder = run_folder
        self.settings: Settings = settings or marshal.loads(read_file(f"{run_folder}/{SETTINGS_FILE}") or b"")
        self.snapshot = Snapshot(self.settings["store"], self.settings["packs"])
        self._opened: set[str] = set()
        self._unmarked: set[str] = set()

    def is_live(self, path: str) -> bool:
        """Whether a job has written the file since the submission, as far as can be told.

        - A job's Python has written it, or an executor's client has and it is not kept source.
        - A job's shell code redirects into it, or gives it to `cp`, `tee`, `sed -i` or the like.
        - It is named as a table of results, and is not in a folder of configs.
        - It is a table that a job has read and written back lately.
        - It is a new module, or neither source nor a config, and it changed while the job ran another program, such as
          `make`. A config that `make` writes counts as your own edit.
        - It changed while the job ran, and the job has loaded a library that writes such files in compiled code.
        - It is not kept source, and it changed while a job ran that this one comes `--after`. With `--after-any`, that
          holds only after live code.
        """
        settings = self.settings
        if kinds.is_output(path) or path in settings["own_outputs"] or self.is_marked(path):
            return True
        try:
            changed_at = posix.stat(path).st_ctime
        except OSError:
            return False
        if changed_at >= settings["rewrites_from"]:
            return True
        if settings["is_sent"] and not self._is_setting(path) and self.is_marked(f"table {path}"):
            return True  # the other machine's copy lacks what earlier jobs have added
        if changed_at <= settings["taken_at"] - CLOCK_TICK_S:
            return False
        if kinds.is_source(path) and self.snapshot.entry(path):  # an edit, far more likely than another job's work
            return False
        if posix.access(mark_path(settings["store"], clients_key(path, settings["taken_at"])), os.F_OK):
            return True
        if changed_at > settings["taken_at"] and any(start <= changed_at <= end for start, end in settings["windows"]):
            return True
        return self._was_written_unseen(path, changed_at)

    def has_changed(self, path: str, entry: Entry) -> bool:
        return read_file(path, entry.size + 1) != self.snapshot.content(entry)

    def note_read_live(self, path: str) -> None:
        """Record that the job has read a changed file as it is now."""
        self._append(READ_LIVE_FILE, path)

    def note_saved(self, copy: str) -> None:
        self._append(SAVED_FILE, copy)

    def begin_gap(self) -> None:
        """Say that programs other than Python may run from now on."""
        self._append(GAP_FILE, "")

    def end_gap(self) -> bool:
        """Record the time since `begin_gap`. Return whether there was one."""
        try:
            began_at = posix.stat(path := f"{self.run_folder}/{GAP_FILE}").st_mtime
            self.note_others(began_at, time.time())
            posix.unlink(path)
        except OSError:
            return False
        return True

    def note_others(self, start: float, end: float) -> None:
        """Record a time in which the job ran programs that are not Python, and whose writes leave no mark."""
        self._append(OTHERS_FILE, f"{start} {end}")

    def ran_others_at(self, moment: float) -> bool:
        spans = (map(float, record.split()) for record in self.records(OTHERS_FILE))
        return any(start - CLOCK_TICK_S <= moment <= end for start, end in spans)

    def mark(self, path: str, is_open: bool = False, lasts_s: float = 0.0) -> None:
        """Record that the job has written the file. While it has it open, the mark names the attempt's folder."""
        if is_open and path not in self._opened:
            self._opened.add(path)
            self._append(OPENED_FILE, path)
        try:
            descriptor = posix.open(mark_path(self.settings["store"], path), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                now = time.time() + lasts_s  # the kernel's own stamp could be a tick older than a submission before it
                os.ftruncate(descriptor, os.write(descriptor, os.fsencode(self.run_folder) if is_open else b""))
                os.utime(descriptor, (now, now))
            finally:
                posix.close(descriptor)
        except OSError:  # the disk is full, and this process at least must read what it has written
            self._unmarked.add(path)

    def mark_as_table(self, path: str) -> None:
        """Record that jobs read the file and write it back, so that those of later submissions read it as it is too."""
        if not self._is_setting(path):
            self.mark(f"table {path}", lasts_s=TABLE_REMEMBERED_S)

    def close_marks(self) -> None:
        """At the attempt's end, touch the marks of the files that were open when their process was killed."""
        for path in set(self.records(OPENED_FILE)):
            if read_file(mark_path(self.settings["store"], path)) == os.fsencode(self.run_folder):
                self.mark(path)

    def is_marked(self, path: str) -> bool:
        """Whether a job has recorded a write since the submission. A moved folder's path ends in a slash."""
        mark = mark_path(self.settings["store"], path)
        try:
            status = posix.stat(mark)
        except OSError:
            return path in self._unmarked
        if status.st_mtime >= self.settings["taken_at"] or path in self._unmarked:
            return True
        if not status.st_size:
            return False
        writer = read_file(mark)
        return not writer or posix.access(writer, os.F_OK)  # empty if it was closed just now

    def records(self, name: str) -> list[str]:
        return os.fsdecode(read_file(f"{self.run_folder}/{name}") or b"").split("\0")[:-1]

    def _is_setting(self, path: str) -> bool:
        return kinds.is_typed_by_people(path) or (kinds.is_config(path) and path in self.settings["named"])

    def _was_written_unseen(self, path: str, changed_at: float) -> bool:
        """Other programs and compiled code leave no mark. So go by the kind of file, and by what ran at that moment."""
        loaded = (endings for module, endings in kinds.NATIVE_WRITERS.items() if module in sys.modules)
        is_native = any(map(path.endswith, loaded)) and changed_at >= self._started_at() - CLOCK_TICK_S
        if not is_native and self._is_setting(path):
            return False
        if is_native or self.ran_others_at(changed_at):
            self.mark(path)
            return True
        return self.is_marked(f"table {path}")

    def _started_at(self) -> float:
        try:
            return posix.stat(f"{self.run_folder}/{SETTINGS_FILE}").st_mtime
        except OSError:
            return float("inf")

    def _append(self, name: str, record: str) -> None:
        try:
            descriptor = posix.open(f"{self.run_folder}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, os.fsencode(record) + b"\0")
            finally:
                posix.close(descriptor)
        except OSError:  # the job has ended or the disk is full, and neither is a reason to fail a read
            return


def usual_settings(store: str, packs: list[str], taken_at: float) -> Settings:
    return {
        "store": store,
        "packs": packs,
        "taken_at": taken_at,
        "is_whole": True,
        "is_sent": False,
        "tracked_only_here": [],
        "windows": [],
        "rewrites_from": float("inf"),
        "own_outputs": [],
        "named": [],
    }


def clients_key(path: str, taken_at: float) -> str:
    """Return what an executor's client marks when it writes the file. Only the jobs of its snapshot heed that."""
    return f"{taken_at} {path}"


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
        posix.close(descriptor)
