"""Makes, lists and removes advance reservations."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator
from typing import Annotated

from gpuco.agent.gpus.requests import card_at
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.ops.calendar import WEEK_S
from gpuco.agent.views.reservations import reservation_views
from gpuco.common.errors import InputError
from gpuco.common.units import DAY_S, counted, ranges_text
from gpuco.model.advance_reservation import AdvanceReservation, Window
from gpuco.model.plain import Between, Count
from gpuco.protocol.reasons import CARD_PROBLEMS
from gpuco.protocol.replies.jobs import ReservationView
from gpuco.protocol.replies.node import Reserved
from gpuco.queue.handlers.checks import check_user
from gpuco.schedule import availability
from gpuco.schedule.state.node import Node
from gpuco.server.access import gid_of

MAX_RESERVATIONS = 200
Ahead = Annotated[float, Between(0, 3660 * DAY_S)]

log = logging.getLogger(__name__)


def reserve(
    caller: NodeCaller,
    starts_in_s: Ahead,
    ends_in_s: Ahead,
    indices: tuple[Count, ...] = (),
    user: str | None = None,
    group: str | None = None,
    weekly: bool = False,
    ends_jobs: bool = False,
    reason: str | None = None,
    keeps_length: bool = False,
) -> Reserved:
    """Reserve these cards, or all. With no user and no group it is for maintenance."""
    agent, node, now = caller.queue, caller.queue.node, caller.queue.clock.now()
    caller.require_admin("reserve cards")
    check_user(caller, user)
    if group is not None and gid_of(group) is None:
        raise InputError(f"There is no group {group[:80]!r}. Check the name with `getent group`.")
    uuids = tuple(card_at(node, index).info.uuid for index in sorted(set(indices))) or tuple(node.cards)
    number, note = (
        (agent.store.get_value("last reservation") or 0) + 1,
        caller.signature(caller.user, reason).get("note"),
    )
    times = round(now + starts_in_s) if starts_in_s else int(now), round(now + ends_in_s)
    new = AdvanceReservation(number, uuids, *times, user, group, weekly, ends_jobs, note, keeps_length)
    _check(caller, new)
    _replace(caller, [*agent.calendar.reservations, new], number)
    log.info("%s made reservation %d, for %s", caller.user, number, new.holder)
    window = next(agent.calendar.windows_of(new, now))
    running = [
        job_id
        for job_id, each in node.running.items()
        if each.job.kind.user not in window.users and set(each.gpus) & set(uuids)
        if not (limit_s := each.job.request.time_limit_s) or now + limit_s - each.limited_s(now) > window.starts_at
    ]
    view = next((each for each in reservation_views(node) if each["id"] == number), None)
    if view is None:
        raise InputError("That reservation is over already. Give a later end.")
    notices = [*_cards_out_of_use(node, uuids), *_limits_on_holder(node, window)] if user or group else []
    notices += (_overlap_notice(node, new, other) for other in _overlapped(caller, new))
    return {"reservation": view, "running": list(map(node.known_as, sorted(running))), "notices": notices}


def _overlap_notice(node: Node, new: AdvanceReservation, other: AdvanceReservation) -> str:
    maintenance, held = (new, other) if new.holder == "maintenance" else (other, new)
    indices = sorted(node.cards[uuid].info.index for uuid in new.uuids if uuid in other.uuids)
    fate = "are ended too" if maintenance.ends_jobs else "do not start there either"
    return (
        f"it is made, and overlaps reservation {other.id}, for {other.holder}, on GPU {ranges_text(indices)}. "
        f"Maintenance comes first, so {held.holder}'s jobs {fate}."
    )


def _cards_out_of_use(node: Node, uuids: tuple[str, ...]) -> Iterator[str]:
    by_problem: dict[str, list[int]] = {}
    for card in map(node.cards.__getitem__, uuids):
        if (why := availability.unavailable_reason(node, card)) and why.code in (*CARD_PROBLEMS, "excluded", "denied"):
            by_problem.setdefault(why.text.rstrip("."), []).append(card.info.index)
    for problem, indices in by_problem.items():
        yield f"GPU {ranges_text(indices)} is {problem}. The reservation does not change that."


def _limits_on_holder(node: Node, window: Window) -> Iterator[str]:
    rules, count = list(map(node.rules_of, window.users)), len(window.reservation.uuids)
    most = sum(0 if each.barred else count if each.max_gpus is None else each.max_gpus for each in rules)
    if rules and most < count:
        keys = ", ".join(sorted({each.keys["barred" if each.barred else "max_gpus"] for each in rules}))
        yield (
            f"the reservation is made, but {window.reservation.holder} may use {counted(most, 'GPU')} at a time "
            f"({keys}), and this reserves {count}. The rest will stay idle, unless you change that rule in the config."
        )


def reservations(caller: NodeCaller, remove: tuple[Count, ...] = ()) -> list[ReservationView]:
    """Remove these reservations, and list the others."""
    agent = caller.queue
    if remove:
        caller.require_admin("remove a reservation")
        for unknown in set(remove) - {each.id for each in agent.calendar.reservations}:
            raise InputError(f"There is no reservation {unknown}. `gpuco reserve` lists them.")
        _replace(caller, [each for each in agent.calendar.reservations if each.id not in remove])
        log.info("%s removed reservation %s", caller.user, ", ".join(map(str, remove)))
    return reservation_views(agent.node)


def _replace(caller: NodeCaller, reservations: list[AdvanceReservation], new_id: int | None = None) -> None:
    caller.queue.calendar.replace(reservations, new_id)
    caller.queue.feed()
    caller.queue.changed.fire()


def _check(caller: NodeCaller, new: AdvanceReservation) -> None:
    calendar, now = caller.queue.calendar, caller.queue.clock.now()
    if new.ends_at <= max(new.starts_at, now):
        raise InputError("A reservation must end after it starts. Check --from and --until.")
    if new.is_weekly and new.ends_at - new.starts_at >= WEEK_S:
        raise InputError("A weekly reservation must be shorter than a week. Shorten it, or drop --weekly.")
    if len(calendar.reservations) >= MAX_RESERVATIONS:
        raise InputError(f"There can be at most {MAX_RESERVATIONS} reservations. Remove some.")
    for other in _overlapped(caller, new):
        if "maintenance" not in (other.holder, new.holder):  # which may overlap any, and then comes first
            raise InputError(f"That overlaps reservation {other.id}, for {other.holder}. Pick other cards or times.")


def _overlapped(caller: NodeCaller, new: AdvanceReservation) -> Iterator[AdvanceReservation]:
    """Yield the reservations of other holders that have one of its cards at the same time."""
    calendar, now = caller.queue.calendar, caller.queue.clock.now()
    for other in calendar.reservations:
        if set(other.uuids) & set(new.uuids) and other.holder != new.holder:
            since = max(now, new.starts_at, other.starts_at)
            pairs = itertools.product(calendar.windows_of(new, since), calendar.windows_of(other, since))
            if any(one.starts_at < two.ends_at and two.starts_at < one.ends_at for one, two in pairs):
                yield other
