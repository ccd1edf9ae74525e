"""Compares a snapshot with a git commit, or with another snapshot."""

from __future__ import annotations

import functools
import os
import re

from gpuco.client import git
from gpuco.client.snapshot import patch
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.packs import Entry, Snapshot
from gpuco.client.snapshot.store import digest_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_DIFF_BYTES = 100_000
LARGEST_LFS_POINTER_BYTES = 1024
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\n.*^oid sha256:(\w+)$", re.DOTALL | re.M)
_ENCRYPTED = b"\0GITCRYPT\0"


class UnknownCommitError(Exception):
    """The repository is gone, or lacks the commit."""


def uncommitted(
    snapshot: Snapshot, root: str, commit: str | None, home: str, is_whole: bool = True
) -> tuple[list[str], bytes]:
    """Return the absolute paths that differ from the commit, and their diff, of which a long one is cut between files.

    If the repository lacks the commit, there are no paths, and the diff is a comment that says so.
    """
    try:
        parts = against_commit(snapshot, root, commit, home, is_whole) if commit else {}
    except UnknownCommitError as error:
        return [], patch.comment(str(error))
    diff, cut = bytearray(), 0
    for part in parts.values():
        fits = len(diff) + len(part) <= MAX_DIFF_BYTES
        diff += part if fits else b""
        cut += not fits
    note = patch.comment(f"The changes to {cut} more files are too long for this. `gpuco show --diff` has them.")
    return list(parts), (note if cut else b"") + diff


def against_commit(snapshot: Snapshot, root: str, commit: str, home: str, is_whole: bool = True) -> dict[str, bytes]:
    """Return the patch that leads from the commit to the snapshot, by absolute path.

    `is_whole` is false for a snapshot that may lack any file.
    """
    files = {path: entry for path, entry in snapshot.entries() if path.startswith(root.rstrip("/") + "/")}
    return dict(sorted(_Checkout(snapshot, root, root, home, is_whole).differences(commit, files)))


def between(old: Snapshot, old_root: str, new: Snapshot, new_root: str) -> bytes:
    """Return the patch that leads from one snapshot to the other. That of a file outside the root is a comment."""
    before, after = _by_name(old, old_root), _by_name(new, new_root)
    parts = []
    for name in sorted(before.keys() | after.keys()):
        one, other = before.get(name), after.get(name)
        if one and other and (one.digest, patch.git_mode(one.mode)) == (other.digest, patch.git_mode(other.mode)):
            continue
        path = os.path.join(new_root if one else old_root, name)
        if not _is_compared(path):
            continue
        if not (one and other) and (new if one else old).text_of(path):
            parts.append(patch.comment(f"{name!a} is not compared, since only one side has kept it."))
            continue
        part = patch.of_file(name.lstrip("/"), _version(old, one), _version(new, other))
        parts.append(re.sub(rb"(?m)^(?=.|\n)", b"# ", part) if os.path.isabs(name) else part)
    return b"".join(parts)


class _Checkout:
    """A repository, or one of its submodules. Patches name its files from `top`."""

    def __init__(self, snapshot: Snapshot, top: str, root: str, home: str, is_whole: bool) -> None:
        self._snapshot, self._home, self._is_whole = snapshot, home, is_whole
        self._top, self._root = top.rstrip("/") + "/", root.rstrip("/") + "/"
        self._digest = digest_of

    def differences(self, commit: str, files: dict[str, Entry]) -> Iterator[tuple[str, bytes]]:
        """Yield each path that differs, with its patch. `files` are the snapshot's under this root, and are used up."""
        self._digest = digest_of if len(commit) <= 40 else _sha256_digest
        suspects = []
        for path, mode, blob in self._tree(commit):
            if mode == patch.SUBMODULE:
                yield from self._of_submodule(path, blob, files)
            elif self._may_differ(path, mode, blob, entry := files.pop(path, None)) and _is_compared(path):
                suspects.append((path, mode, blob, entry))
        blobs = git.read_blobs(self._root, self._home, [blob for _, _, blob, _ in suspects])
        for path, mode, blob, entry in suspects:
            if blob not in blobs:
                yield path, patch.left_out(self._name(path), "git cannot read its committed content")
            elif part := self._patch(path, (mode, blobs[blob]), entry):
                yield path, part
        for path in filter(_is_compared, files):
            yield path, patch.of_file(self._name(path), None, _version(self._snapshot, files[path]), self._digest)

    def _tree(self, commit: str) -> Iterator[tuple[str, int, str]]:
        is_there = commit.isalnum() and os.path.exists(f"{self._root}.git")  # or git would ask an outer repository
        rows = git.list_paths(self._root, self._home, "ls-tree", "-r", commit) if is_there else None
        if rows is None:
            raise UnknownCommitError(f"{self._root[:-1]!r} on {os.uname().nodename} has no commit {commit[:12]}.")
        for row in rows:
            facts, _, path = row.partition("\t")
            mode, _, blob = facts.split()
            yield self._root + path, int(mode, 8), blob

    def _of_submodule(self, root: str, commit: str, files: dict[str, Entry]) -> Iterator[tuple[str, bytes]]:
        own = {path: files.pop(path) for path in [path for path in files if path.startswith(f"{root}/")]}
        inner = _Checkout(self._snapshot, self._top, root, self._home, self._is_whole)
        try:
            yield from inner.differences(commit, own) if own else ()
        except UnknownCommitError as error:
            yield root, patch.comment(f"A submodule is not compared: {error}")

    def _may_differ(self, path: str, mode: int, blob: str, entry: Entry | None) -> bool:
        if entry is None:
            return mode != patch.SYMLINK and self._was_deleted(path)
        if mode != patch.git_mode(entry.mode) and (mode == patch.SYMLINK or self._minds_modes):
            return True
        return entry.digest != blob and self._digest(self._as_git_stores(path, entry, blob)) != blob

    def _was_deleted(self, path: str) -> bool:
        """Tell a tracked file that was gone from one that snapshots do not keep."""
        if self._snapshot.text_of(path) or kinds.is_data(path):
            return False
        would_be_kept = self._is_whole and (kinds.is_source(path) or kinds.is_config(path))
        return (would_be_kept or not os.path.lexists(path)) and path not in self._not_checked_out

    def _patch(self, path: str, old: patch.Version, entry: Entry | None) -> bytes:
        name, (old_mode, committed) = self._name(path), old
        if committed.startswith(_ENCRYPTED):  # its plain text is somebody's secret
            return b""
        if entry is None:
            return patch.of_file(name, old, None, self._digest)
        mode, content = patch.git_mode(entry.mode), self._snapshot.content(entry)
        if old_mode == patch.SYMLINK:  # the snapshot has its target's content
            target = self._snapshot.entry(os.path.realpath(os.path.join(os.path.dirname(path), os.fsdecode(committed))))
            if target.digest == entry.digest if target else os.path.islink(path):
                return b""
        elif len(committed) <= LARGEST_LFS_POINTER_BYTES and (pointer := _LFS_POINTER.match(committed)):
            is_same = content == committed or _sha256(content) == pointer[1].decode()
            return b"" if is_same else patch.left_out(name, "Git LFS has its committed content")
        else:
            mode = mode if self._minds_modes else old_mode
            content = content if b"\r\n" in committed else self._without_added_returns(path, content)
        return patch.of_file(name, old, (mode, content), self._digest)

    def _as_git_stores(self, path: str, entry: Entry, blob: str) -> bytes:
        content = self._snapshot.content(entry)
        return content if self._digest(content) == blob else self._without_added_returns(path, content)

    def _without_added_returns(self, path: str, content: bytes) -> bytes:
        converts = b"\r\n" in content and b"\0" not in content and path in self._with_converted_line_ends
        return content.replace(b"\r\n", b"\n") if converts else content

    @functools.cached_property
    def _with_converted_line_ends(self) -> set[str]:
        by_default = self._setting("core.autocrlf", "bool-or-str") in (b"true", b"input")
        rows = (row.partition("\t") for row in git.list_paths(self._root, self._home, "ls-files", "--eol") or ())
        attributes = {self._root + path: facts.partition("attr/")[2].strip() for facts, _, path in rows}
        return {path for path, text in attributes.items() if (text.startswith("text") if text else by_default)}

    @functools.cached_property
    def _minds_modes(self) -> bool:
        return self._setting("core.fileMode", "bool") != b"false"

    @functools.cached_property
    def _not_checked_out(self) -> set[str]:
        """Return the files that a sparse checkout leaves out."""
        rows = git.list_paths(self._root, self._home, "ls-files", "-t") or ()
        return {self._root + row[2:] for row in rows if row.startswith("S ")}

    def _setting(self, key: str, kind: str) -> bytes:
        return (git.ask_git(self._root, self._home, "config", f"--type={kind}", "--get", key) or b"").strip()

    def _name(self, path: str) -> str:
        return path[len(self._top) :]


def _is_compared(path: str) -> bool:
    return not (kinds.is_credentials(path) or kinds.is_output(path))


def _by_name(snapshot: Snapshot, root: str) -> dict[str, Entry]:
    """Return the entries by their paths from the root. Those outside it keep their absolute paths."""
    return {path.removeprefix(root.rstrip("/") + "/"): entry for path, entry in snapshot.entries()}


def _version(snapshot: Snapshot, entry: Entry | None) -> patch.Version | None:
    return (patch.git_mode(entry.mode), snapshot.content(entry)) if entry else None


def _sha256(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()


def _sha256_digest(content: bytes) -> str:
    return _sha256(b"blob %d\0%b" % (len(content), content))
