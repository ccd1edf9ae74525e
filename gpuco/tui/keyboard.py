"""Hands keys to the app one at a time, so that keys which arrive together do what they would if typed slowly.

Textual sends each key to whatever has the focus when it arrives, which may be before the last key has moved the focus.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence

from textual import events
from textual.app import App
from textual.dom import DOMNode

POLL_S = 0.01
ROUNDS = 3  # a key rises to the app; a widget then acts; and what that posts rises again

HARMLESS_AFTER_ESCAPE = ("j", "k", "q")

Typed = events.Key | events.Paste


class Keyboard:
    def __init__(self, app: App[None], must_wait: Callable[[Typed], bool]) -> None:
        """`must_wait` says whether something outside Textual is still to come that the key would act on."""
        self._app, self._must_wait = app, must_wait
        self._waiting: deque[Typed] = deque()
        self._released: Typed | None = None
        self._settled_screens: Sequence[object] = ()  # as they were when it last began to settle
        self._task: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._task is None or self._task.done()

    def holds_back(self, event: Typed) -> bool:
        """Return False if it is this event's turn. Otherwise keep it, and post it to the app again when it is."""
        if event is self._released:
            return False
        self._waiting += _as_meant(event)
        if self.is_idle:
            self._task = asyncio.create_task(self._release_in_turn())
        return True

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _release_in_turn(self) -> None:
        while self._waiting:
            await self._await_turn(self._waiting[0])
            self._released = self._waiting.popleft()
            self._app.post_message(self._released)
            await self._settle()

    async def _await_turn(self, event: Typed) -> None:
        while (must_wait := self._must_wait(event)) or self._settled_screens != self._app.screen_stack:
            # A dialog that has only just come has no focus yet.
            await (asyncio.sleep(POLL_S) if must_wait else self._settle())

    async def _settle(self) -> None:
        """Wait until the messages that are under way have been handled, in the order in which they bubble."""
        self._settled_screens = self._app.screen_stack
        for _ in range(ROUNDS):
            await _catch_up(self._app)
            for screen in self._app.screen_stack[-1:]:
                for node in screen.walk_children(with_self=True, reverse=True):
                    await _catch_up(node)
        await _catch_up(self._app)


def _as_meant(event: Typed) -> list[Typed]:
    if not isinstance(event, events.Key):
        return [event]
    if event.key == "ctrl+j":  # what the terminal makes of an Enter that is typed while top is still starting
        return [events.Key("enter", "\r")]
    # Escape with a letter close behind is what Alt with that letter sends. If it was Alt, no job may change.
    if event.key.startswith("alt+") and (letter := event.character):
        escape = events.Key("escape", "\x1b")
        return [escape, events.Key(letter, letter)] if letter in HARMLESS_AFTER_ESCAPE else [escape]
    return [event]


async def _catch_up(node: DOMNode) -> None:
    reached = asyncio.Event()
    is_posted = node.call_later(reached.set)
    while is_posted and node.is_attached and not reached.is_set():  # one that is removed drops its messages
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(reached.wait(), POLL_S)
