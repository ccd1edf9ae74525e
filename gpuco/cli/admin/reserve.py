"""Reserve cards for a user, a group or maintenance. With no options, list the reservations.

Other jobs start on those cards only if they should end in time. Jobs that already run are left alone, unless you
give --end-jobs.
"""

from __future__ import annotations

import argparse
import re
import time

from gpuco.cli import output
from gpuco.cli.admin.booking import Booking
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.lab_nodes import on_every_node, queue_of
from gpuco.client.parse_time import seconds_until
from gpuco.client.values import indices, positive, positive_duration_s
from gpuco.common.errors import InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.common.units import ranges_text
from gpuco.display.reservations import describe
from gpuco.protocol import requests

EXAMPLES = """
gpuco reserve 0-3 --user ada --from 'tomorrow 9:00' --for 2d --reason 'a deadline'
gpuco reserve 6 7 --group course --from 'tue 14:00' --until 17:00 --weekly
gpuco reserve --maintenance --from 2031-03-01T08:00 --for 4h --end-jobs
gpuco reserve --remove 2
"""


def configure(parser: Parser) -> None:
    parser.add_argument("cards", metavar="GPU", type=indices, nargs="*", help="indices (default: all)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user", metavar="NAME", help="only this user's jobs may use them")
    add("--group", metavar="NAME", help="only the jobs of this Unix group's members")
    add("--maintenance", action="store_true", help="nobody's")
    add(
        "--remove", type=_reservation_ids, nargs="+", metavar="ID", help="remove these reservations, such as 3 or ws2:3"
    )
    parser.add_argument("--node", metavar="NAME", help="in a lab: that node's (default: all, or this one's with GPU)")
    parser.add_argument(
        "--from", dest="start", metavar="TIME", help="22:30, 'fri 9:00', tomorrow or a date (default: now)"
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--until", metavar="TIME", help="when it ends")
    add("--for", dest="length", type=positive_duration_s, metavar="DURATION", help="how long it lasts")
    parser.add_argument("--weekly", action="store_true", help="at the same time every week")
    parser.add_argument("--end-jobs", action="store_true", help="end other jobs that still run on them, in time")
    parser.add_argument("--reason", metavar="TEXT", help="why; users see it")
    parser.add_json(items="jobs.ReservationView")


def run(options: argparse.Namespace) -> None:
    """Book, list or remove reservations.

    `drain`, `resume` and `reserve` act on this node, or on `--node NAME`. In a lab, a `reserve` with no card and no
    node books all nodes or none.
    """
    if options.user is not None or options.group is not None or options.maintenance:
        _reserve(options)
        return
    if any((options.cards, options.start, options.until, options.length, options.weekly, options.end_jobs)):
        raise InputError("Say whom the cards are for, with --user NAME, --group NAME or --maintenance.")
    home = Home()
    for node, numbers in _by_node(options.remove or [], options.node).items():
        call(queue_of(home, node), requests.RESERVATIONS, remove=numbers)
        if not options.json:
            output.say(*(f"Reservation {f'{node}:' if node else ''}{n} is removed." for n in dict.fromkeys(numbers)))
    if options.node or not home.is_in_lab():
        views = call(queue_of(home, options.node), requests.RESERVATIONS)
    else:
        by_node, problems = on_every_node(home, lambda queue: call(queue, requests.RESERVATIONS))
        views = [view for its in by_node.values() for view in its]
        if problems:
            print_notice(f"some nodes' reservations are missing: {'; '.join(problems)}.")
    if options.json:
        output.print_json(views, options.fields)
    else:
        output.say(*map(describe, views) if views else ["No cards are reserved."])


def _reservation_ids(text: str) -> list[tuple[str, int]]:
    named = [word.rpartition(":") for word in text.split(",")]
    return [(node, int(positive(int, 1e9)(number))) for node, _, number in named]


def _by_node(ids: list[list[tuple[str, int]]], default_node: str | None) -> dict[str | None, list[int]]:
    numbers: dict[str | None, list[int]] = {}
    for node, number in (each for its in ids for each in its):
        numbers.setdefault(node or default_node, []).append(number)
    return numbers


def _reserve(options: argparse.Namespace) -> None:
    home, (starts_in_s, ends_in_s) = Home(), _times_s(options)
    booking = Booking(
        starts_in_s,
        ends_in_s,
        indices=[index for group in options.cards for index in group],
        weekly=options.weekly,
        keeps_length=bool(options.length),
        user=options.user,
        group=options.group,
        reason=options.reason,
    )
    if options.node or options.cards or not home.is_in_lab():
        booked = [booking.on(queue_of(home, options.node), options.end_jobs)]
    else:
        booked = booking.on_every_node(home, options.end_jobs)
    views, running = [each.view for each in booked], [job_id for each in booked for job_id in each.running]
    for notice in (notice for each in booked for notice in each.notices):
        print_notice(notice)
    if options.json:
        whole = {"id": ",".join(str(view["id"]) for view in views), "node": None} if views[1:] else {}
        output.print_json({**views[0], **whole, "running": running}, options.fields)
        return
    output.say(*map(describe, views))
    if running:
        fate = "will be ended for it" if options.end_jobs else "are left alone, since there is no --end-jobs"
        output.say(f"Jobs that may still run then {fate}: {ranges_text(running)}.")


def _times_s(options: argparse.Namespace) -> tuple[float, float]:
    """Return the seconds until the start and the end. An end such as 17:00 is the first one after the start."""
    if not (options.until or options.length):
        raise InputError("Say when it ends, with --until TIME or --for DURATION.")
    now = time.time()
    try:
        starts_in_s = seconds_until(options.start or "now", now)
        if options.length:
            return starts_in_s, starts_in_s + options.length
        ends_in_s = seconds_until(options.until, now)
        if ends_in_s <= starts_in_s and re.fullmatch(r"(?i) *(?!to)[a-z]* *\d\d?(:\d\d| *[ap]m).*", options.until):
            ends_in_s = starts_in_s + seconds_until(options.until, now + starts_in_s)
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{error}.") from None
    return starts_in_s, ends_in_s
