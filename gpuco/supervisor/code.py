"""Prepares and records the code that a job runs: its snapshot, or the files in its directory."""

from __future__ import annotations

import os
import time

from gpuco.client import command, git, snapshot_site
from gpuco.client.submission import from_wire, to_wire
from gpuco.supervisor import buffering, hints, scope, snapshot_files
from gpuco.supervisor.launchers.ports import Launchers, without_inherited
from gpuco.supervisor.program import CannotStartError
from gpuco.supervisor.worktree import CONFIG_ENDINGS, MAX_FILES_NAMED, Worktree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Facts, Spec

CLOCK_TICK_S = 0.01  # files are dated by a coarse clock


class Code:
    def __init__(self, spec: Spec) -> None:
        """Call it in the job's directory. It changes the spec's command and environment to what must be run."""
        self._spec, self._began_at = spec, time.time()
        self._tree = self.worktree = None
        if snapshot := spec.get("snapshot_folder"):
            self._tree = self._use_snapshot(os.fsdecode(from_wire(snapshot)))
        elif root := git.find_root(os.getcwd()):
            self.worktree = Worktree(root, spec)
        self._words = command.plain_words([os.fsdecode(from_wire(word)) for word in spec["argv"]])
        script = command.split_script(self._words)[0] if snapshot else os.fsdecode(from_wire(spec["script"]))
        digests = command.Digests().of(self._words, script)
        self._paths = [os.path.abspath(command.script_file(path) or path) for path in digests]
        self.files = spec["files"] if snapshot else {to_wire(path): digest for path, digest in digests.items()}
        if spec.get("slurm") and spec["script"] in spec["files"]:  # it runs the script as it was submitted
            submitted = {spec["script"]: spec["files"][spec["script"]]}
            self.files = submitted | self.files | submitted
        self.commit = self.worktree.commit if self.worktree else spec.get("git_commit") if snapshot else None
        if "attempt" in spec:
            self._complete_environment()

    def likely_epochs(self) -> list[int]:
        return hints.likely_epochs(self._words, self._paths, self._spec["environment"])

    def facts_at_start(self) -> Facts:
        if not self._tree:
            return self.worktree.facts_at_start(self._began_at) if self.worktree else {}
        # The job gets the snapshot's copy of a file that its command or its script names, but not of one that it opens.
        words = " ".join(self._words)
        named = words + hints.text_of([path for path in self._paths if not path.endswith(".py")])
        changed = snapshot_files.outdated(self._tree, self._root, (*CONFIG_ENDINGS, ".sh"))
        at_risk = [
            to_wire(os.path.relpath(path, self._root))
            for path in changed
            if os.path.basename(path) not in (words if path.endswith(".sh") else named)
        ]
        return {"newer_than_snapshot": tuple(at_risk[:MAX_FILES_NAMED])} if at_risk else {}

    def facts_at_end(self) -> Facts:
        """Return the files that the job wrote into its snapshot, where its user would not look for them."""
        written = snapshot_files.written_since(self._tree, self._began_at) if self._tree else []
        written = [path for path in written if not os.path.basename(path).startswith(command.SCRIPT_COPY_PREFIX)]
        return {"written_into_snapshot": tuple(map(to_wire, written[:MAX_FILES_NAMED]))} if written else {}

    def _complete_environment(self) -> None:
        """Add what depends on the job's files, or on its scope."""
        spec, port = self._spec, self._spec.get("port")
        own = hints.without_conflicts(without_inherited(spec["environment"]), self._words, self._paths)
        own |= {"GPUCO_PORT": str(port)} if port else {}
        if (wanted := spec.get("scope")) and os.path.basename(scope.own_cgroup()) == wanted["unit"]:
            own |= wanted["variables"]
        argv = [os.fsdecode(from_wire(word)) for word in spec["argv"]]
        if spec.get("prints_into_log") and not buffering.prints_only_into_files(argv):
            own.setdefault("PYTHONUNBUFFERED", "1")
        launchers = Launchers(argv, own, self._paths)
        added = launchers.variables(None if spec["lease_s"] else port)
        spec["argv"] = list(map(to_wire, launchers.argv()))
        spec["environment"] = own | {name: to_wire(value) for name, value in added.items()}

    def _use_snapshot(self, folder: str) -> str:
        spec, site, tree = self._spec, os.path.join(folder, "site"), os.path.realpath(os.path.join(folder, "tree"))
        try:
            self._root = root = os.readlink(os.path.join(site, "root"))
        except OSError as error:
            raise CannotStartError(f"its snapshot {folder}: {error.strerror}") from None
        argv = [os.fsdecode(from_wire(word)) for word in spec["argv"]]
        spec["argv"] = list(map(to_wire, snapshot_site.redirect(argv, root, tree, self._began_at)))
        python_path = ":".join(filter(None, (to_wire(site), spec["environment"].get("PYTHONPATH"))))
        spec["environment"] |= {"PYTHONPATH": python_path, "GPUCO_SNAPSHOT": to_wire(tree)}
        spec["environment"]["GPUCO_SNAPSHOT_USED_AT"] = str(self._began_at - CLOCK_TICK_S)
        return tree
