import asyncio
import time

import pytest
from textual._xterm_parser import XTermParser

from gpuco.common.paths import Home
from gpuco.tui.app import Top
from gpuco.tui.sources.live import LiveSource
from tests.support.live import TIMEOUT_S


class Viewer:
    """A pilot that can also read the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.until(lambda: self.app.keyboard.is_idle)

    async def receive(self, data):
        """Have these characters arrive in one write, as a terminal sends them."""
        parser = XTermParser()
        for event in (*parser.feed(data), *parser.feed("")):
            event.set_sender(self.app)
            self.app.post_message(event)
        await self.pilot.pause()
        await self.until(lambda: self.app.keyboard.is_idle)

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, self.text
            await self.pilot.pause(0.02)

    async def sees(self, *words, but_not="\0"):
        await self.until(lambda: all(word in self.text for word in words) and but_not not in self.text)

    async def choose(self, key):
        await self.press("home")
        await self.until(lambda: key in [row["key"] for row in self.app.dashboard.queue.rows])
        while self.app.dashboard.queue.chosen["key"] != key:
            await self.press("j")


@pytest.fixture
def top(live):
    """Runs a coroutine function with a viewer of `gpuco top`."""

    def run(scenario, size=(80, 24), source=None, interval_s=0.2):
        async def drive():
            async with Top(source or LiveSource(Home(str(live.home)), interval_s)).run_test(size=size) as pilot:
                await scenario(Viewer(pilot))

        asyncio.run(drive())

    return run
