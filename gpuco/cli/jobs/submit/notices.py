"""Prints what the agent has to say about a submission."""

from __future__ import annotations

from gpuco.common.text import print_notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.cli.jobs.submit.submit_json import NewJobs
    from gpuco.protocol.replies.jobs import HasNotices, Submitted


def as_json(reply: Submitted) -> NewJobs:
    new: NewJobs = {"ids": reply["ids"]}
    if reply["group"]:
        new["group"] = reply["group"]
    if reply["skipped"]:
        new["skipped"] = reply["skipped"]
    if reply.get("is_repeat"):
        new["is_repeat"] = True
    return new


def print_notices(reply: HasNotices) -> None:
    for notice in reply.get("notices", ()):
        print_notice(notice)
