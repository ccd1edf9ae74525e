"""Tells the core what depends on the calendar: the windows of reservations, and the month that budgets are for."""

from __future__ import annotations

import math
from collections.abc import Iterator

from gpuco.agent.store import NodeStore
from gpuco.common.calendar import month_around, weeks_later
from gpuco.common.units import DAY_S, HOUR_S
from gpuco.model.advance_reservation import AdvanceReservation, Window
from gpuco.queue.unix_groups import UnixGroups
from gpuco.schedule import events
from gpuco.schedule.state.accounts import Account, accounts_of
from gpuco.schedule.state.node import Node

WEEK_S = 7 * DAY_S
WEEKS_AHEAD = 8
REFRESH_S = HOUR_S


class Calendar:
    def __init__(self, store: NodeStore, node: Node, groups: UnixGroups) -> None:
        self.reservations = store.reservations()
        self._store, self._node, self._groups = store, node, groups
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

    def note_new_members(self) -> None:
        self._windows_due_at = -math.inf

    def windows_of(self, reservation: AdvanceReservation, now: float) -> Iterator[Window]:
        """Yield the present and the next occurrences."""
        users, weeks = self._users_of(reservation), range(1)
        if reservation.is_weekly:
            first = max(0, int((now - reservation.ends_at) // WEEK_S))
            weeks = range(first, first + WEEKS_AHEAD + 1)
        for week in weeks:
            starts_at, ends_at = (weeks_later(at, week) for at in (reservation.starts_at, reservation.ends_at))
            if reservation.keeps_length or ends_at <= starts_at:  # the clock can skip its start
                ends_at = starts_at + reservation.ends_at - reservation.starts_at
            if ends_at > now:
                yield Window(reservation, starts_at, ends_at, users)

    def _users_of(self, reservation: AdvanceReservation) -> frozenset[str]:
        if reservation.group:
            return self._groups.members_of(reservation.group)
        return frozenset(filter(None, [reservation.user]))

    def _used_s(self, since: float) -> dict[Account, float]:
        used_s: dict[Account, float] = {}
        for row in self._store.ledger.totals(since, math.inf):
            for account in accounts_of(row["user"], row["project"]):
                used_s[account] = used_s.get(account, 0.0) + row["gpu_s"]
        return used_s
