"""Snapshots of given files, for tests that need no submission."""

import time

from gpuco.client.snapshot import store


def keep(store_folder, root, paths=None):
    """Keep the files under `root` as they are now, and return what a job's `code` would be."""
    store.make_folders(str(store_folder))
    taken_at, entries = time.time(), {}
    with store.PackWriter(str(store_folder)) as pack:
        for path in [root / path for path in paths] if paths else root.rglob("*"):
            if path.is_file() and ".git" not in path.parts:
                content, mode = path.read_bytes(), path.stat().st_mode & 0o777
                entries[str(path.relative_to(root))] = f"{store.digest_of(content)} {mode:o} {pack.add(content)}"
        pack.finish(str(root), "", entries)
    return {"packs": [pack.name], "version": pack.name[:8], "taken_at": taken_at, "root": str(root)}
