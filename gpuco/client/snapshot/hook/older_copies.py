"""Finds this machine's own files that a job must not get, if its code came from another one with `--host`.

- A module that only the box has is absent, unless an installation makes it, as with `_version.py`.
- Python gets an error if it runs a script that only the box has, or opens code or a config that only the box's git
  tracks. Any other config that only the box has is read from there.
- A file that gpuco cannot serve must be the same on the box. If it is not, the job is held, or the call from Python
  raises an error. That includes what `make` or a C or CUDA build would read. Copy yours to the box, and `gpuco release`
  the job.
"""

from __future__ import annotations

from . import kinds
from .files import UnreadableCodeError
from .later_modules import BUILT_ENDINGS, levels_below_code
from .paths import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .files import Files
    from .packs import Snapshot

SHELL_ENDINGS, MAKE_ENDINGS = (".sh", ".bash", ".zsh"), ("Makefile", ".mk")


def is_left_over(files: Files, path: str) -> bool:
    """Whether it is code that only this machine has, in a place where the other one's would have been sent."""
    if not (files.view.settings["is_sent"] and kinds.is_typed_by_people(path)) or files.snapshot.text_of(path):
        return False
    if kinds.is_credentials(path) or kinds.is_of_a_package(path) or path.endswith(BUILT_ENDINGS):
        return False
    if not (status := status_of(path)) or files.is_live(path):
        return False
    is_from_a_job = status.st_ctime > files.taken_at and path not in files.tracked_only_here
    return not is_from_a_job and levels_below_code(files, path.rpartition("/")[0]) is not None


def refuse_if_left_over(files: Files, path: str) -> None:
    if is_left_over(files, path):
        raise UnreadableCodeError(
            f"{path} is not in the code that came with --host, so it may be left over on this machine. Add it to "
            "your repository, or remove it here"
        )


def with_scripts_they_name(snapshot: Snapshot, paths: Iterable[str]) -> list[str]:
    """Add the kept shell scripts and Makefiles that these may go on to run, going by their names."""
    scripts = {path: entry for path, entry in snapshot.entries() if path.endswith(SHELL_ENDINGS + MAKE_ENDINGS)}
    found = list(paths)
    for path in found:  # which grows
        if entry := scripts.pop(path, None):
            lines = snapshot.content(entry).decode(errors="replace").splitlines()
            code = "".join(f"{line} " for line in lines if not line.lstrip().startswith("#"))
            words = set("".join(each if each.isalnum() or each in "._-+" else " " for each in code).split())
            found += [each for each in scripts if _own_name(each) in words and each not in found]
    return found


def _own_name(path: str) -> str:
    """Return the word by which another script would name it, as in `bash train.sh` or `make -C kernels`."""
    folder, name = path.split("/")[-2:]
    return folder if name == "Makefile" else name
