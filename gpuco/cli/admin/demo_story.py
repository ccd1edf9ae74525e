"""Words the demo's decisions as the agent makes them: the first of each kind that the story is about, or all."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from gpuco.cli.admin.demo_node import DemoNode
from gpuco.client.connection import call
from gpuco.display.story import OBVIOUS_CODES, story_line
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import Decision

WIDTH = 100
HEADLINES = {  # by the code of a decision
    "shares": "Two small jobs share a card.",
    "shares_briefly": "Two small jobs share a card.",
    "cool_after_hot": "A hot card gets a cool job.",
    "instead_of_idling": "A hot card gets a cool job.",
    "stalled": "A job hangs, and gpuco notices.",
}


class Story:
    def __init__(self, node: DemoNode, has_every_decision: bool) -> None:
        self._node, self._has_every_decision = node, has_every_decision
        self._last_id, self._told = 0, set[str]()

    def new_lines(self) -> Iterator[str]:
        for decision in call(self._node.home, requests.DECISIONS, after=self._last_id):
            self._last_id = decision["id"]
            minutes, seconds = divmod(round(decision["at"] - self._node.began_at), 60)
            when = f"{minutes:2}:{seconds:02}"
            if self._has_every_decision:
                yield from self._as_listed(decision, when)
            elif (headline := HEADLINES.get(decision["code"])) and headline not in self._told:
                self._told.add(headline)
                job = call(self._node.home, requests.SHOW, job=str(decision["job"]))
                yield f"{when}  {headline}"
                why = f"Job {job['id']} ({job['name']}): {decision['text']}."
                yield textwrap.fill(why, WIDTH, initial_indent=" " * 7, subsequent_indent=" " * 7)

    def _as_listed(self, decision: Decision, when: str) -> Iterator[str]:
        if decision["topic"] in ("start", "end"):
            job = call(self._node.home, requests.SHOW, job=str(decision["job"]))
            learned = f", classified as {job['class']}" if decision["topic"] == "end" else ""
            decision["text"] = f"({job['name']}) {decision['text']}{learned}"
        if decision["code"] not in OBVIOUS_CODES:
            yield story_line(decision, when, with_subject=True)
