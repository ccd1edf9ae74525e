"""Takes a snapshot of the laptop's repository for its folder on the box, and sends the packs that the box lacks.

- The laptop sends the kept files that git tracks, and new source and configs. That changes no file in the box's folder.
- `submit`, `run`, `pipeline`, `retry`, `edit --current-code` and `show --diff now` send them. Services, and jobs that a
  job submits, run them too.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from typing import Any

from gpuco.cli.remote.channel import Channel, to_bytes, to_text
from gpuco.cli.remote.unsent import checksum_of
from gpuco.client import git
from gpuco.client.snapshot import comparison, transfer
from gpuco.client.snapshot.areas import Area, version_text
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.packs import Snapshot, needed_by
from gpuco.client.snapshot.hook.view import read_file
from gpuco.client.snapshot.store import NAME_LENGTH, make_folders
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import print_notice
from gpuco.common.units import DAY_S

LONGEST_SCAN_S = 600.0
MOST_FILES_TOLD = 5
MOST_AREAS = MOST_NAMED_FILES = 200
SCAN_KEPT_S = 30 * DAY_S


class LaptopCode:
    """The code as it is when this is made. The packs' paths are those on the box."""

    def __init__(self, store: str, root: str, folder: str, named: Iterable[str], data: Iterable[str] = ()) -> None:
        """`named` are the paths that the command's words may be, and `data` the small files that a job may read."""
        self._store, self._root, self._folder = store, root, os.fsdecode(to_bytes(folder))
        self._home, self._gives_up_at = os.path.expanduser("~"), time.monotonic() + LONGEST_SCAN_S
        self._commit = git.head_commit(root, self._home)
        with contextlib.suppress(OSError):
            _delete_unused(store)
        try:
            make_folders(store)
            self._areas = self._updated_areas()
            self.version = version_text(list(self._areas.values()))
            self._packs = [area.pack for area in (*self._areas.values(), *self._area_of_named(named))]
            self._sizes = transfer.sizes_of(store, self._packs)
            self._unsent = self._checksums_of_unsent(data)
        except OSError as error:
            raise GpucoError(f"Cannot keep the code: {error}. Check the disk, or delete {store}.") from None

    def send(self, channel: Channel, directory: str, token: str | None) -> None:
        """Make it the code of the commands that the box starts from now on."""
        try:
            for _ in range(transfer.TRIES):
                wanted = channel.ask("offer", packs=self._packs, sizes=self._sizes, commit=self._commit)
                if not wanted["packs"]:
                    break
                for spans in transfer.messages(self._sizes, wanted["packs"]):
                    channel.send("write_packs", spans=spans, pieces=transfer.read(self._store, spans))
            else:
                raise GpucoError("The host does not keep the code that it is sent. Run `gpuco doctor` there.")
            changes = self._changes() if wanted["changes"] else None
        except OSError as error:
            raise GpucoError(f"Cannot send the code: {error}. Delete {self._store}, and try again.") from None
        code = {"packs": self._packs, "version": self.version, "root": _text(self._folder), "is_sent": True}
        fields: dict[str, Any] = {"code": code, "git_commit": self._commit, "token": token}
        channel.ask("use", fields=fields, directory=directory, changes=changes)
        self._tell_of_unsent(channel)

    def _checksums_of_unsent(self, data: Iterable[str]) -> dict[str, int | None]:
        """Return them by their paths on the box."""
        places = {self._folder + path[len(self._root) :]: path for path in data if path.startswith(f"{self._root}/")}
        if not places:
            return {}
        snapshot = Snapshot(self._store, self._packs)
        return {_text(place): checksum_of(path) for place, path in places.items() if not snapshot.entry(place)}

    def _tell_of_unsent(self, channel: Channel) -> None:
        checksums, self._unsent = self._unsent, {}
        for place in channel.ask("differing", checksums=checksums)[:MOST_FILES_TOLD] if checksums else ():
            name = os.path.relpath(os.fsdecode(to_bytes(place)), self._folder)
            remedy = "Copy it there" if kinds.is_data(name) else "`git add` it, or copy it there"
            print_notice(
                f"{name} is data and is not sent, and the host lacks it or has another. {remedy}, if the job reads it."
            )

    def _updated_areas(self) -> dict[str, Area]:
        """Return those of the repository and of its submodules, clones and linked packages, by their paths in it."""
        areas, waiting = dict[str, Area](), [""]
        while waiting and len(areas) < MOST_AREAS:
            path = waiting.pop(0)
            area = Area(self._store, os.path.realpath(self._root + path), served_at=self._folder + path)
            area.update(self._gives_up_at)
            if area.problem:
                raise InputError(f"Cannot send all of the code: {area.problem}. Move its data out, or try again.")
            areas[path] = area
            waiting += (f"{path}/{name}" for name in area.apart)
        return areas

    def _area_of_named(self, named: Iterable[str]) -> list[Area]:
        """Keep the scripts and configs that only a command makes code. Those of earlier commands stay, for `retry`."""
        area, start = Area(self._store, self._root, "named", self._folder), f"{self._root}/"
        paths = [*map(os.path.abspath, named), *(start + path for path in area.paths)]
        paths = [path for path in dict.fromkeys(paths) if path.startswith(start) and _is_own_code(path)]
        for each in self._areas.values():
            paths = each.lacks(paths)
        if paths:
            area.update(self._gives_up_at, sorted(path[len(start) :] for path in paths[:MOST_NAMED_FILES]))
        return [area] if paths else []

    def _changes(self) -> tuple[list[str], str]:
        """Return the box's paths of the files that differ from the commit, and their diff."""
        snapshot = Snapshot(self._store, self._packs[: len(self._areas)])
        snapshot.areas = [(self._root + root[len(self._folder) :], entries) for root, entries in snapshot.areas]
        paths, diff = comparison.uncommitted(snapshot, self._root, self._commit, self._home)
        return [_text(self._folder + path[len(self._root) :]) for path in paths], to_text(diff)


def _is_own_code(path: str) -> bool:
    """Data is the box's, and so is what an environment has installed, which here may be for another system."""
    if not os.path.isfile(path) or kinds.is_credentials(path) or kinds.is_of_a_package(path):
        return False
    above = os.path.dirname(os.path.dirname(path))
    is_installed = any(os.path.exists(f"{above}/{sign}") for sign in kinds.ENVIRONMENT_SIGNS)
    return not is_installed and (kinds.is_typed_by_people(path) or read_file(path, 2) == b"#!")


def _delete_unused(store: str) -> None:
    """Once a day, delete the scans of repositories that have long been left alone, and the packs that none needs."""
    now, stamp = time.time(), f"{store}/cleaned"
    if os.path.exists(stamp) and os.stat(stamp).st_mtime > now - DAY_S:
        return
    open(stamp, "w").close()
    needed = set()
    for scan in list(os.scandir(f"{store}/scans")):
        if scan.stat().st_mtime < now - SCAN_KEPT_S:
            os.unlink(scan.path)
        else:
            needed |= needed_by(store, [os.fsdecode(read_file(scan.path, NAME_LENGTH) or b"")])
    for pack in list(os.scandir(f"{store}/packs")):
        if pack.name not in needed and pack.stat().st_mtime < now - DAY_S:
            os.unlink(pack.path)


def _text(path: str) -> str:
    return to_text(os.fsencode(path))
