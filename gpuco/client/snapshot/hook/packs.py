"""Reads the packs in which a user's submitted code is stored.

A pack is written once. It has the contents of the files that were new, then a manifest, and then the manifest's offset
in 16 hexadecimal digits. The manifest is compressed with zlib, and its fields are separated by NUL: `FORMAT`, the
folder that its paths start from, the pack that it amends, the other packs that hold its contents, and then a path and
an entry for each file. A snapshot is one pack for each repository or folder, with those that it amends.
"""

from __future__ import annotations

import os
import posix  # the hook replaces functions of `os`, and these must see the real files
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

FORMAT = "gpuco pack 1"
OFFSET_DIGITS = 16
# In place of an entry, for a file that is gone since the amended pack, that could not be kept, or that holds secrets
DELETED, NOT_KEPT, WITHHELD = "", "-", "*"


class DamagedPackError(OSError):
    pass


class Entry:
    """Where a file's content is. `digest` is the SHA-1 that git gives it. It is compressed if the two sizes differ."""

    __slots__ = ("digest", "mode", "offset", "pack", "size", "stored_size")

    def __init__(self, text: str) -> None:
        self.digest, mode, self.pack, offset, stored_size, size = text.split()
        self.mode, self.offset, self.stored_size, self.size = int(mode, 8), int(offset), int(stored_size), int(size)


class Manifest:
    def __init__(self, store: str, pack: str) -> None:
        descriptor = posix.open(pack_path(store, pack), os.O_RDONLY)
        try:
            end = os.fstat(descriptor).st_size - OFFSET_DIGITS
            start = int(os.pread(descriptor, OFFSET_DIGITS, max(0, end)), 16)
            text = os.fsdecode(zlib.decompress(os.pread(descriptor, end - start, start)))
            fields = iter(text.split("\0"))
            name, self.root, self.parent, holders = (next(fields, "") for _ in range(4))
        except (ValueError, zlib.error):
            name = ""
        finally:
            os.close(descriptor)
        if name != FORMAT:
            raise DamagedPackError(f"{pack_path(store, pack)} is damaged")
        self.holders = holders.split()
        self.entries = dict(zip(fields, fields))  # noqa: B905  # Python 3.8 has no `strict`


class Snapshot:
    """The files of one submission, by their absolute paths, in which no folder is a symlink."""

    def __init__(self, store: str, packs: Sequence[str]) -> None:
        self.store = store
        self.areas = [_read_area(store, pack) for pack in packs]  # each root, ending in "/", with its entries

    def text_of(self, path: str) -> str:
        """Return the file's entry as it is stored, or `NOT_KEPT` or `WITHHELD`. It is empty for any other path."""
        for root, entries in self.areas:
            if path.startswith(root) and (text := entries.get(path[len(root) :])):
                return text
        return ""

    def entry(self, path: str) -> Entry | None:
        return Entry(text) if len(text := self.text_of(path)) > 1 else None

    def entries(self) -> Iterator[tuple[str, Entry]]:
        texts = {root + path: text for root, entries in reversed(self.areas) for path, text in entries.items()}
        return ((path, Entry(text)) for path, text in texts.items() if len(text) > 1)

    def content(self, entry: Entry) -> bytes:
        descriptor = posix.open(pack_path(self.store, entry.pack), os.O_RDONLY)
        try:
            data = os.pread(descriptor, entry.stored_size, entry.offset)
            data = data if entry.stored_size == entry.size else zlib.decompress(data)
        except zlib.error:
            data = b""
        finally:
            os.close(descriptor)
        if len(data) != entry.size:
            raise DamagedPackError(f"{pack_path(self.store, entry.pack)} is damaged")
        return data


def pack_path(store: str, pack: str) -> str:
    return f"{store}/packs/{pack}"


def lineage(store: str, pack: str) -> Iterator[tuple[str, Manifest]]:
    """Yield the pack and those that it amends, the newest first."""
    seen = set()
    while pack and pack not in seen:
        seen.add(pack)
        yield pack, (manifest := Manifest(store, pack))
        pack = manifest.parent


def needed_by(store: str, packs: Sequence[str]) -> set[str]:
    """Return all the packs that a snapshot is read from."""
    return {name for pack in packs for own, manifest in lineage(store, pack) for name in (own, *manifest.holders)}


def _read_area(store: str, pack: str) -> tuple[str, dict[str, str]]:
    *amendments, first = (manifest for _, manifest in lineage(store, pack))
    entries = first.entries
    for manifest in reversed(amendments):
        entries.update(manifest.entries)
        for path in [path for path, text in manifest.entries.items() if text == DELETED]:
            del entries[path]
    return first.root.rstrip("/") + "/", entries
