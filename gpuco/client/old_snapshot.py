"""Copies a repository's code as it is now, for --snapshot.

A snapshot's folder holds `tree`, the copy, and `site`, which sends Python's imports there.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator

from gpuco.client import git, snapshot_site
from gpuco.client.sending import call_or_start
from gpuco.client.submission import from_wire
from gpuco.common.errors import GpucoError, InputError, NotAllowedError
from gpuco.common.limits import MAX_SNAPSHOT_FILES, MAX_SNAPSHOT_MIB
from gpuco.common.paths import Home
from gpuco.common.units import memory_text
from gpuco.protocol import requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.protocol.replies.jobs import Submitted

UPLOAD_BYTES = 1 << 20
NOT_LINKED = ("__pycache__", ".pyc")


def submit_with_snapshot(home: Home, directory: str, request: dict[str, Any]) -> Submitted:
    if home.is_cluster:
        request["options"]["snapshot"] = _send_snapshot(home, directory)
        return call_or_start(home, requests.SUBMIT, request)
    request["options"]["snapshot"] = name = _take_snapshot(
        directory, lambda: os.fsdecode(from_wire(call_or_start(home, requests.NEW_SNAPSHOT, {})))
    )
    try:
        reply = call_or_start(home, requests.SUBMIT, request)
    except (InputError, NotAllowedError):  # after any other error the job may have been stored
        _discard(home, name)
        raise
    if not reply["ids"]:
        _discard(home, name)
    return reply


def _send_snapshot(home: Home, directory: str) -> str:
    """Send the cluster's head a snapshot as an archive, and return its name."""
    import base64
    import tempfile

    name = os.urandom(8).hex()
    with tempfile.TemporaryDirectory() as scratch:
        _take_snapshot(directory, lambda: os.path.join(scratch, name))
        with open(
            shutil.make_archive(os.path.join(scratch, "all"), "gztar", os.path.join(scratch, name)), "rb"
        ) as file:
            while data := file.read(UPLOAD_BYTES):
                piece = {"name": name, "offset": file.tell() - len(data), "data": base64.b64encode(data).decode()}
                call_or_start(home, requests.PUT_SNAPSHOT, piece)
    return name


def _take_snapshot(directory: str, new_folder: Callable[[], str]) -> str:
    """Copy the repository that holds the directory into a new folder, and return that folder's name."""
    if not (root := git.find_root(directory)):
        raise InputError(f"--snapshot copies a git repository, and {directory} is not in one. Run `git init` there.")
    copied, ignored = _list_files(root)
    _check_size(root, copied)
    folder = new_folder()
    try:
        os.makedirs(os.path.join(folder, "tree"))
        for path in (*copied, *ignored):
            os.makedirs(os.path.dirname(os.path.join(folder, "tree", path)), exist_ok=True)
        for path in copied:
            _copy(root, path, os.path.join(folder, "tree", path))
        for path in ignored:  # data, outputs and compiled extensions, which code finds from its own file
            if not os.path.lexists(link := os.path.join(folder, "tree", path)):
                os.symlink(os.path.join(root, path), link)
        os.mkdir(site := os.path.join(folder, "site"))
        os.symlink(root, os.path.join(site, "root"))
        shutil.copyfile(snapshot_site.__file__, os.path.join(site, "sitecustomize.py"))
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise GpucoError(f"The snapshot could not be made, so nothing was submitted: {error}") from None
    return os.path.basename(folder)


def _discard(home: Home, name: str) -> None:
    shutil.rmtree(os.path.join(home.snapshots, name), ignore_errors=True)


def _list_files(root: str, prefix: str = "") -> tuple[list[str], list[str]]:
    """Return the paths to copy, and those that git ignores. Submodules count too."""

    def listed(*options: str) -> Iterator[str]:
        paths = git.list_paths(os.path.join(root, prefix), os.path.expanduser("~"), "ls-files", *options)
        if paths is None:
            raise GpucoError(f"--snapshot needs git, and `git ls-files` fails in {os.path.join(root, prefix)}.")
        return (os.path.join(prefix, path.rstrip("/")) for path in dict.fromkeys(paths))

    copied = []
    ignored = [
        p for p in listed("--others", "--ignored", "--exclude-standard", "--directory") if not p.endswith(NOT_LINKED)
    ]
    for path in listed("--cached", "--others", "--exclude-standard"):
        source = os.path.join(root, path)
        if os.path.islink(source) or os.path.isfile(source):
            copied.append(path)
        elif os.path.exists(os.path.join(source, ".git")):
            inner_copied, inner_ignored = _list_files(root, path)
            copied, ignored = copied + inner_copied, ignored + inner_ignored
    folders = set(ignored)
    return copied, [path for path in ignored if os.path.dirname(path) not in folders]


def _check_size(root: str, paths: list[str]) -> None:
    remedy = "Add data and outputs to .gitignore, and the job still finds them."
    if len(paths) > MAX_SNAPSHOT_FILES:
        raise InputError(
            f"A snapshot holds at most {MAX_SNAPSHOT_FILES:,} files, and {root} has {len(paths):,}. {remedy}"
        )
    sizes_mib = {path: os.lstat(os.path.join(root, path)).st_size / 2**20 for path in paths}
    if (total_mib := sum(sizes_mib.values())) > MAX_SNAPSHOT_MIB:
        largest = max(sizes_mib, key=sizes_mib.__getitem__)
        raise InputError(
            f"A snapshot holds at most {MAX_SNAPSHOT_MIB} MiB, and {root} has {memory_text(total_mib)}. "
            f"The largest file is {largest} ({memory_text(sizes_mib[largest])}). {remedy}"
        )


def _copy(root: str, path: str, destination: str) -> None:
    source = os.path.join(root, path)
    if os.path.islink(source):
        target = os.path.realpath(source)
        is_inside = os.path.commonpath([root, target]) == root
        os.symlink(os.path.relpath(target, os.path.dirname(source)) if is_inside else target, destination)
    else:
        shutil.copy2(source, destination)
