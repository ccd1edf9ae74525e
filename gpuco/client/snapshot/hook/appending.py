"""Has a job that adds to a file start from what was sent, if its code came from another machine with `--host`.

- If a job adds to a sent file that the box lacks, the file is first written there as it was sent.
- If the box's differs, Python gets an error, and shell code gets the box's.
- A table of results, or one that jobs have added to lately, is always the box's. Remove it there to start again from
  yours.
"""

from __future__ import annotations

import os
import posix

from .files import UnreadableCodeError
from .paths import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .files import Files
    from .view import View


def before_changing_in_place(files: Files, path: str) -> None:
    """Call it before a write that keeps a file's content. It raises if that is neither the sent one nor a job's."""
    view = files.view
    if not (view.settings["is_sent"] and (entry := files.snapshot.entry(path))):
        return
    create_if_absent(view, path)
    # In this order, since another job marks the file before it writes.
    if status_of(path) and files.has_changed(path, entry) and files.served(path):
        raise UnreadableCodeError(
            f"The job would add to {path}, but the one here differs from the one that came with --host. Copy one over "
            "the other, or move the one here away"
        )
    view.mark_as_table(path)


def create_if_absent(view: View, path: str) -> None:
    """Write a sent file that this machine lacks, unless a job has removed it. It appears whole, and replaces none."""
    entry = view.snapshot.entry(path) if view.settings["is_sent"] else None
    if not entry or status_of(path) or view.is_marked(path):
        return
    content, folder = view.snapshot.content(entry), path.rpartition("/")[0]
    _make_folder(folder)
    unfinished = f"{folder}/.gpuco-{os.urandom(8).hex()}"
    try:
        _write_new(unfinished, content)
        try:
            posix.link(unfinished, path)
        except OSError:  # a file system without hard links, unless this fails too
            _write_new(path, content)
    except FileExistsError:  # another job was first
        return
    finally:
        if status_of(unfinished):
            posix.unlink(unfinished)


def _make_folder(folder: str) -> None:
    """`os.makedirs` would take a folder that only the snapshot has for one that exists."""
    if folder and not status_of(folder):
        _make_folder(folder.rpartition("/")[0])
        try:
            posix.mkdir(folder)
        except FileExistsError:
            return


def _write_new(path: str, content: bytes) -> None:
    descriptor = posix.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        posix.close(descriptor)
