"""Decides which repositories, folders and files hold a submission's code.

- A snapshot also has the files that the command names, and the repositories of its scripts, of the folders in
  `PYTHONPATH`, and of its Python's editable packages.
- A repository that is your home folder counts as none.
"""

from __future__ import annotations

import os
from itertools import pairwise

from gpuco.client import command, git
from gpuco.client.snapshot.editable import editable_folders
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.inputs import is_installed, local_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gpuco.client.submission import Submission

NOTEBOOKS_AND_EDITORS = {
    *("jupyter-lab", "jupyter-notebook", "jupyter-server", "jupyterlab", "code-server", "sshd"),
    *("jupyter lab", "jupyter notebook", "jupyter server", "jupyter console", "marimo edit", "code tunnel"),
}
DEBUGGERS = {"pdb", "ipdb", "pudb", "python -i", "python3 -i", "ipython -i"}


def roots_of(submission: Submission, named: list[str]) -> list[str]:
    """Return the repositories and folders that the jobs may import from, besides those of their scripts."""
    directory = submission.directory
    roots = [repository_of(directory) or (directory if _imports_from_directory(submission, named) else None)]
    for entry in filter(None, os.fsdecode(submission.environment.get(b"PYTHONPATH", b"")).split(":")):
        folder = os.path.realpath(os.path.join(directory, entry))
        if os.path.isdir(folder) and not is_installed(f"{folder}/"):
            roots.append(repository_of(folder) or (folder if f"{folder}/".startswith(f"{directory}/") else None))
    if any(roots) or any(map(kinds.is_source, named)):
        folders = editable_folders(_words_of(submission), directory, submission.environment)
        roots += (repository_of(folder) or folder for folder in folders if not is_installed(f"{folder}/"))
    return [root for root in dict.fromkeys(roots) if root and root != "/"]


def roots_of_scripts(named: list[str]) -> Iterator[str]:
    """Yield the repository of each script, and then its folder, which the repository's code may not include."""
    for folder in dict.fromkeys(os.path.dirname(path) for path in named if kinds.is_source(path)):
        yield from (root for root in (repository_of(folder), folder) if root and root != "/")


def repository_of(folder: str) -> str | None:
    root = git.find_root(folder)
    return None if root is None or _is_common_ground(root) else root  # dotfiles do not make a home one project


def is_interactive(submission: Submission, has_terminal: bool) -> bool:
    """Whether people work in it, and so expect to run what they have just edited."""
    names = [os.path.basename(word) for word in _words_of(submission) if "/" not in word or "/bin/" in word]
    phrases = {*names, *map(" ".join, pairwise(names))}
    if has_terminal and not (submission.jobs[0]["script"] and DEBUGGERS.isdisjoint(phrases)):
        return True
    return not NOTEBOOKS_AND_EDITORS.isdisjoint(phrases)


def _imports_from_directory(submission: Submission, named: list[str]) -> bool:
    directory = submission.directory
    if scripts := list(filter(kinds.is_source, named)):
        return not _is_common_ground(directory) and any(path.startswith(f"{directory}/") for path in scripts)
    return any(os.path.basename(word).startswith(command.TAKE_DASH_M) for word in _words_of(submission))


def _is_common_ground(folder: str) -> bool:
    return folder in ("/", "/tmp", os.path.realpath(os.environ.get("HOME", "/")))


def _words_of(submission: Submission) -> list[str]:
    return command.plain_words(submission.spelled_out(list(map(local_text, submission.jobs[0]["argv"]))))
