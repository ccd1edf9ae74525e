"""Keeps a column for what it began with: `teacher acc=0.95` does not replace `acc=0.61`.

The words before a name, its lead, often differ from run to run, as a model's name does. So the first lead takes the
name as it is. A later one gets a column of its own, or none if it is a sentence.
"""

from __future__ import annotations

from gpuco.supervisor.metrics.pairs import Line, Pair
from gpuco.supervisor.metrics.vocabulary import BOOKKEEPING, COUNTER, OTHERS, RESULT, SETTING, UNMEASURED

MAX_NAMES = 1000  # of which half are kept for results
MAX_LEAD_WORDS = 2  # more are a sentence

_NEVER_COLUMNS = (BOOKKEEPING, COUNTER, SETTING)


class _Owner:
    """The lead that has a name."""

    __slots__ = ("has_rival_in_step", "is_in_loop", "lead", "line", "rival")

    def __init__(self, lead: str, line: Line) -> None:
        self.lead, self.line = lead, line  # its latest line
        self.is_in_loop = self.has_rival_in_step = False
        self.rival = ("", "")  # the lead and the number of the latest other, since that line

    def keeps_from(self, lead: str, pair: Pair, line: Line, is_in_loop: bool) -> bool:
        """Take another lead's number. The name goes to no lead at all, to the loop, and to the loop's next phase."""
        self.has_rival_in_step |= bool(line.counted) and line.counted == self.line.counted
        before, self.rival = self.rival, (lead, pair.text)
        if not lead or lead in OTHERS:
            return bool(lead)
        if self.is_in_loop:
            return self.has_rival_in_step or not _is_later(line, self.line)
        return not (is_in_loop or (before[0] == lead and before[1] != pair.text))


class OwnerWatch:
    def __init__(self) -> None:
        self._owners: dict[str, _Owner] = {}

    def rename(self, line: Line, is_in_bar: bool) -> None:
        """Put the lead before each name that belongs to another, or leave the pair out."""
        first, is_in_loop, kept = line.pairs[0], line.counts or is_in_bar, []
        opening = first.label.lead if first.kind == RESULT else ""  # it holds for the line: "EMA loss=0.3 acc=0.8"
        for pair in line.pairs:
            lead = pair.label.lead or opening
            if (
                pair.kind in _NEVER_COLUMNS
                or (lead not in OTHERS and self._takes(pair, lead or line.tag, line, is_in_loop))
                or self._set_apart(pair, lead or line.tag, line)
            ):
                kept.append(pair)
        line.pairs = kept

    def _takes(self, pair: Pair, lead: str, line: Line, is_in_loop: bool) -> bool:
        """Give the name to this lead if it may have it, and return whether it may."""
        if not (owner := self._owners.get(pair.name)):
            owner = _Owner(lead, line)
            if len(self._owners) < (MAX_NAMES if pair.kind == RESULT else MAX_NAMES // 2):
                self._owners[pair.name] = owner
        elif lead != owner.lead and owner.keeps_from(lead, pair, line, is_in_loop):
            return False
        owner.lead, owner.line, owner.rival = lead, line, ("", "")
        owner.is_in_loop |= is_in_loop
        return True

    def _set_apart(self, pair: Pair, lead: str, line: Line) -> bool:
        """Put the lead before the name, and return whether that makes a column."""
        words = lead.split(" ")
        if len(words) > MAX_LEAD_WORDS or lead in UNMEASURED:
            return False
        pair.name = "_".join([*words, pair.name]).lower()
        # A round number that is given for comparison was typed, not measured
        return (pair.name in self._owners or not pair.is_round) and self._takes(pair, "", line, is_in_loop=False)


def _is_later(line: Line, other: Line) -> bool:
    for (name, number), (others_name, others_number) in zip(line.counted, other.counted, strict=False):
        count, others_count = (text.partition("/")[0].lstrip("0") for text in (number, others_number))
        if name != others_name or count != others_count:
            return name == others_name and (len(count), count) > (len(others_count), others_count)
    return False
