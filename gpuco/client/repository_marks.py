"""Finds what a git repository has in common with its clones. Each mark is a digest, since a URL may hold a token."""

from __future__ import annotations

import os
import re
from _blake2 import blake2b  # hashlib would load OpenSSL

from gpuco.client import git

MAX_SOURCES = 4  # in a chain of local clones
TIMEOUT_S = 5.0


def find_marks(folder: str) -> list[str]:
    """Return the marks of the repository with this git folder.

    They are those of its own folder, its first commit and its remote. A shallow clone lacks the first commit, so the
    marks of a source on this machine count too.
    """
    home, facts = os.environ.get("HOME", "/"), list[str]()
    for _ in range(MAX_SOURCES):
        # Along first parents, since a library that two projects have merged in does not make them one.
        first = git.ask_git(folder, home, "rev-list", "--max-parents=0", "--first-parent", "HEAD", timeout_s=TIMEOUT_S)
        facts += (_birth_of(folder), (first or b"").decode(errors="replace").strip())
        source = _remote_of(folder, home) or _cloned_from(folder)
        if address := _address_of(source):
            facts.append(address)
        if address or not source or not (folder := _local_folder(source, folder)):
            break
    digests = (blake2b(os.fsencode(fact), digest_size=8).hexdigest() for fact in facts if fact)
    return list(dict.fromkeys(digests))


def _birth_of(folder: str) -> str:
    """Return what stays when the repository is moved or its history is rewritten. Git writes this file only once."""
    try:
        status = os.stat(os.path.join(folder, "description"))
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_mtime_ns}"


def _remote_of(folder: str, home: str) -> str:
    listing = git.ask_git(folder, home, "config", "--file", "config", "-z", "--get-regexp", r"^remote\..*\.url$")
    urls = dict(entry.partition("\n")[::2] for entry in os.fsdecode(listing or b"").split("\0") if entry)
    return urls.get("remote.origin.url") or next(iter(urls.values()), "")


def _cloned_from(folder: str) -> str:
    """Return the source of a shallow clone whose remote has been removed."""
    is_shallow = os.path.exists(os.path.join(folder, "shallow"))
    return git.first_line(os.path.join(folder, "logs/HEAD")).partition("\tclone: from ")[2] if is_shallow else ""


def _address_of(url: str) -> str:
    """Return the host and the path, which are the same over ssh and https. Return nothing for a local path."""
    found = re.fullmatch(r"[\w+]+://(?:[^/]*@)?([^/]+?)(?::\d*)?/([^?#]*).*|(?:[^/]*@)?([^/:]+):(?!//)(.*)", url)
    if not found or url.startswith("file://"):
        return ""
    return f"{found[1] or found[3]}/{(found[2] or found[4] or '').strip('/').removesuffix('.git')}".lower()


def _local_folder(source: str, own_folder: str) -> str:
    path = os.path.join(os.path.dirname(own_folder), source.removeprefix("file://"))
    folders = map(git.common_folder, (git.git_folder(path), path, f"{path}.git"))
    return next((folder for folder in folders if os.path.isdir(os.path.join(folder, "objects"))), "")
