"""Builds the JSON for advance reservations."""

from __future__ import annotations

from gpuco.model.advance_reservation import Window
from gpuco.protocol.replies.jobs import ReservationView
from gpuco.schedule.state.node import Node


def reservation_views(node: Node, uuid: str | None = None) -> list[ReservationView]:
    """Return the reservations, or those of one card, the earliest first."""
    next_windows: dict[int, Window] = {}
    for window in node.windows.after(node.now):
        if uuid is None or uuid in window.reservation.uuids:
            next_windows.setdefault(window.reservation.id, window)
    return [_view(node, window) for window in next_windows.values()]


def _view(node: Node, window: Window) -> ReservationView:
    reservation = window.reservation
    return {
        "id": reservation.id,
        "gpus": sorted(node.cards[uuid].info.index for uuid in reservation.uuids if uuid in node.cards),
        "starts_at": window.starts_at,
        "ends_at": window.ends_at,
        "holder": reservation.holder,
        "user": reservation.user,
        "group": reservation.group,
        "weekly": reservation.is_weekly,
        "ends_jobs": reservation.ends_jobs,
        "reason": reservation.reason,
    }
