"""Talks to `gpuco mcp` through the SDK's own client."""

import contextlib

from mcp import Client, StdioServerParameters

from tests.support.live import TIMEOUT_S


class Agent:
    def __init__(self, client):
        self.client, self.replies = client, []

    async def __call__(self, tool, is_error=False, **arguments):
        reply = await self.client.call_tool(tool, arguments)
        text = "".join(part.text for part in reply.content)
        assert (reply.is_error, reply.structured_content) == (is_error, None), text
        self.replies.append(text)
        return text


@contextlib.asynccontextmanager
async def connected(live, *options, cwd=None):
    server = StdioServerParameters(command=live.program[0], args=["mcp", *options], env=live.env, cwd=cwd or live.work)
    async with Client(server, read_timeout_seconds=2 * TIMEOUT_S) as client:
        yield Agent(client)
