"""The repository that jobs are submitted from. Each edit gives it a new number, its edition."""

import os

from gpuco.client.snapshot.hook.packs import Snapshot, needed_by, pack_path
from tests.world.fakes import users

EDITION_FILE = "edition.py"
LIVE, UNKNOWN, LOST = "live code", "code from elsewhere", "code that is lost"


class Repository:
    def __init__(self, world):
        self.root, self.edition = world.folder / "work", 0
        self._world, self._needed = world, {}

    def create(self):
        for path in (".git/objects", ".git/refs"):
            (self.root / path).mkdir(parents=True)
        (self.root / ".git/HEAD").write_text("ref: refs/heads/main\n")
        self.edit()

    def edit(self):
        """Another file comes and goes, and has a former content again, so that packs depend on each other."""
        self.edition += 1
        (self.root / EDITION_FILE).write_text(str(self.edition))
        model = self.root / f"layers{self.edition % 2}.py"
        model.write_text(f"depth = {self.edition % 3}") if self.edition % 5 else model.unlink(missing_ok=True)

    def edition_in(self, spec):
        """Return the edition that a supervisor is told to run."""
        if not spec.get("code"):
            return LIVE
        try:
            snapshot = Snapshot(spec["code_store"], spec["code"]["packs"])
            contents = {path: snapshot.content(entry) for path, entry in snapshot.entries()}
        except OSError:
            return LOST
        return int(contents.get(str(self.root / EDITION_FILE), 0)) or UNKNOWN

    def is_stored(self, machine, user, packs):
        """Whether a node, or with None the head, has all of a snapshot."""
        if self._world.is_lab and not machine:  # whose packs are sealed
            store = self._world.head.own_home.code_of(users.UIDS[user])
            return all(os.path.exists(pack_path(store, pack)) for pack in self._needed.get(tuple(packs), packs))
        store = (machine or self._world.head).home.code_of(users.UIDS[user])
        try:
            if (key := tuple(packs)) not in self._needed:
                self._needed[key] = needed_by(store, packs)
        except OSError:
            return False
        return all(os.path.exists(pack_path(store, pack)) for pack in self._needed[key])
