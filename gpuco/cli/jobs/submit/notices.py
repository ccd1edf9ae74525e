"""Prints what the agent has to say about a submission."""

from __future__ import annotations

from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import HasNotices


def print_notices(reply: HasNotices) -> None:
    notices = reply.get("notices", [])
    if reply.get("is_first"):
        from gpuco.client.logout import logout_risks
        from gpuco.common.paths import Home

        notices += (f"warning: {risk}" for risk in logout_risks(Home()))
    for notice in notices:
        print_notice(notice)
