"""Prints what the agent has to say about a submission."""

from __future__ import annotations

from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import HasNotices


def print_notices(reply: HasNotices) -> None:
    for notice in reply.get("notices", ()):
        print_notice(notice)
