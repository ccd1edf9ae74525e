"""Recognises a submission that is repeated with the same --key.

A `submit --key TEXT` that is repeated prints the first one's ids, and queues nothing. Its JSON then has `is_repeat`. A
key holds for one user, directory and queue. With another command or other code it is refused. Other options are not
compared.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpuco.common.errors import InputError
from gpuco.common.units import ranges_text
from gpuco.protocol.replies.jobs import Submitted
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.documents import digest
from gpuco.queue.store.records import NewJob


def token_of(key: str, directory: str) -> str:
    """A key holds in one directory, so that programs in several worktrees can count their experiments alike."""
    return f"key {digest((key, directory))}"


def work_of(new: Sequence[NewJob]) -> list[int]:
    """Return digests of what the jobs run: their commands, and their code."""
    code = new[0].command.code
    files = code.version if code else [sorted(each.job.inputs.items()) for each in new]
    return [digest([each.identity for each in new]), digest([files])]


def earlier_reply(caller: Caller, token: str | None, new: Sequence[NewJob]) -> Submitted | None:
    """Return the first submission's reply. Refuse other work, or it would be given that one's result."""
    if not (earlier := caller.queue.store.receipts.reply_to(caller.user, token, caller.queue.store.label)):
        return None
    ids, (commands, code), (its_commands, its_code) = ranges_text(earlier["ids"]), work_of(new), earlier["work"]
    which = f"{'jobs' if earlier['ids'][1:] else 'job'} {ids}"
    if (commands, code) != (its_commands, its_code):
        raise InputError(
            f"That --key was used for {which}, with {'other code' if commands == its_commands else 'another command'}. "
            f"Nothing was submitted. Give a new key, or run `gpuco wait {ids}` for that result."
        )
    notice = f"that --key has made {which} already, so nothing new is queued."
    return {"ids": earlier["ids"], "group": earlier["group"], "skipped": {}, "is_repeat": True, "notices": [notice]}
