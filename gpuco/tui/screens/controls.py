"""Sends the requests for the control keys. Each waits for its answer outside the app's event loop."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from textual.app import App

from gpuco.client.connection import call
from gpuco.client.routing import place_of
from gpuco.client.snapshot.renewal import call_with_current_code
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.common.text import printable
from gpuco.display.changes import change_lines
from gpuco.protocol import requests
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.live import Row
from gpuco.protocol.requests import Request
from gpuco.tui.board import Board
from gpuco.tui.screens.dialogs import Choice, Confirmation

Reply = TypeVar("Reply")
CHANGES = {
    "cancel": requests.CANCEL,
    "hold": requests.HOLD,
    "release": requests.RELEASE,
    "retry": requests.RETRY,
    "front": requests.EDIT,
}


class Controls:
    def __init__(self, app: App[None], home: Home, board: Board) -> None:
        self._app, self._home, self._board = app, home, board

    async def change(self, action: str, row: Row) -> None:
        if action == "cancel":
            subject = f"job {row['id']}" if row["id"] else f"all running and waiting jobs in group {row['group']}"
            if not await self._app.push_screen_wait(Confirmation(f"Cancel {subject} ({row['name']})?")):
                return
        arguments = {"front": True} if action == "front" else {}
        home, reference = place_of(self._home, row["key"])
        if (changes := await self._send(CHANGES[action], home, jobs=[reference], **arguments)) is not None:
            self._app.notify(printable(" ".join(change_lines(action, changes))), markup=False, timeout=3)

    async def drain(self, highlighted: CardView | None) -> None:
        cards, whole_node = self._board.cards, bool(self._board.agent and self._board.agent["drained"])
        targets = [(f"GPU {card['index']}", [card["index"]], card["drained"]) for card in cards]
        targets.append(("the whole node", [], whole_node))
        options = [f"{'Resume' if drained else 'Drain'} {name}" for name, _, drained in targets]
        first = next((at for at, card in enumerate(cards) if highlighted and card["uuid"] == highlighted["uuid"]), 0)
        chosen = await self._app.push_screen_wait(Choice("A drained card takes no new jobs.", options, first))
        if chosen is not None:
            await self._send(requests.DRAIN, indices=targets[chosen][1], on=not targets[chosen][2])

    async def switch_policy(self) -> None:
        if answer := await self._send(requests.POLICY):
            names = list(answer["policies"])
            options = [f"{name:<11} {aim}" for name, aim in answer["policies"].items()]
            first = names.index(answer["policy"]) if answer["policy"] in names else 0
            if (chosen := await self._app.push_screen_wait(Choice("Switch the policy", options, first))) is not None:
                await self._send(requests.POLICY, name=names[chosen])

    async def _send(self, request: Request[Reply], home: Home | None = None, **arguments: Any) -> Reply | None:
        send: Callable[..., Any] = (
            call_with_current_code if request == requests.RETRY else functools.partial(call, timeout_s=10.0)
        )
        try:
            reply: Reply = await asyncio.to_thread(lambda: send(home or self._home, request, **arguments))
        except GpucoError as error:
            self._app.notify(printable(str(error)), severity="error", markup=False)
            return None
        return reply
