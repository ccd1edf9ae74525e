"""Knows which of a user's directories are the same folder of one repository, and so have the same kinds of job.

Such kinds have the first of those directories, and name the repository's programs and scripts relative to it.
"""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuco.model.checkout import Checkout
from gpuco.model.job import Kind

MAX_REPOSITORIES, MAX_LISTED = 200, 100  # the second is for each list in a repository
MAX_OUTSIDE = 2000
REPLACED = " (replaced, "  # in the name for a directory that another repository has taken


@dataclass(frozen=True)
class Repository:
    marks: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()  # of its checkouts
    folders: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the directories at which each has been seen

    def relative(self, word: str, directory: str, folder: str) -> str:
        """Return a program or a script that is in one of the checkouts as it would be named from that folder."""
        if not word.startswith(("/", "../")):
            return word
        path = posixpath.normpath(posixpath.join(directory, word))
        root = max((root for root in self.roots if path.startswith(f"{root}/")), key=len, default=None)
        return word if root is None else posixpath.relpath(path[len(root) :], f"/{folder}")


@dataclass(frozen=True)
class Repositories:
    """Those of one user."""

    known: tuple[Repository, ...] = ()
    outside: tuple[str, ...] = ()  # directories with a history that were found to be in no repository

    def kind_of(self, kind: Kind) -> Kind:
        """Return the kind that a job has, from the one that its own directory and command would give it."""
        if not (place := self._places.get(kind.directory)):
            return kind
        repository, folder = place
        program, script = (repository.relative(word, kind.directory, folder) for word in (kind.program, kind.script))
        return Kind(kind.user, repository.folders[folder][0], program, script)

    def directories_like(self, directory: str) -> tuple[str, ...]:
        """Return the directories that are the same folder of its repository, with the kinds' own first."""
        place = self._places.get(directory)
        return place[0].folders[place[1]] if place else (directory,)

    def checkout_of(self, directory: str) -> Checkout | None:
        """Return what makes another store give the directory's jobs the same kinds as this one does."""
        if not (place := self._places.get(directory)):
            return None
        repository, folder = place
        return Checkout(repository.marks, folder, repository.roots, repository.folders[folder][0])

    def unplaced(self, directories: Iterable[str]) -> list[str]:
        """Return those of which it is not known whether they are in a repository."""
        return sorted(set(directories) - self._places.keys() - set(self.outside))

    def with_outside(self, directories: Iterable[str]) -> Repositories:
        return replace(self, outside=(*self.outside, *self.unplaced(directories))[-MAX_OUTSIDE:])

    def with_checkout(self, directory: str, checkout: Checkout) -> tuple[Repositories, dict[str, str]]:
        """Add the directory. Also return where kinds go whose directory is no longer one of their repository's."""
        marks, leading = set(checkout.marks), [checkout.known_as] if checkout.known_as else []
        moved: dict[str, str] = {}
        others, same = list[Repository](), list[Repository]()
        for each in self.known:
            if marks.isdisjoint(each.marks):
                others.append(_vacated(each, [directory, *leading], checkout.roots, None, moved))
            else:
                same.append(_vacated(each, [directory, *leading], (), checkout.folder, moved))
        folders = {checkout.folder: leading}
        for folder, directories in (item for each in same for item in each.folders.items()):
            folders[folder] = [*folders.get(folder, ()), *directories]
        seen = [*folders.pop(checkout.folder), directory]
        first, *rest = dict.fromkeys(each for each in seen if each == directory or REPLACED not in each)
        moved |= {each: first for each in seen if REPLACED in each and each != directory}
        own = Repository(
            _joined([mark for each in same for mark in each.marks], checkout.marks),
            _joined([root for each in same for root in each.roots], checkout.roots),
            {folder: tuple(directories) for folder, directories in list(folders.items())[-MAX_LISTED:]}
            | {checkout.folder: (first, *rest[-MAX_LISTED:])},
        )
        if own in self.known and len(same) == 1 and all(each in self.known for each in others):
            return self, {}
        return Repositories((*others, own)[-MAX_REPOSITORIES:], self.outside), moved

    def directories_changed_since(self, before: Repositories) -> list[str]:
        """Return the directories whose kinds may now be others."""
        changed = (each for each in self.known if each not in before.known)
        return [directory for each in changed for directories in each.folders.values() for directory in directories]

    @functools.cached_property
    def _places(self) -> dict[str, tuple[Repository, str]]:
        return {
            directory: (repository, folder)
            for repository in self.known
            for folder, directories in repository.folders.items()
            for directory in directories
        }


def _vacated(
    repository: Repository, taken: Sequence[str], roots: Sequence[str], but: str | None, moved: dict[str, str]
) -> Repository:
    """Take these directories and roots from it, except in one folder, and add to `moved` where their kinds go."""
    folders = dict(repository.folders)
    for folder, directories in repository.folders.items():
        if folder != but and not set(directories).isdisjoint(taken):
            rest = tuple(each for each in directories if each not in taken)
            folders[folder] = rest or (f"{directories[0]}{REPLACED}{repository.marks[0][:8]})",)
            moved |= {directories[0]: folders[folder][0]} if directories[0] in taken else {}
    return Repository(repository.marks, tuple(root for root in repository.roots if root not in roots), folders)


def _joined(old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    """Those that were seen longest ago are dropped first."""
    kept = old if set(new) <= set(old) else [*(each for each in old if each not in new), *new]
    return tuple(dict.fromkeys(kept))[-MAX_LISTED:]
