"""The record of when each fault was in force, from which the oracle tells what a delay can be blamed on."""

import math
from dataclasses import dataclass


@dataclass
class Span:
    what: str
    part: object  # what it disturbs: "agent", "disk", "cards", "head", "network", or one supervisor
    began_at: float
    ended_at: float = math.inf


class Troubles:
    def __init__(self, name, timeline):
        self.spans = []
        self._name, self._timeline, self._open = name, timeline, {}

    def begin(self, what, part):
        if what not in self._open:
            self._timeline.note(f"{self._name}: {what}")
            self.spans.append(span := Span(what, part, self._timeline.now))
            self._open[what] = span

    def end(self, what):
        if span := self._open.pop(what, None):
            self._timeline.note(f"{self._name}: no longer: {what}")
            span.ended_at = self._timeline.now

    def add(self, what, part, seconds):
        self.spans.append(Span(what, part, self._timeline.now, self._timeline.now + seconds))

    def of(self, *parts):
        return [span for span in self.spans if span.part in parts]
