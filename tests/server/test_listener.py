import asyncio
import json
import sqlite3

import gpuco
from gpuco.common.errors import GpucoError
from gpuco.server.listener import Listener


class Broken:
    def knows(self, name):
        return True

    def handle(self, request):
        raise sqlite3.ProgrammingError("Cannot operate on a closed database.")

    def explain(self, error):
        return GpucoError("This is a bug.")


def test_a_request_that_meets_a_closed_service_is_dropped_and_not_called_a_bug(tmp_path):
    async def reply_to(connection):
        reader, writer = connection
        writer.write(json.dumps({"version": gpuco.__version__, "request": "ping"}).encode() + b"\n")
        try:
            return await reader.read()
        finally:
            writer.close()

    async def replies():
        await (listener := Listener(path := str(tmp_path / "socket"), Broken(), for_all_users=False)).listen()
        late = await asyncio.open_unix_connection(path)
        before = await reply_to(await asyncio.open_unix_connection(path))
        await listener.close()
        return before, await reply_to(late)

    before, after = asyncio.run(replies())
    assert b"This is a bug" in before
    assert after == b""
