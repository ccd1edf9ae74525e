"""Reads files as a job is to get them, and tells which have changed since its submission."""

from __future__ import annotations

import functools
import os

from gpuco.client.command import digest_of
from gpuco.client.programs.files import Files
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.packs import NOT_KEPT, WITHHELD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gpuco.client.snapshot.hook.packs import Entry
    from gpuco.supervisor.serving.run import Run


class SubmittedFiles(Files):
    """Its methods raise OSError if the snapshot cannot be read."""

    def __init__(self, run: Run, digests: Mapping[str, str]) -> None:
        """`digests` are those of the submission, by path."""
        super().__init__()
        self._run, self._digests = run, {real(path): digest for path, digest in digests.items()}
        self.given: dict[str, bytes] = {}  # contents that come with the job itself, by real path

    def key_of(self, path: str) -> str:
        """Return the path under which the snapshot has the file. A link may have been pointed elsewhere since."""
        if not os.path.islink(path) or not self._run.view.snapshot.text_of(own := located(path)):
            return real(path)
        return real(path) if self._run.view.is_live(real(path)) else own

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path) or real(path) in self.given or bool(self._run.view.snapshot.text_of(real(path)))

    def served(self, path: str) -> Entry | None:
        """Return the file's entry, unless the job is to read it as it is now."""
        entry = self._run.view.snapshot.entry(path := self.key_of(path))
        return entry if entry and not self._run.view.is_live(path) else None

    def content(self, path: str) -> bytes | None:
        if (given := self.given.get(real(path))) is not None:
            return given
        return self._run.view.snapshot.content(entry) if (entry := self.served(path)) else None

    @functools.cached_property
    def lacks_files(self) -> bool:
        areas = self._run.view.snapshot.areas
        return not self._run.settings["is_whole"] or any(NOT_KEPT in entries.values() for _, entries in areas)

    def has_changed(self, path: str, is_program: bool = False) -> bool:
        """Whether the file with this key is code or an input, and differs from what was submitted."""
        view, is_code = self._run.view, is_program or kinds.is_source(path) or kinds.is_config(path)
        text = view.snapshot.text_of(path)
        if text == WITHHELD or kinds.is_credentials(path) or (kinds.is_data(path) and not is_program):
            return False
        if entry := view.snapshot.entry(path):
            return view.has_changed(path, entry)
        if not is_code or (not text and self._run.settings["is_whole"]):
            return False
        if submitted := self._digests.get(real(path)):
            return digest_of(path) != submitted
        try:
            return os.stat(path).st_ctime > self._run.settings["taken_at"] and os.path.isfile(path)
        except OSError:
            return bool(text)

    def _read(self, path: str, size: int) -> str:
        if (content := self.content(path)) is None:
            return super()._read(path, size)
        # Nothing is lost in decoding, since offsets in this text say where to edit a script's copy.
        return "" if content.startswith(b"\x7fELF") else os.fsdecode(content[:size])


def real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return ""


def located(path: str) -> str:
    """Return the path with its folders resolved, but not its last part."""
    folder, name = os.path.split(path)
    return os.path.join(real(folder), name) if name and "\0" not in name else ""
