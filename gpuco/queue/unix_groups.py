"""Finds out who is in a Unix group, and tells the core of the groups that have limits."""

from __future__ import annotations

import contextlib
import grp
import math
import pwd
import sqlite3
from collections.abc import Collection, Iterator

from gpuco.queue.store import Store
from gpuco.schedule import events
from gpuco.server.access import Peer, gid_of

REFRESH_S = 60.0


class UnixGroups:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._gids: dict[str, list[int]] = store.get_value("groups of users") or {}
        self._is_stored = True
        self._members: dict[str, frozenset[str]] = {}  # as the core knows them
        self._due_at = -math.inf

    def note_submitter(self, peer: Peer) -> bool:
        """Remember the user's groups, and return whether they have changed."""
        gids = {peer.owner.gid, *peer.owner.groups}
        with contextlib.suppress(KeyError):  # `newgrp` may have left it, and a group does not list such members
            gids.add(pwd.getpwuid(peer.owner.uid).pw_gid)
        has_changed = self._gids.get(peer.name) != sorted(gids)
        self._gids[peer.name], self._due_at = sorted(gids), -math.inf
        self._is_stored &= not has_changed
        if not self._is_stored:
            with contextlib.suppress(sqlite3.OperationalError):  # a full disk takes no job either
                with self._store.transaction:
                    self._store.set_value("groups of users", self._gids)
                self._is_stored = True
        return has_changed

    def members_of(self, group: str) -> frozenset[str]:
        """Return its listed members, and those who were in it at their last submission."""
        gid = gid_of(group)
        users = {user for user, gids in self._gids.items() if gid in gids}
        with contextlib.suppress(KeyError, OverflowError):
            users.update(grp.getgrgid(gid).gr_mem if gid is not None else ())
        return frozenset(users)

    def pending_events(self, now: float, groups: Collection[str]) -> Iterator[events.Event]:
        """Yield the members of these groups, if they have changed."""
        if now >= self._due_at or self._members.keys() != set(groups):
            before, self._members = self._members, {group: self.members_of(group) for group in groups}
            self._due_at = now + REFRESH_S
            if self._members != before:
                yield events.MembersChanged(self._members)
