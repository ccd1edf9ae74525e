"""Migrates the snapshots of gpuco 0.2, which were folders or archives of copies, into packs."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.packs import pack_path
from gpuco.client.snapshot.store import PackWriter, digest_of, make_folders
from gpuco.client.submission import to_wire
from gpuco.queue.code_store import make_store, opened
from gpuco.queue.service import QueueService
from gpuco.queue.store.documents import dump

ARCHIVE = "snapshot.tar.gz"  # on a cluster's head
MADE_AT = "site/sitecustomize.py"  # it was copied last, so any newer file is a job's
HAS_PACK = "json_extract(command, '$.code.packs[0]') = ?"
log = logging.getLogger(__name__)

File = tuple[str, int, bytes]  # its path, mode and content


def convert_old_snapshots(queue: QueueService) -> None:
    """Call it before any job starts. A folder stays while a job runs from it, and for good if one wrote into it."""
    folders = sorted(Path(queue.home.state_dir, "snapshots").glob("*"))
    used = queue.store.code.packs() if folders else set()
    for folder in folders:
        try:
            if folder.name in used:
                _convert(queue, folder)
            if not queue.store.jobs.any_where(f"state = 'running' AND {HAS_PACK}", folder.name):
                _retire(folder, is_used=folder.name in used)
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("The snapshot %s cannot be migrated yet: %s", folder, error)


def _convert(queue: QueueService, folder: Path) -> None:
    status = folder.lstat()
    store = make_store(queue, status.st_uid, status.st_gid)
    if os.path.lexists(pack_path(store, folder.name)):
        return
    root, files = _read_archive(folder / ARCHIVE) if queue.store.id_prefix else _read_folder(folder, status.st_uid)
    # Written apart, since the store is its user's, who could have put links there.
    make_folders(draft := os.path.join(queue.home.state_dir, "snapshot-draft"))
    try:
        with PackWriter(draft, folder.name) as pack:
            wanted = (file for file in files if not (kinds.is_credentials(file[0]) or kinds.is_data(file[0])))
            pack.finish(root, "", {path: f"{digest_of(data)} {mode:o} {pack.add(data)}" for path, mode, data in wanted})
        os.chown(pack_path(draft, folder.name), status.st_uid, -1)
        with queue.store.transaction:
            query = f"UPDATE jobs SET command = json_set(command, '$.code.root', json(?)) WHERE {HAS_PACK}"
            queue.store.database.execute(query, (dump(to_wire(root)), folder.name))
        with opened(store, None) as store_fd, opened("packs", store_fd, os.O_DIRECTORY) as packs_fd:
            os.rename(pack_path(draft, folder.name), folder.name, dst_dir_fd=packs_fd)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _read_folder(folder: Path, uid: int) -> tuple[str, Iterator[File]]:
    def files() -> Iterator[File]:
        for path, status, folder_fd in _files_in(folder):
            if status.st_ctime <= made_at:
                with (
                    opened(os.path.basename(path), folder_fd) as descriptor,
                    open(descriptor, "rb", closefd=False) as file,
                ):
                    if (own := os.fstat(descriptor)).st_uid == uid and stat.S_ISREG(own.st_mode):
                        yield path, status.st_mode & 0o777, file.read()

    made_at = (folder / MADE_AT).lstat().st_ctime
    return os.readlink(folder / "site/root"), files()


def _read_archive(path: Path) -> tuple[str, Iterator[File]]:
    import tarfile

    try:
        with tarfile.open(path) as archive:
            members = (each for each in archive if each.isfile() and each.name.startswith("./tree/"))
            files = [
                (each.name.removeprefix("./tree/"), each.mode & 0o777, file.read())
                for each in members
                if (file := archive.extractfile(each))
            ]
            return archive.getmember("./site/root").linkname, iter(files)
    except (tarfile.TarError, KeyError, EOFError) as error:
        raise OSError(f"it is damaged: {error}") from None


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result, int]]:
    if not (tree := folder / "tree").is_dir():
        return
    for parent, folders, names, folder_fd in os.fwalk(tree):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            if stat.S_ISREG((status := os.stat(name, dir_fd=folder_fd, follow_symlinks=False)).st_mode):
                yield os.path.relpath(os.path.join(parent, name), tree), status, folder_fd


def _retire(folder: Path, is_used: bool) -> None:
    has_results = False
    with contextlib.suppress(FileNotFoundError):
        made_at = (folder / MADE_AT).lstat().st_ctime
        has_results = any(status.st_ctime > made_at for _, status, _ in _files_in(folder))
    if not has_results:
        shutil.rmtree(folder, ignore_errors=True)
    elif not is_used:  # until then, its job's warning names this place
        (kept := folder.parent.with_name("kept-snapshots")).mkdir(exist_ok=True)
        kept.chmod(folder.parent.stat().st_mode & 0o777)
        log.warning("Jobs wrote into their snapshot, so it is kept as %s.", folder.rename(kept / folder.name))
