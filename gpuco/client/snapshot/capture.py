"""Takes the snapshot of a submission."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import posix
import time
from itertools import chain

from gpuco.client.command import HOST_CALL
from gpuco.client.needed_files import local_path
from gpuco.client.sending import call_or_start
from gpuco.client.snapshot import scope
from gpuco.client.snapshot.inputs import note_inputs
from gpuco.client.submission import to_wire
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_KEEPING_S
from gpuco.common.text import print_notice
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gpuco.client.snapshot.areas import Area
    from gpuco.client.submission import Submission
    from gpuco.common.paths import Home

LOCK_RETRY_S = 0.005
MOST_AREAS = 200


class Snapshot:
    """The agent deletes no part of it while it is open, even if no job has it yet."""

    def __init__(self) -> None:
        self.code: dict[str, Any] | None = None  # the fields of `KeptCode`; None if the jobs are to run live
        self.areas: list[Area] = []
        self._pins: list[int] = []

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._pins:
            os.close(self._pins.pop())

    def options(self) -> dict[str, Any]:
        """Return what to add to a request's options."""
        return {"code": self.code} if self.code else {}

    def covers(self, paths: list[str]) -> bool:
        """Whether a snapshot for commands that name these files would be no different."""
        if self.code and self.code.get("is_sent"):  # each of these must be checked against the code that came
            return not paths
        for area in self.areas:
            paths = area.lacks(paths)
        return not (paths and self.areas)

    def pin(self, path: str) -> None:
        self._pins.append(posix.open(path, os.O_RDONLY))
        fcntl.flock(self._pins[-1], fcntl.LOCK_SH)


def take_snapshot(home: Home, submission: Submission, options: Mapping[str, Any]) -> Snapshot:
    """Keep the code of the submission's jobs, unless the options or the config say that they run live.

    No fault of the repository or the disk makes it fail. The snapshot then says what it lacks. For a cluster, it is
    taken into this machine's own store, and the head is sent what it does not have.
    """
    snapshot = _take(home.node, submission, options)
    if home.is_cluster and snapshot.code and not home.is_lab:  # there the agent sends it, sealed
        from gpuco.client.snapshot.upload import send_to_head

        try:
            send_to_head(home, home.node.code_of(os.geteuid()), snapshot.code["packs"])
        except BaseException:
            snapshot.close()
            raise
    return snapshot


def _take(home: Home, submission: Submission, options: Mapping[str, Any]) -> Snapshot:
    snapshot, store = Snapshot(), home.code_of(os.geteuid())
    taken_at, named = time.time(), note_inputs(submission)
    roots = scope.roots_of(submission, named)
    sent = None
    if HOST_CALL in os.environ:
        from gpuco.client.snapshot.sent import SentCode

        if sent := SentCode.used_by(store, [submission.directory, *roots, *named]):
            sent.check(named, options)
            roots, named = sent.leave_out_own(roots), sent.leave_out_own(named)
    if not sent and _runs_live(home, store, submission, options, has_code=bool(roots or named)):
        return snapshot
    root = to_wire(scope.repository_of(submission.directory) or submission.directory)
    snapshot.code = code = {"packs": [], "version": "", "taken_at": taken_at, "root": root}
    try:
        if not os.path.isdir(f"{store}/runs"):
            make_store(home, store)
        code |= _keep(store, snapshot, roots, named)
    except OSError as error:
        code["problem"] = f"{os.fsdecode(error.filename or store)}: {error.strerror or error}"
    if problem := code.get("problem"):
        what = "all of the code" if code["packs"] else "the code"
        print_notice(f"could not keep {what}: {problem}. A job is held if code that it needs changes before its start.")
        code["problem"] = to_wire(str(problem))
    if sent:
        code |= sent.joined_with(code, has_other_roots=any(area.root != "/" for area in snapshot.areas))
    return snapshot


def _runs_live(home: Home, store: str, submission: Submission, options: Mapping[str, Any], has_code: bool) -> bool:
    """Whether to keep no code.

    With `--live-code` or `jobs.live_code`, a job reads your files as they are at each moment. So do a `--service`, a
    notebook or editor, and a `gpuco run` with a debugger or with no script. `--snapshot` keeps their code all the same.
    `gpuco profile` always runs live code.
    """
    is_forced = bool(options.get("snapshot"))
    if is_forced and options.get("live_code"):
        raise InputError("--snapshot and --live-code contradict each other. Drop one.")
    if options.get("live_code") or not has_code:
        return True
    if not is_forced and (options.get("service") or scope.is_interactive(submission, bool(options.get("attached")))):
        return True
    if os.path.exists(home.live_code_marker) or (home.is_system and not os.path.isdir(store)):
        return call_or_start(home, requests.OPEN_CODE_STORE, {})["is_live_by_default"] and not is_forced
    return False


@functools.lru_cache(maxsize=4096)  # a cluster's waiting job is asked about every second
def is_kept(store: str, packs: tuple[str, ...], directory: str, name: str) -> bool:
    """Whether these packs have a file that a job names."""
    from gpuco.client.snapshot.hook.packs import Snapshot as Packs

    try:
        return bool(packs and Packs(store, packs).entry(local_path(os.path.normpath(os.path.join(directory, name)))))
    except OSError:
        return False


def make_store(home: Home, store: str) -> None:
    from gpuco.client.snapshot.store import make_folders

    for folder in (home.state_dir, home.code, store):
        os.makedirs(folder, 0o700, exist_ok=True)
    make_folders(store)


def _keep(store: str, snapshot: Snapshot, roots: list[str], named: list[str]) -> dict[str, Any]:
    from gpuco.client.snapshot.areas import version_text
    from gpuco.client.snapshot.hook.packs import pack_path

    gives_up_at = time.monotonic() + MAX_KEEPING_S
    lock = posix.open(store, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _await_shared_lock(lock, gives_up_at)
        snapshot.areas = areas = updated_areas(store, roots, named, gives_up_at)
        for area in areas:
            snapshot.pin(pack_path(store, area.pack))
    finally:
        os.close(lock)
    # Jobs that name different inputs still run the same code.
    version = version_text([area for area in areas if area.root != "/"] or areas)
    problem = next((area.problem for area in areas if area.problem), None)
    return {"packs": [area.pack for area in areas], "version": version, "problem": problem}


def updated_areas(store: str, roots: list[str], named: list[str], gives_up_at: float) -> list[Area]:
    """Return one for each root, for the repositories in them, for other scripts' folders, and for the rest."""
    from gpuco.client.snapshot.areas import Area

    areas: dict[str, Area] = {}
    while len(areas) < MOST_AREAS:
        candidates = chain(roots, scope.roots_of_scripts(named))
        if not (root := next((each for each in candidates if each not in areas), None)):
            break
        areas[root] = area = Area(store, root)
        area.update(gives_up_at)
        roots, named = roots + area.repositories, area.lacks(named)
    if named:
        area = Area(store, "/", key=next(iter(areas), ""))
        area.update(time.monotonic() + MAX_KEEPING_S, [path[1:] for path in named])
        areas["/"] = area
    return list(areas.values())


def _await_shared_lock(descriptor: int, gives_up_at: float) -> None:
    """The agent locks the store while it deletes unused packs."""
    while time.monotonic() < gives_up_at:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        time.sleep(LOCK_RETRY_S)
    raise TimeoutError("it stayed locked")
