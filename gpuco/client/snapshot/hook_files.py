"""Copies the hook into a user's store, where any Python finds it through PYTHONPATH."""

from __future__ import annotations

import functools
import os
import posix

from gpuco.client.snapshot.hook.view import read_file
from gpuco.client.snapshot.store import UNFINISHED, digest_of

PACKAGE = "_gpuco_hook"
SITECUSTOMIZE = f'''\
"""Starts gpuco's hook, and then gives way to the `sitecustomize` that Python would have found without it."""

import os
import sys

folder, usual = os.path.dirname(__file__), (sys.dont_write_bytecode, getattr(sys, "pycache_prefix", None))
try:
    if sys.version_info >= (3, 8) and "{PACKAGE}" not in sys.modules:
        sys.dont_write_bytecode, sys.pycache_prefix = False, None  # or each start would compile the hook
        __import__("{PACKAGE}.startup").startup.start(folder)
finally:
    sys.dont_write_bytecode, sys.pycache_prefix = usual
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)
this = sys.modules.pop("sitecustomize")
import sitecustomize  # `site` ignores the error if there is none
'''


def install(store: str) -> str:
    """Return the folder for PYTHONPATH. It is named after its contents, so an upgrade leaves running jobs theirs."""
    digest, files = sources()
    folder = f"{store}/hook-{digest}"
    if read_file(f"{folder}/sitecustomize.py") != files["sitecustomize.py"]:
        for path, content in files.items():  # `sitecustomize` comes last, so no Python starts with part of the hook
            _write(f"{folder}/{path}", content)
    return folder


@functools.cache
def sources() -> tuple[str, dict[str, bytes]]:
    """Return the digest of the hook's files, and their contents by path."""
    source = os.path.join(os.path.dirname(__file__), "hook")
    names = sorted(name for name in posix.listdir(source) if name.endswith(".py"))
    files = {f"{PACKAGE}/{name}": read_file(f"{source}/{name}") or b"" for name in names}
    files["sitecustomize.py"] = SITECUSTOMIZE.encode()
    return digest_of(b"".join(files.values()))[:12], files


def _write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    unfinished = f"{path}.{os.urandom(4).hex()}{UNFINISHED}"
    try:
        with open(unfinished, "xb") as file:
            file.write(content)
            file.flush()
            os.fdatasync(file.fileno())  # after a crash, only the last file is checked
        posix.rename(unfinished, path)
    except OSError:
        if posix.access(unfinished, os.F_OK):
            posix.unlink(unfinished)
        raise
