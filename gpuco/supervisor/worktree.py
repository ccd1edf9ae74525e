"""Records a repository's uncommitted changes, and works out which files have changed since a job was submitted.

For live code, `show` gives the commit and the uncommitted changes at the job's start. It warns of tracked files,
scripts and configs that changed while the job waited.
"""

from __future__ import annotations

import os

from gpuco.client import command, git
from gpuco.client.snapshot import patch
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.view import read_file
from gpuco.client.submission import from_wire, to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from gpuco.attempt.messages import Facts, Spec

    Changes = dict[str, dict[str, Any]]  # by path from the repository's root: digest, changed_at and is_tracked

MAX_FILES, MAX_FILES_NAMED, MAX_DIFF_BYTES = 500, 100, 100_000
CONFIG_ENDINGS = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")


class Worktree:
    def __init__(self, root: str, spec: Spec) -> None:
        self._root, self._spec = root, spec
        self._home = os.fsdecode(from_wire(spec["environment"].get("HOME", "/")))
        self.commit = git.head_commit(root, self._home)

    def changes_at_submission(self) -> Changes | None:
        return self._changes_from(self._spec.get("git_commit"))

    def facts_at_start(self, started_at: float) -> Facts:
        """Return the uncommitted files with their diff, and the files that differ from those at the submission."""
        if (uncommitted := self._changes_from(self.commit)) is None:
            return {}
        is_same_commit = self._spec.get("git_commit") in (None, self.commit)
        now = uncommitted if is_same_commit else self.changes_at_submission()
        tracked = [os.fsdecode(from_wire(path)) for path, file in uncommitted.items() if file["is_tracked"]]
        shown = [f":(literal){path}" for path in tracked if not self._is_credentials(path)]
        options = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "HEAD", "--", *shown)
        diff = git.ask_git(self._root, self._home, "diff", *options, max_bytes=MAX_DIFF_BYTES) if shown else None
        named = [path for path, file in uncommitted.items() if file["is_tracked"] or _is_code(path)]
        return {
            "uncommitted_files": tuple(self._as_the_user_sees(named)),
            "changed_files": tuple(self._as_the_user_sees(list(self._changed_since_submission(now or {}, started_at)))),
            "diff": to_wire(patch.without_tokens(diff) if diff else b""),
        }

    def _is_credentials(self, path: str) -> bool:
        start = read_file(os.path.join(self._root, path), MAX_DIFF_BYTES) or b""
        return kinds.is_credentials(path) or kinds.holds_a_private_key(path, start)

    def _changed_since_submission(self, now: Changes, started_at: float) -> Iterator[str]:
        """Yield the paths. The record of the submission is made a moment after it, so times of change count too."""
        submitted_at, recorded = self._spec.get("submitted_wall_at"), self._spec.get("changes_at_submission")
        if submitted_at is None:  # gpuco 0.1 did not record it
            return
        before = {path: file for path, file in (recorded or {}).items() if file["changed_at"] <= submitted_at}
        for path, file in now.items():
            if path in before and before[path]["digest"] == file["digest"]:
                continue
            if not file["digest"]:  # it was deleted, and nothing tells when
                has_changed = recorded is not None
            else:  # a new file that is not code is most likely another job's output
                is_input = file["is_tracked"] or path in before or _is_code(path)
                has_changed = is_input and submitted_at < file["changed_at"] < started_at
            if has_changed:
                yield path
        if len(now) < MAX_FILES:
            yield from (
                path for path, file in before.items() if path not in now and (file["is_tracked"] or _is_code(path))
            )

    def _changes_from(self, commit: str | None) -> Changes | None:
        options = ("--numstat", "--no-renames", "--no-textconv", "--end-of-options", commit or "", "--")
        if not commit or (rows := git.list_paths(self._root, self._home, "diff", *options)) is None:
            return None
        tracked = [row.split("\t", 2)[2] for row in rows if not row.startswith("0\t0\t")]  # not those only touched
        others = git.list_paths(self._root, self._home, "ls-files", "--others", "--exclude-standard") or []
        paths = dict.fromkeys(tracked, True) | dict.fromkeys(filter(_is_code, others), False)
        paths |= {path: False for path in sorted(others, key=len) if path.endswith(CONFIG_ENDINGS)}
        return {to_wire(path): self._state_of(path) | {"is_tracked": paths[path]} for path in list(paths)[:MAX_FILES]}

    def _state_of(self, path: str) -> dict[str, Any]:
        try:
            status = os.stat(path := os.path.join(self._root, path))
        except OSError:
            return {"digest": "", "changed_at": 0.0}
        digest = command.digest_of(path) or f"{status.st_size} {status.st_mtime_ns}"
        return {"digest": digest, "changed_at": status.st_ctime}

    def _as_the_user_sees(self, paths: list[str]) -> list[str]:
        root = to_wire(self._root)
        return [os.path.relpath(f"{root}/{path}", self._spec["directory"]) for path in paths[:MAX_FILES_NAMED]]


def _is_code(path: str) -> bool:
    return path.endswith(command.SCRIPT_ENDINGS) and not os.path.basename(path).startswith(command.SCRIPT_COPY_PREFIX)
