"""Puts the code that came with `--host` in the place of this machine's copy of the project, for a submission.

- `--live-code` and `gpuco profile` are refused, since they would run the box's files.
- A command is refused if it names a script in the project that only the box has, or a config that only the box's git
  tracks.
- A script outside any repository is refused. Run `git init`, or give its absolute path on the box.
- Code in a folder that is a link on the box is refused, if the box's differs.
- On the box itself, `retry` and `--like` of such a job are refused. `retry --same-code` works anywhere.
"""

from __future__ import annotations

import os

from gpuco.client import git, host_call
from gpuco.client.programs.operands import is_installed
from gpuco.client.snapshot.hook import kinds, listing, opening, stand_ins
from gpuco.client.snapshot.hook.files import Files
from gpuco.client.snapshot.hook.marks import Marks
from gpuco.client.snapshot.hook.older_copies import is_left_over
from gpuco.client.snapshot.hook.paths import status_of
from gpuco.client.snapshot.hook.view import View, usual_settings
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home, host_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

VERSION_BITS = 32  # of its text


class SentCode:
    def __init__(self, store: str, call: host_call.HostCall) -> None:
        self._call, settings = call, usual_settings(store, call.code["packs"], call.code["taken_at"])
        settings["is_sent"] = True
        try:
            self.files = Files(View(call.folder, settings))
        except OSError as error:
            raise GpucoError(f"Cannot read the code that was sent: {error}. Run the command again.") from None

    @classmethod
    def used_by(cls, store: str, paths: Iterable[str]) -> SentCode | None:
        """Return it, if a submission with this directory, these roots and these named files reaches into it."""
        call = host_call.current()
        return cls(store, call) if any(map(call.has_code_for, paths)) else None

    def check(self, named: Iterable[str], options: Mapping[str, Any]) -> None:
        """Refuse what would run this machine's own copy."""
        root = self._call.root
        if options.get("live_code"):
            raise InputError(
                f"--live-code would run the files in {root} on {host_name()}, and not yours. Drop it, or submit on "
                "that machine."
            )
        for path in filter(self._is_only_here, named):
            raise InputError(
                f"{os.path.relpath(path, root)} is in {root} on {host_name()}, but not in your repository, so it may "
                "be left over. Add it to your repository, or move it out of that folder."
            )

    def leave_out_own(self, paths: Iterable[str]) -> list[str]:
        """Return the roots or files that are neither in the project nor around it."""
        call = self._call
        return [path for path in paths if not (call.has_code_for(path) or call.root.startswith(f"{path}/"))]

    def joined_with(self, rest: Mapping[str, Any], has_other_roots: bool) -> dict[str, Any]:
        """Return the fields of `KeptCode`, given those of the code that this machine adds from other folders."""
        own = self._call.code
        version = int(own["version"], 16) + (int(rest["version"] or "0", 16) if has_other_roots else 0)
        return own | {
            "packs": list(dict.fromkeys([*own["packs"], *rest["packs"]])),
            "version": f"{version % (1 << VERSION_BITS):08x}",
            "problem": rest.get("problem"),
        }

    def _is_only_here(self, path: str) -> bool:
        if not (self._call.has_code_for(path) and is_left_over(self.files, path)) or is_installed(path):
            return False
        return kinds.is_source(path) or self._is_tracked_here(path)  # another config is most likely this machine's own

    def _is_tracked_here(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return bool(git.list_paths(folder, os.environ.get("HOME", "/"), "ls-files", "--", f":(literal){name}"))


def refuse_unless_sent(name: str) -> None:
    """Refuse this machine's own copy of a sweep's or a pipeline's file. One that a job has written will do."""
    if sent := SentCode.used_by(Home().code_of(os.geteuid()), [path := os.path.realpath(name)]):
        status = status_of(path)
        if not (sent.files.served(path) or (status and status.st_ctime > sent.files.taken_at)):
            raise InputError(f"{name} is not among the code that was sent. Check the path, and `git add` it.")


def serve_to_this_process() -> None:
    """Have this command open and list the project's files as a job will, for their directives, digests and the like."""
    if not (call := host_call.current()).code:
        return
    files = SentCode(Home().code_of(os.geteuid()), call).files
    listing.install(files)
    opening.install(files, Marks(files))
    stand_ins.replace_earlier_references()

    def serve_nothing() -> None:
        files.snapshot.areas, files.children, files.roots = [], {}, ()

    os.register_at_fork(after_in_child=serve_nothing)  # the supervisor of `gpuco run` must see the real files
