"""Takes the README's screenshot: `gpuco top`, on the demo's work and four simulated cards."""

from __future__ import annotations

import asyncio
import re
import tempfile
from pathlib import Path

from gpuco.cli.admin.demo_node import DemoNode
from gpuco.client.connection import call
from gpuco.protocol import requests
from gpuco.tui.app import Top
from gpuco.tui.sources.live import LiveSource

SIZE = (120, 40)
ENDED_JOBS = 6


async def capture(node: DemoNode) -> str:
    app = Top(LiveSource(node.home, interval_s=0.1))
    async with app.run_test(size=SIZE) as pilot:
        while len(call(node.home, requests.HISTORY)) < ENDED_JOBS:
            await pilot.pause(0.1)
        await pilot.press("enter")
        await pilot.pause(0.6)
        while not all(card["tenants"] and card["used_mib"] for card in app.dashboard.board.cards):
            await pilot.pause(0.05)
        return app.export_screenshot()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, DemoNode(Path(folder, "home"), "balanced", cards=4) as node:
        node.submit_work()
        node.submit_work()
        picture = asyncio.run(capture(node))
    offline = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL).replace(
        "<svg ", '<svg xml:space="preserve" ', 1
    )
    Path(__file__).with_name("top.svg").write_text(offline.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas"))


main()
