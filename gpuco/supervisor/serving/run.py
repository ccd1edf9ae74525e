"""Keeps an attempt's folder in its user's store, through which the supervisor and the hook tell each other things."""

from __future__ import annotations

import contextlib
import functools
import marshal
import os
import time

from gpuco.client import git, host_call
from gpuco.client.command import HOST_CALL
from gpuco.client.snapshot import hook_files, store
from gpuco.client.snapshot.hook import kinds, view
from gpuco.client.snapshot.hook.view import View
from gpuco.client.submission import from_wire, to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuco.attempt.messages import Spec


class Run:
    def __init__(self, spec: Spec, note_temporary: Callable[[list[str]], None]) -> None:
        """`note_temporary` is told each path before it is made."""
        code, self._note_temporary = spec["code"], note_temporary
        self.root, self._store = os.fsdecode(from_wire(code["root"])), os.fsdecode(from_wire(spec["code_store"]))
        self.folder = f"{self._store}/runs/{os.urandom(6).hex()}"
        self.settings = view.usual_settings(self._store, list(code["packs"]), code["taken_at"])
        self.settings["is_whole"] = bool(code["packs"]) and not code.get("problem")
        self.settings["is_sent"] = bool(code.get("is_sent"))
        self._code, self._commit = code, spec.get("git_commit")
        self._home = os.fsdecode(from_wire(spec["environment"].get("HOME", "/")))
        self.settings["windows"] = [(start, end) for start, end in spec.get("earlier_runs", ())]
        self.runs_others = False  # programs that may write any file, and leave no mark
        self.hook_folder = ""
        self._temporary_paths: list[str] = []
        self._versions: dict[str, int] = {}  # of its own outputs, when they were last marked
        self._read_live: tuple[int, list[str]] = (0, [])  # with the size of the file that lists them

    @functools.cached_property
    def view(self) -> View:
        return View(self.folder, self.settings)

    @functools.cached_property
    def _tracked_only_here(self) -> list[str]:
        """The code in this machine's checkout that the other one has since deleted or renamed."""
        paths = (f"{self.root}/{path}" for path in git.list_paths(self.root, self._home, "ls-files") or ())
        return [path for path in paths if kinds.is_typed_by_people(path) and not self.view.snapshot.text_of(path)]

    def open(self) -> None:
        """Make the folder, and install the hook."""
        self._add_temporary(self.folder)
        try:
            os.mkdir(self.folder, 0o700)
        except FileNotFoundError:
            store.make_folders(self._store)
            os.mkdir(self.folder, 0o700)
        self.hook_folder = hook_files.install(self._store)
        if ":" in self.hook_folder:  # which PYTHONPATH cannot hold
            self._add_temporary(folder := f"/tmp/gpuco-{os.urandom(8).hex()}")
            os.mkdir(folder, 0o700)
            os.symlink(self.hook_folder, link := f"{folder}/{os.path.basename(self.hook_folder)}")
            self.hook_folder = link

    def variables(self, python_path: str | None) -> dict[str, str]:
        """Return those through which the job's Pythons find the hook and this folder.

        - `GPUCO_SNAPSHOT`: If code was kept: the folder that it came from.
        - `PYTHONPATH`: If code was kept: the folder of gpuco's hook, and then yours.
        """
        with_hook = ":".join(filter(None, (to_wire(self.hook_folder), python_path)))
        own = {view.RUN_VARIABLE: to_wire(self.folder), "GPUCO_SNAPSHOT": to_wire(self.root), "PYTHONPATH": with_hook}
        return own | ({HOST_CALL: to_wire(f"{self.folder}/{host_call.FILE}")} if self.settings["is_sent"] else {})

    def expect_rewrites(self) -> None:
        """Take what changes from now on for the command's own work, as of `git checkout`.

        An earlier job's checkout counts too, since it leaves this one's nothing to change.
        """
        path, now = view.mark_path(self._store, f"{self.root}/.git"), time.time() - view.CLOCK_TICK_S
        with open(path, "a+b") as log:
            log.write(b"\n%f\n" % now)
            log.seek(0)
            since = (moment for moment in map(float, log.read().split()) if moment >= self.settings["taken_at"])
            self.settings["rewrites_from"] = min([now, *since])

    def write_settings(self) -> None:
        if self.settings["is_sent"]:
            self.settings["tracked_only_here"] = self._tracked_only_here
        self.write(f"{self.folder}/{view.SETTINGS_FILE}", marshal.dumps(dict(self.settings), view.MARSHAL_VERSION))
        if self.settings["is_sent"]:  # so that the jobs that it submits get its code, and not the files here
            host_call.write(self.folder, {"code": self._code, "git_commit": self._commit})

    def write(self, path: str, content: bytes, mode: int = 0o600) -> None:
        """Make a file that lasts as long as the attempt."""
        if os.path.dirname(path) != self.folder:
            self._add_temporary(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)

    def begin(self) -> None:
        """Call it just before the job starts. The hook takes the date of the settings for that moment."""
        with contextlib.suppress(OSError):
            os.utime(f"{self.folder}/{view.SETTINGS_FILE}")
            if self.settings["is_sent"]:
                self._prepare_sent_outputs()
            self.mark_own_outputs()
        if self.runs_others:
            self.view.begin_gap()

    def _prepare_sent_outputs(self) -> None:
        """Have `>>` add to what was sent, where this machine lacks the file."""
        from gpuco.client.snapshot.hook.appending import create_if_absent

        for path in filter(self.view.snapshot.entry, self.settings["own_outputs"]):
            with contextlib.suppress(OSError):  # the job's own write then fails too
                create_if_absent(self.view, path)
                self.view.mark_as_table(path)

    def mark_own_outputs(self) -> None:
        """Tell the user's other jobs of the files that its shell code is about to write, or has written since."""
        for path in self.settings["own_outputs"]:
            try:
                version = os.stat(path).st_ctime_ns
            except OSError:
                version = 0
            if self._versions.get(path) != version:
                self._versions[path] = version
                # A snapshot that is taken later may have it too, unless it is a log or the like.
                if self.view.snapshot.entry(path) or (version and not kinds.is_data(path)):
                    self.view.mark(path)

    def read_live(self) -> list[str]:
        """Return the changed files that the job has read as they are now."""
        with contextlib.suppress(OSError):
            if (size := os.stat(f"{self.folder}/{view.READ_LIVE_FILE}").st_size) != self._read_live[0]:
                self._read_live = size, list(dict.fromkeys(self.view.records(view.READ_LIVE_FILE)))
        return self._read_live[1]

    def saved_copies(self) -> list[str]:
        return self.view.records(view.SAVED_FILE) if os.path.exists(f"{self.folder}/{view.SAVED_FILE}") else []

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.exists(f"{self.folder}/{view.OPENED_FILE}"):
                self.view.close_marks()
        for path in self._temporary_paths:
            with contextlib.suppress(OSError):
                if not os.path.isdir(path):
                    os.unlink(path)
                    continue
                for name in os.listdir(path):
                    os.unlink(f"{path}/{name}")
                os.rmdir(path)

    def _add_temporary(self, path: str) -> None:
        self._temporary_paths.append(path)
        self._note_temporary([path])
