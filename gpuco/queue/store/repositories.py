"""Stores which of each user's directories are in one repository."""

from __future__ import annotations

from gpuco.learn.repositories import Repositories
from gpuco.queue.store.documents import DAMAGED, Table, dump, load


class StoredRepositories(Table):
    def of(self, user: str) -> Repositories:
        try:
            return load(Repositories, self._value("SELECT value FROM meta WHERE key = ?", _key(user)) or "{}")
        except DAMAGED:  # each directory is placed again at its next submission
            return Repositories()

    def save(self, user: str, repositories: Repositories) -> None:
        fields = {"known": repositories.known, "outside": repositories.outside}
        self._sql("REPLACE INTO meta VALUES (?, ?)", (_key(user), dump(fields)))


def _key(user: str) -> str:
    return f"repositories {user}"
