"""Tells the core what depends on the calendar: the windows of reservations, and the month that budgets are for."""

from __future__ import annotations

import contextlib
import grp
import math
from collections.abc import Iterator

from gpuco.agent.store import NodeStore
from gpuco.common.calendar import month_around, weeks_later
from gpuco.common.units import DAY_S, HOUR_S
from gpuco.model.advance_reservation import AdvanceReservation, Window
from gpuco.schedule import events
from gpuco.schedule.state.accounts import Account, accounts_of
from gpuco.schedule.state.node import Node
from gpuco.server.access import Peer, gid_of

WEEK_S = 7 * DAY_S
WEEKS_AHEAD = 8
REFRESH_S = HOUR_S


class Calendar:
    def __init__(self, store: NodeStore, node: Node) -> None:
        self.reservations = store.reservations()
        self._store, self._node = store, node
        self._gids: dict[str, list[int]] = store.get_value("groups of users") or {}
        self._windows_due_at = self._month_due_at = -math.inf

    def pending_events(self, now: float, can_count: bool) -> Iterator[events.Event]:
        """Yield what has changed. `can_count`: the store has every charge that the core has made."""
        if now >= self._windows_due_at:
            self._windows_due_at = now + REFRESH_S
            self.reservations = [each for each in self.reservations if each.is_weekly or each.ends_at > now]
            windows = (window for each in self.reservations for window in self.windows_of(each, now))
            yield events.ReservationsChanged(tuple(windows))
        if now >= self._month_due_at and can_count and self._node.config.has_budgets:
            starts_at, self._month_due_at = month_around(now)
            yield events.MonthCounted(starts_at, self._month_due_at, self._used_s(starts_at))

    def replace(self, reservations: list[AdvanceReservation], new_id: int | None = None) -> None:
        """Store these in place of the present reservations. They count only once that has worked."""
        with self._store.transaction:
            self._store.set_value("reservations", reservations)
            if new_id:
                self._store.set_value("last reservation", new_id)
        self.reservations, self._windows_due_at = reservations, -math.inf

    def note_submitter(self, peer: Peer) -> None:
        gids = sorted({peer.owner.gid, *peer.owner.groups})
        if self._gids.get(peer.name) != gids:
            with self._store.transaction:
                self._store.set_value("groups of users", self._gids | {peer.name: gids})
            self._gids[peer.name], self._windows_due_at = gids, -math.inf

    def windows_of(self, reservation: AdvanceReservation, now: float) -> Iterator[Window]:
        """Yield the present and the next occurrences."""
        users, weeks = self._users_of(reservation), range(1)
        if reservation.is_weekly:
            first = max(0, int((now - reservation.ends_at) // WEEK_S))
            weeks = range(first, first + WEEKS_AHEAD + 1)
        for week in weeks:
            if (ends_at := weeks_later(reservation.ends_at, week)) > now:
                yield Window(reservation, weeks_later(reservation.starts_at, week), ends_at, users)

    def _users_of(self, reservation: AdvanceReservation) -> frozenset[str]:
        """Return who may use the cards. A group has its listed members, and those at their last submission."""
        if not reservation.group:
            return frozenset(filter(None, [reservation.user]))
        gid = gid_of(reservation.group)
        users = {user for user, gids in self._gids.items() if gid in gids}
        with contextlib.suppress(KeyError, OverflowError):
            users.update(grp.getgrgid(gid).gr_mem if gid is not None else ())
        return frozenset(users)

    def _used_s(self, since: float) -> dict[Account, float]:
        used_s: dict[Account, float] = {}
        for row in self._store.ledger.totals(since, math.inf):
            for account in accounts_of(row["user"], row["project"]):
                used_s[account] = used_s.get(account, 0.0) + row["gpu_s"]
        return used_s
