"""Fits a status onto one screen, however many jobs there are."""

from __future__ import annotations

import os

from gpuco.cli import output
from gpuco.cli.table import GAP, width_of
from gpuco.common.text import printable
from gpuco.display import status_sections
from gpuco.display.status_sections import Entry, Section

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.protocol.replies.status import Status

LINES = 23  # and the prompt
WIDTH_IN_A_PIPE, NARROWEST, WIDEST, WIDEST_SUBJECT = 100, 60, 120, 16
LINES_OF_AN_ENTRY = 3  # at most, where there is room
TURNS = {"Needs you": 3, "Failed": 2}  # in each round of sharing out the lines; the others have one
LEAST_TEXT = 30  # columns; a longer command is left out


def print_screen(status: Status) -> None:
    width = (
        min(WIDEST, max(NARROWEST, output.width()))
        if output.is_terminal() or "COLUMNS" in os.environ
        else WIDTH_IN_A_PIPE
    )
    head = _wrapped(status_sections.headline(status), width, 2)
    closing = filter(None, (status_sections.waiting_line(status), status_sections.waste_line(status)))
    foot = [line for text in closing for line in _wrapped(text, width, 2)]
    hints = ["For more than this period, try `gpuco status --since 2d`."] if status["since"] == "last_look" else []
    sections = status_sections.sections(status)
    spare = LINES - len(head) - len(foot) - len(hints) - len(sections)
    sections = _shortened(sections, spare)
    spare -= sum(len(section.entries) for section in sections)
    if spare > 0 and (retry := status_sections.retry_line(status, width)):
        hints, spare = [retry, *hints], spare - 1
    subjects = (width_of(printable(entry.subject)) for section in sections for entry in section.entries)
    subject_width = min(WIDEST_SUBJECT, max(subjects, default=0))
    output.say(*head)
    for section in sections:
        output.say(section.title, style=section.style)
        for entry in section.entries:
            lines = _lines(entry, subject_width, width, min(LINES_OF_AN_ENTRY, 1 + spare))
            spare -= len(lines) - 1
            print(*lines, sep="\n")
    output.say(*foot)
    output.say(*hints, style="dim")


def _shortened(sections: Sequence[Section], lines: int) -> list[Section]:
    """Share out the lines. A section that gets too few ends by saying how many entries it leaves out."""
    room = [0] * len(sections)
    while wanting := [at for at, section in enumerate(sections) if room[at] < len(section.entries)]:
        is_fair = all(room[at] >= 2 for at in wanting)  # until then, nobody gets a third line
        turns = [at for at in wanting for _ in range(TURNS.get(sections[at].title, 1) if is_fair else 1)]
        for at in turns:
            if sum(room) >= lines:
                return list(map(status_sections.cut_to, sections, room))
            room[at] += room[at] < len(sections[at].entries)
    return list(sections)


def _lines(entry: Entry, subject_width: int, width: int, most: int) -> list[str]:
    subject, command = _cut(printable(entry.subject), subject_width), printable(entry.command)
    room = width - subject_width - 2 * len(GAP)
    command = command if room - len(GAP) - width_of(command) >= LEAST_TEXT else ""
    room -= width_of(command) + len(GAP) if command else 0
    first, *rest = _wrapped(entry.text, room, most)
    line = (
        GAP
        + _padded(subject, subject_width)
        + GAP
        + _padded(first, room)
        + GAP
        + output.styled(command, command and "dim")
    )
    return [line.rstrip(), *(" " * (subject_width + 2 * len(GAP)) + each for each in rest)]


def _wrapped(text: str, width: int, most: int) -> list[str]:
    """Break the text between words into at most that many lines. The last is cut short if need be."""
    lines, rest = list[str](), printable(text)
    while width_of(rest) > width and len(lines) < most - 1:
        fitting = _cut(rest, width + 1)[:-1]
        line = fitting.rpartition(" ")[0] or fitting
        lines.append(line)
        rest = rest[len(line) :].lstrip()
    return [*lines, _cut(rest, width)]


def _cut(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[: width - 1]
    while width_of(text) >= width:
        text = text[:-1]
    return f"{text}…"


def _padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))
