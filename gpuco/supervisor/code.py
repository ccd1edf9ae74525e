"""Prepares and records the code that a job runs: its snapshot, or the files in its directory."""

from __future__ import annotations

import os
import time

from gpuco.client import command, git
from gpuco.client.programs.files import Files
from gpuco.client.submission import from_wire, to_wire
from gpuco.supervisor import buffering, hints, scope
from gpuco.supervisor.edits import CommandEdits
from gpuco.supervisor.launchers.ports import Launchers, without_inherited
from gpuco.supervisor.serving.served_code import NotServedError, ServedCode
from gpuco.supervisor.worktree import Worktree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuco.attempt.messages import Facts, Spec


class Code:
    def __init__(self, spec: Spec, note_temporary: Callable[[list[str]], None]) -> None:
        """Make it in the job's directory, as its user."""
        self._spec, self._began_at = spec, time.time()
        self._served = ServedCode(spec, note_temporary) if spec.get("code") and "attempt" in spec else None
        root = None if self._served else git.find_root(os.getcwd())
        self.worktree = Worktree(root, spec) if root else None
        self.commit = self.worktree.commit if self.worktree else spec.get("git_commit") if self._served else None
        self._argv = [os.fsdecode(from_wire(word)) for word in spec["argv"]]
        self._words, self._reader = command.plain_words(self._argv), self._served.files if self._served else Files()

    def prepare(self) -> None:
        """Change the spec's command and environment to what must be run."""
        try:
            self._take_digests()
            if "attempt" in self._spec:
                self._complete_command()
        except OSError as error:
            if not self._served:
                raise
            where = f"{error.filename}: " if error.filename else ""
            raise NotServedError(f"its kept code: {to_wire(where)}{to_wire(str(error.strerror or error))}") from None

    def likely_totals(self) -> hints.LikelyTotals:
        return hints.likely_totals(self._words, self._text, self._spec["environment"])

    def before_start(self) -> None:
        if self._served:
            self._served.before_start()

    def facts_at_start(self) -> Facts:
        if self._served:
            return self._served.facts_at_start()
        return self.worktree.facts_at_start(self._began_at) if self.worktree else {}

    def facts_so_far(self, has_ended: bool = False) -> Facts:
        facts: Facts = {}
        if self._served and (changed := self._served.changed_files(has_ended)):
            facts["changed_files"] = changed
        if self._served and (copies := self._served.saved_copies()):
            facts["saved_copies"] = copies
        return facts

    def clean_up(self) -> None:
        if self._served:
            self._served.close()

    def _take_digests(self) -> None:
        spec = self._spec
        digests = command.Digests().of(self._words, os.fsdecode(from_wire(spec["script"])))
        self.files = {to_wire(path): digest for path, digest in digests.items()}
        if self._served:
            self.files = self._served.digests(self.files)
        names = (os.fsdecode(from_wire(name)) for name in self.files)
        self._paths = [os.path.abspath(self._reader.script_file(name) or name) for name in names]
        self._text = hints.text_of(self._paths, self._reader) if "attempt" in spec else ""
        if spec.get("slurm") and spec["script"] in spec["files"]:  # it runs the script as it was submitted
            submitted = {spec["script"]: spec["files"][spec["script"]]}
            self.files = submitted | self.files | submitted

    def _complete_command(self) -> None:
        """Add what depends on the job's files, or on its scope.

        - `GPUCO_PORT`: A free port that no other job has.
        - `PYTHONUNBUFFERED`: `1`, unless you set it, or all output goes into files or to a terminal.
        """
        spec, port, edits = self._spec, self._spec.get("port"), CommandEdits(self._argv)
        own = hints.without_conflicts(without_inherited(spec["environment"]), self._words, self._text)
        own |= {"GPUCO_PORT": str(port)} if port else {}
        if (wanted := spec.get("scope")) and os.path.basename(scope.own_cgroup()) == wanted["unit"]:
            own |= wanted["variables"]
        if spec.get("prints_into_log") and not buffering.prints_only_into_files(self._argv, self._reader):
            own.setdefault("PYTHONUNBUFFERED", "1")
        launchers = Launchers(self._argv, own, self._paths, self._reader)
        added = launchers.variables(None if spec["lease_s"] else port)
        for_code = self._served.prepare(self._argv, edits, own) if self._served else {}
        launchers.edit(edits)
        spec["argv"] = list(map(to_wire, edits.argv()))
        spec["environment"] = own | {name: to_wire(value) for name, value in added.items()} | for_code
