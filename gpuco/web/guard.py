"""Decides which requests are answered, and adds the headers that confine the page.

Every request needs the token, except those for the page's own scripts and styles. The token is only ever printed, but
your browser's history keeps it.

You can put a reverse proxy with HTTPS in front. It sees the token, so keep queries out of its log. It must send
`127.0.0.1`, `localhost` or `[::1]` as the `Host`, which nginx's `proxy_pass http://127.0.0.1:8765/;` does.
"""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# A cookie would not do: a browser sends it to every port of a host, and so to other users' servers.
TOKEN_HEADER = "X-Gpuco-Token"
PUBLIC_PATHS = "/static/"  # the page's code, which is the same for everyone
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the address has the token
    "X-Content-Type-Options": "nosniff",
}
WRONG_HOST = "gpuco web answers only as 127.0.0.1, localhost or [::1]. A proxy must send one of those as the Host."
WRONG_TOKEN = "The token is missing, or is an earlier run's. Open the whole address that `gpuco web` printed."

# With any port, since a tunnel may have another. Any other name could be one that a web site has pointed at loopback.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(HTTPConnection(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            return PlainTextResponse(WRONG_HOST, 403)
        token = request.headers.get(TOKEN_HEADER) or request.query_params.get("token", "")
        if request.scope["path"].startswith(PUBLIC_PATHS) or hmac.compare_digest(token.encode(), self._token):
            return None
        return PlainTextResponse(WRONG_TOKEN, 403)
