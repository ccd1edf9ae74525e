"""Keeps a job that reads a file and writes it back from erasing what was put there since its submission.

A job may read a file as it was submitted, and then overwrite a version that you have saved since. Your version is first
copied to `NAME.before-job-ID`, and the job gets a warning.
"""

from __future__ import annotations

import os
import posix
import stat

from .paths import status_of
from .view import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .files import Files


def before_replacing(files: Files, path: str) -> None:
    """Call it before a file is emptied or renamed over. It raises OSError if a later version cannot be saved."""
    if path not in files.were_served:
        return
    files.were_served.discard(path)
    entry, status = files.served(path), status_of(path)
    if entry and status and files.has_changed(path, entry):
        files.view.note_saved(_save_beside(path, stat.S_IMODE(status.st_mode)))
    files.view.mark_as_table(path)


def _save_beside(path: str, mode: int) -> str:
    name = f"{path}.before-job-{os.environ.get('GPUCO_JOB_ID', '0')}"
    copy = f"{name}-{os.urandom(3).hex()}" if status_of(name) else name
    descriptor, content = posix.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), read_file(path) or b""
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        posix.close(descriptor)
    return copy
