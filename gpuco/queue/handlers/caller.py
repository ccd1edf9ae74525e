"""Who is asking, and which jobs their words mean."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuco.agent.service import Agent
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import ranges_text
from gpuco.queue.service import QueueService
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import GroupRecord, JobRecord
from gpuco.queue.views.job import JobViews
from gpuco.server.access import Peer

D = TypeVar("D", bound=QueueService, covariant=True)

_ID = re.compile(r"[0-9]{1,17}")
_RANGE = re.compile(r"([0-9]{1,17})(?:-|\.\.)([0-9]{1,17})")
_GROUP_ID = re.compile(r"g([0-9]{1,17})")
_GROUP_NAME = re.compile(r"[^\W\d_][\w.+-]{0,127}")


def check_group_name(name: str) -> None:
    if not _GROUP_NAME.fullmatch(name) or re.fullmatch(r"cg?\d+(-c?\d+)?", name):
        raise InputError(
            f"{name!r} cannot name a group. Begin with a letter, and use up to 128 letters, digits, and . + - _"
        )


@dataclass(frozen=True)
class CallerAt(Generic[D]):
    queue: D
    peer: Peer
    connection_fd: int

    @property
    def user(self) -> str:
        return self.peer.name

    @functools.cached_property
    def is_admin(self) -> bool:
        return self.peer.is_admin(self.queue.node.config.users)

    @property
    def views(self) -> JobViews:
        return self.queue.views(None if self.is_admin else self.user)

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise GpucoError(f"Only an administrator may {action}.")

    def require_owner(self, job_ids: Iterable[int], action: str) -> None:
        theirs = f"id IN {LISTED} AND +user != ?"
        if not self.is_admin and (others := self.queue.store.jobs.ids_where(theirs, listed(job_ids), self.user)):
            raise GpucoError(f"Not yours: job {ranges_text(others)}. Only its owner or an administrator may {action}.")

    def require_submit_right(self) -> None:
        if not self.peer.may_submit(users := self.queue.node.config.users):
            raise GpucoError(f"Only the group {users.submit_group} may run jobs here. Ask an administrator.")

    def _bare(self, word: str) -> str:
        """Without the prefix that this queue's ids have."""
        prefix = self.queue.store.id_prefix
        return (
            word.replace(prefix, "")
            if prefix and re.fullmatch(rf"{prefix}g?\d+(?:(?:-|\.\.){prefix}?\d+)?", word)
            else word
        )

    def job_id(self, typed: str) -> int:
        reference = self._bare(typed)
        if reference == "@":
            if last_id := self.queue.store.jobs.last_id_of(self.user):
                return last_id
            raise InputError("@ means your last job, but you have submitted none. Try `gpuco submit -- COMMAND`.")
        if not _ID.fullmatch(reference):
            if group := self.group(reference):
                if len(members := self.queue.store.jobs.ids_where("group_id = ?", group.id, most=2)) == 1:
                    return members[0]
                raise InputError(
                    f"{reference} is a group. Give one job's id; `gpuco queue -a {group.label}` lists them."
                )
            if re.fullmatch(r"c\d+", reference):
                raise InputError(f"{reference} is in the cluster's queue, and this is a node's. Add --cluster.")
            raise InputError(f"{reference!r} is not a job id. Give a number, or @ for your last job.")
        if self.queue.store.jobs.state_of(int(reference)) is None:
            raise InputError(f"There is no job {typed}. `gpuco queue --all` lists them.")
        return int(reference)

    def record(self, reference: str) -> JobRecord:
        record = self.queue.store.jobs.get(self.job_id(reference))
        assert record is not None
        return record

    def group(self, reference: str) -> GroupRecord | None:
        groups = self.queue.store.groups
        if number := _GROUP_ID.fullmatch(self._bare(reference)):
            if group := groups.get(int(number[1])):
                return group
            raise InputError(f"There is no group {reference}. `gpuco queue --all` lists the jobs with their groups.")
        return groups.named(self.user, reference) if _GROUP_NAME.fullmatch(reference) else None

    def job_ids(self, references: Iterable[str]) -> list[int]:
        """Ids, ranges and groups. Here @ is the caller's last submission, so all of a sweep."""
        return list(dict.fromkeys(job_id for word in split(references) for job_id in self._ids_of(word)))

    def _ids_of(self, word: str) -> list[int]:
        jobs = self.queue.store.jobs
        if word == "@":
            return jobs.ids_where("batch_id = ?", self.record(word).batch_id)
        if _ID.fullmatch(self._bare(word)):
            return [self.job_id(word)]
        if span := _RANGE.fullmatch(self._bare(word)):
            if job_ids := jobs.ids_where("id BETWEEN ? AND ?", int(span[1]), int(span[2])):
                return job_ids
            raise InputError(f"There is no job from {span[1]} up to {span[2]}. `gpuco queue --all` lists them.")
        if group := self.group(word):
            return jobs.ids_where("group_id = ?", group.id)
        if re.fullmatch(r"cg?\d+", word):
            raise InputError(f"{word} is in the cluster's queue, and this is a node's. Add --cluster.")
        raise InputError(
            f"{word!r} is not a job id, or a group of yours. Give a number, a range such as 3-7, a group, or @."
        )


Caller = CallerAt[QueueService]
NodeCaller = CallerAt[Agent]


def split(references: Iterable[str]) -> Iterator[str]:
    """`3,5` is two, and so is what `"$(gpuco submit ...)"` gives for a sweep."""
    for reference in references:
        yield from reference.replace(",", " ").split() or [reference]
