"""Prints the code of a job as a diff, or writes it into a folder, for `show`."""

from __future__ import annotations

import contextlib
import os
import pwd
import shlex
import sys
import tempfile
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

from gpuco.cli import output
from gpuco.client import host_call
from gpuco.client.connection import call
from gpuco.client.routing import route
from gpuco.client.snapshot import comparison, upload
from gpuco.client.snapshot.capture import updated_areas
from gpuco.client.snapshot.hook.packs import Snapshot
from gpuco.client.snapshot.inputs import local_text
from gpuco.client.snapshot.sent_changes import read_changes
from gpuco.client.snapshot.store import make_folders
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice, printable
from gpuco.common.units import counted
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView

COMMIT, NOW = "commit", "now"
LONGEST_SCAN_S = 600.0
OUTSIDE = "outside-the-repository"
LINE_STYLES = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red", "#": "dim"}


class Code(NamedTuple):
    snapshot: Snapshot
    root: str


def print_diff(home: Home, job: JobView, against: str) -> None:
    if against == COMMIT:
        _print_patch(_against_its_commit(home, job), f"Job {job['id']} has the code of its commit.")
        return
    current = _sent_now(job) if job["code"] and job["code"]["is_sent"] else None
    with _opened(home, job) as own, (current or _current(own)) if against == NOW else _of_another(against) as other:
        patch = comparison.between(*other, *own)
    _print_patch(patch, "The code is the same.")


def write_code(home: Home, job: JobView, folder: str) -> None:
    """Write the job's files, and say how to run them."""
    folder, origin = os.path.abspath(folder), local_text(job["directory"] or "")
    with _opened(home, job) as (snapshot, root):
        entries = dict(snapshot.entries())
        try:
            os.makedirs(folder, exist_ok=True)
            if os.listdir(folder):
                raise InputError(f"{folder} is not empty. Name a new folder.")
            for path, entry in entries.items():
                os.makedirs(os.path.dirname(copy := _copy_of(path, root, folder)), exist_ok=True)
                with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777), "wb") as file:
                    os.fchmod(file.fileno(), entry.mode & 0o777)
                    file.write(snapshot.content(entry))
            os.makedirs(directory := _copy_of(origin, root, folder), exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write the code into {folder}: {error.strerror or error}.") from None
    words = [_in_the_copy(local_text(word), origin, root, folder, entries) for word in job["command"]]
    output.say(f"Wrote {counted(len(entries), 'file')} of job {job['id']} into {folder}. To run it there:")
    print(printable(f"  cd {shlex.quote(directory)} && {shlex.join(words)}"))
    output.say("It also needs its environment, its data and its files of credentials, which are not kept.")
    if job["changed_files"]:
        output.say(f"The job read other versions of these files than were submitted: {', '.join(job['changed_files'])}")


def _copy_of(path: str, root: str, folder: str) -> str:
    is_inside = os.path.commonpath([root, path]) == root
    return os.path.normpath(f"{folder}/{os.path.relpath(path, root)}" if is_inside else f"{folder}/{OUTSIDE}{path}")


def _in_the_copy(word: str, directory: str, root: str, folder: str, kept: Container[str]) -> str:
    """Return a word of the command, changed if it would still name the original of a kept file."""
    option, equals, value = word.rpartition("=")
    if (path := os.path.normpath(os.path.join(directory, value))) not in kept:
        return word
    copy = _copy_of(path, root, folder)
    leads_there = os.path.normpath(os.path.join(_copy_of(directory, root, folder), value)) == copy
    return word if leads_there else option + equals + copy


def _against_its_commit(home: Home, job: JobView) -> bytes:
    if job["code"] is None:
        _require_access(job)
        return _recorded_diff(home, job)
    others = f"`gpuco show {job['id']} --write-code FOLDER` writes all of its code, and `--diff now` compares it."
    with _opened(home, job) as (snapshot, root):
        if not (commit := job["git_commit"] or job["submitted_commit"]):
            raise InputError(f"Job {job['id']} was submitted without a git commit. {others}")
        try:
            parts = comparison.against_commit(
                snapshot, root, commit, os.path.expanduser("~"), not job["code"]["problem"]
            )
        except comparison.UnknownCommitError as error:
            if changes := read_changes(snapshot.store, job["code"]["packs"][0], commit):
                return changes[1]
            raise GpucoError(f"{error} {others}") from None
    return b"".join(parts.values())


def _recorded_diff(home: Home, job: JobView) -> bytes:
    """Return what was uncommitted when a job that ran live started."""
    if not (job["git_commit"] and job["started_at"]):
        raise InputError(f"Job {job['id']} has no snapshot, and has not started in a git repository.")
    if home.is_cluster and job["diff"] and not os.path.exists(job["diff"]):
        raise InputError(f"Job {job['id']} ran live. Its diff is {job['diff']} on {job['node']}.")
    print_notice(f"job {job['id']} ran live. These are the changes to tracked files at its start.")
    try:
        with open(job["diff"] or os.devnull, "rb") as file:
            return file.read()
    except OSError as error:
        raise GpucoError(f"Cannot read {job['diff']}: {error.strerror}.") from None


def _require_access(job: JobView) -> None:
    if job["removed"] or not job["command"]:
        raise InputError(f"Job {job['id']} has been removed, or is another user's, so its code cannot be shown.")


@contextlib.contextmanager
def _opened(home: Home, job: JobView) -> Iterator[Code]:
    _require_access(job)
    code, label = job["code"], job["id"]
    if code is None:
        raise InputError(f"Job {label} has no snapshot: it uses the files as they are when it runs.")
    if not code["packs"]:
        raise InputError(f"The code of job {label} could not be kept: {code['problem']}.")
    if code["problem"]:
        print_notice(f"not all of job {label}'s code could be kept: {code['problem']}.")
    with contextlib.ExitStack() as scratch:
        try:
            if home.is_cluster:
                upload.fetch(home, store := scratch.enter_context(tempfile.TemporaryDirectory()), label, code["packs"])
            else:
                store = home.code_of(_uid_of(job["user"]) if home.is_system else os.geteuid())
            yield Code(Snapshot(store, code["packs"]), local_text(code["root"]))
        except BrokenPipeError:
            raise
        except OSError as error:
            raise GpucoError(f"Cannot read the code of job {label}: {error}.") from None


@contextlib.contextmanager
def _of_another(reference: str) -> Iterator[Code]:
    home, reference = route(Home(), reference)
    with _opened(home, call(home, requests.SHOW, job=reference)) as code:
        yield code


@contextlib.contextmanager
def _current(code: Code) -> Iterator[Code]:
    """Keep the same repositories, folders and files as they are now."""
    areas = code.snapshot.areas
    roots = [root[:-1] for root, _ in areas if root != "/" and os.path.isdir(root)]
    named = [f"/{path}" for root, entries in areas if root == "/" for path in entries]
    if not os.path.isdir(code.root):
        raise InputError(f"{code.root} is not there any more. `--write-code FOLDER` writes the job's code.")
    with tempfile.TemporaryDirectory() as store:
        make_folders(store)
        now = updated_areas(store, roots, named, time.monotonic() + LONGEST_SCAN_S)
        for problem in filter(None, (area.problem for area in now)):
            print_notice(f"not all files are compared: {problem}.")
        yield Code(Snapshot(store, [area.pack for area in now]), code.root)


@contextlib.contextmanager
def _sent_now(job: JobView) -> Iterator[Code]:
    code = host_call.require_code_for(local_text(job["directory"] or ""), job["id"])
    yield Code(Snapshot(Home().code_of(os.geteuid()), code["packs"]), local_text(code["root"]))


def _print_patch(patch: bytes, if_empty: str) -> None:
    if not patch:
        print_notice(if_empty)
    elif output.is_terminal():
        for line in patch.decode(errors="surrogateescape").split("\n")[:-1]:
            style = next((style for start, style in LINE_STYLES.items() if line.startswith(start)), None)
            print(output.styled("\t".join(map(printable, line.split("\t"))), style))
    else:
        sys.stdout.buffer.write(patch)


def _uid_of(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:  # one without a name goes by the number
        return int(user) if user.isdecimal() else -1
