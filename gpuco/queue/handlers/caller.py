"""Who is asking, what they may do, and which jobs their words mean."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gpuco.client.narrowing import differing, selected
from gpuco.client.selectors import Words, is_selector
from gpuco.client.sweep import ARRAY_NAME
from gpuco.common.errors import InputError, NoSuchJobError, NotAllowedError
from gpuco.common.limits import LONGEST_NOTE
from gpuco.common.text import printable
from gpuco.common.units import ranges_text
from gpuco.model.job import LabCopy
from gpuco.model.lab import LAB_HEAD, Viewer
from gpuco.protocol.replies.selection import NamedJob
from gpuco.queue.handlers.by_parameter import with_parameters
from gpuco.queue.service import QueueService
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.records import GroupRecord, JobRecord
from gpuco.queue.views.job import JobViews
from gpuco.server.access import Peer

D = TypeVar("D", bound=QueueService, covariant=True)

_ID = re.compile(r"[0-9]{1,17}")
_RANGE = re.compile(r"([0-9]{1,17})(?:-|\.\.)([0-9]{1,17})")
NAMES_LISTED = 10
_NUMBERS = re.compile(r"[cg]*[0-9]+(?:(?:-|\.\.)c?[0-9]+)?|[0-9]+_")
_TYPED_ID = re.compile(r"([0-9]{1,17})_")  # as `as_typed` marks it
_ARRAY_TASK = re.compile(r"([0-9]{1,17})_([0-9]{1,10})")
_GROUP_ID = re.compile(r"g([0-9]{1,17})")
_GROUP_NAME = re.compile(r"[^\W\d_][\w.+-]{0,127}")


def check_group_name(name: str) -> None:
    if re.fullmatch(r"cg?\d+(-c?\d+)?", name):
        raise InputError(f"{name!r} cannot name a group, since it is written like an id. Choose another name.")
    if not _GROUP_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a group. Begin with a letter, and use up to 128 letters, digits, and . + - _"
        )


@dataclass(frozen=True)
class FromLab:
    """Marks a caller for whom a node's agent acts, once it has checked the seals of that user's job."""

    job_id: int = 0  # in the lab's queue; 0 if the request is about no job of the caller's
    copy: LabCopy | None = None
    name: str | None = None  # that an edit has given it
    waited_s: float = 0.0
    shares_users_card: bool = False


@dataclass(frozen=True)
class CallerAt(Generic[D]):
    queue: D
    peer: Peer
    connection_fd: int
    notices: list[str] = field(default_factory=list)  # for the reply
    from_lab: FromLab | None = None  # the lab's rules for submitting have then been applied

    def tell(self, notice: str | None) -> None:
        if notice and notice not in self.notices:
            self.notices.append(notice)

    @property
    def user(self) -> str:
        return self.peer.name

    @property
    def sender(self) -> str:
        """Whose hand-overs the caller's tokens name. A lab has one set for all of its users."""
        return LAB_HEAD if self.from_lab else self.user

    @functools.cached_property
    def is_admin(self) -> bool:
        return self.peer.is_admin(self.queue.node.config.users)

    @property
    def viewer(self) -> str | None:
        return None if self.is_admin else self.user

    @property
    def as_viewer(self) -> Viewer:
        return Viewer(self.user, self.is_admin)

    @property
    def views(self) -> JobViews:
        return self.queue.views(self.viewer)

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise NotAllowedError(f"Only an administrator may {action}.")

    def require_owner(self, job_ids: Iterable[int], action: str) -> None:
        theirs = f"id IN {LISTED} AND +user != ?"
        if not self.is_admin and (others := self.queue.store.jobs.ids_where(theirs, listed(job_ids), self.user)):
            labels = ranges_text(map(self.queue.store.label, others))
            raise NotAllowedError(f"Not yours: job {labels}. Only its owner or an administrator may {action}.")

    def signature(self, owner: str, note: str | None) -> dict[str, str]:
        """Return the facts that say who did something to another user's job, and why."""
        if len(note or "") > LONGEST_NOTE:
            raise InputError(f"A reason has at most {LONGEST_NOTE} characters. Shorten it.")
        return ({} if owner == self.user else {"by": self.user}) | ({"note": printable(note)} if note else {})

    def require_submit_right(self) -> None:
        if self.from_lab and not self.from_lab.job_id:  # nothing is to run, and nothing is known of its groups
            return
        if not self.peer.may_submit(users := self.queue.node.config.users):
            raise NotAllowedError(f"Only the group {users.submit_group} may run jobs here. Ask an administrator.")
        self.queue.note_submitter(self.peer)
        if (rules := self.queue.node.rules_of(self.user)).barred:
            raise NotAllowedError(
                f"You are barred from running jobs here ({rules.keys['barred']}). Ask an administrator."
            )

    def _bare(self, word: str) -> str:
        """Remove the prefix that this queue's ids have."""
        prefix = self.queue.store.id_prefix
        return (
            word.replace(prefix, "")
            if prefix and re.fullmatch(rf"{prefix}g?\d+(?:(?:-|\.\.){prefix}?\d+)?", word)
            else word
        )

    def job_id(self, typed: str, removed_too: bool = False) -> int:
        """Return the one job that an id, @, a name, a group of one or a selection by parameters means."""
        store, reference = self.queue.store, self._bare(typed)
        if reference == "@":
            if not (job_id := store.last_job_of(self.user)):
                raise NoSuchJobError("@ means your last job, but you have none. Try `gpuco submit -- COMMAND`.")
        elif _ID.fullmatch(reference):
            job_id = int(reference)
        elif group := self.group(reference):
            if len(members := store.jobs.ids_where("group_id = ?", group.id, most=2)) == 1:
                return members[0]
            raise InputError(f"{reference} is a group. Give one job's id; `gpuco queue -a {group.label}` lists them.")
        elif Words([typed]).narrow:
            job_id = self._named(typed) or self._only_one(typed)
        elif not (job_id := self._named(typed)):
            _refuse_cluster_id(reference)
            raise InputError(
                f"{reference!r} is not a job id or name. Give a number, or @ for your last job.{self._elsewhere_hint}"
            )
        if store.jobs.state_of(job_id) is None:
            if not (state := store.outcomes.state_of(job_id)):
                raise NoSuchJobError(f"There is no job {typed}. `gpuco queue --all` lists them.")
            if not removed_too:
                raise NoSuchJobError(f"There is no job {store.label(job_id)} any more. It was removed as {state}.")
        return job_id

    def _only_one(self, typed: str) -> int:
        store, job_ids = self.queue.store, self.job_ids([typed])
        if len(job_ids) > 1:
            names = ", ".join(
                differing(with_parameters(store, dict.fromkeys(job_ids, False), self.viewer))[:NAMES_LISTED]
            )
            remedy = f"Add a value of {printable(names)}" if names else "Give an id"
            labels = ranges_text(map(store.label, job_ids[:NAMES_LISTED])) + ", …" * (len(job_ids) > NAMES_LISTED)
            raise InputError(f"That means {len(job_ids):,} jobs ({labels}), and this takes one. {remedy}.")
        return job_ids[0]

    def record(self, reference: str) -> JobRecord:
        record = self.queue.store.jobs.get(self.job_id(reference))
        assert record is not None
        return record

    def group(self, reference: str) -> GroupRecord | None:
        """Return the stored group with that id, or the caller's with that name."""
        groups = self.queue.store.groups
        if number := _GROUP_ID.fullmatch(self._bare(reference)):
            if group := groups.get(int(number[1])):
                return group
            raise NoSuchJobError(f"There is no group {reference}. `gpuco queue --all` lists jobs with their groups.")
        return groups.named(self.user, reference) if _GROUP_NAME.fullmatch(reference) else None

    def known_group_id(self, reference: str) -> int | None:
        """Like `group`, but also find a group whose jobs have all been removed."""
        outcomes, number = self.queue.store.outcomes, _GROUP_ID.fullmatch(self._bare(reference))
        if number and outcomes.any_where("group_id = ?", int(number[1])):
            return int(number[1])
        if group := self.group(reference):
            return group.id
        return max(dict(self._former_groups(reference)), default=None)

    def job_ids(self, references: Iterable[str], removed_since: float | None = None) -> list[int]:
        """Return the jobs that ids, ranges and groups mean. Here @ is the caller's last submission, so a whole sweep.

        With `removed_since`, removed jobs count too, and a name also means any group that had it since that time.
        Words such as lr=0.1 narrow those jobs.
        """
        whole, narrowed = self._selected(list(references), removed_since)
        job_ids = (job_id for word in split(whole) for job_id in self._ids_of(word, removed_since))
        return list(dict.fromkeys([*job_ids, *narrowed]))

    def _selected(self, references: list[str], removed_since: float | None) -> tuple[list[str], list[int]]:
        """Return the words that no selector narrows, and the jobs that are left of the others."""
        references = self._joined(references)
        # A word such as 'run lr=0.1' may be a name. One that begins with a selector is not, beside other words.
        words = Words(
            [self._joined([word])[0] if "=" in word and not is_selector(word) else word for word in references]
        )
        if not words.narrow:
            return words.plain, []
        if not words.name_jobs:
            return [], list(map(self._named_like_a_selector, words.selectors))
        narrowed = selected(words, lambda names: self.named_jobs(names, removed_since))[1]
        return [] if words.selectors else words.plain, [int(self._bare(job["label"])) for job in narrowed]

    def _named_like_a_selector(self, word: str) -> int:
        if job_id := self._named(word):
            return job_id
        raise InputError(
            f"{printable(word[:80])} narrows the jobs that other words name. "
            "Put a group, a range or @ in front; `gpuco queue --all` lists them."
        )

    def named_jobs(self, names: list[str], removed_since: float | None) -> list[NamedJob]:
        """Return the jobs that words without selectors mean, with their parameters."""
        is_named_itself: dict[int, bool] = {}
        for word in split(self._joined(names)):
            job_ids = self._ids_of(word, removed_since)
            span = _RANGE.fullmatch(self._bare(word))
            is_one = len(job_ids) == 1 and (span[1] == span[2] if span else not self.known_group_id(word))
            is_named_itself |= {job_id: is_one or is_named_itself.get(job_id, False) for job_id in job_ids}
        jobs = with_parameters(self.queue.store, is_named_itself, self.viewer)
        # A selector would tell a lab's head whether it has guessed a secret.
        return [job | {"parameters": job["masked"]} for job in jobs] if self.from_lab else jobs

    def _ids_of(self, word: str, removed_since: float | None) -> list[int]:
        store, removed_too = self.queue.store, removed_since is not None
        rows = store.outcomes if removed_too else store.jobs
        if word == "@":
            (batch_id,) = store.outcomes.column_of("batch_id", [self.job_id(word, removed_too=True)]).values()
            return rows.ids_where("batch_id = ?", batch_id) or [self.job_id(word)]
        if typed := _TYPED_ID.fullmatch(word):
            is_own_array = "batch_id = ? AND +user = ? AND json_extract(command, '$.slurm.shares_an_id')"
            if store.jobs.any_where(is_own_array, int(typed[1]), self.user):
                return rows.ids_where("batch_id = ?", int(typed[1]))
            word = typed[1]
        if _ID.fullmatch(self._bare(word)):
            return [self.job_id(word, removed_too)]
        if span := _RANGE.fullmatch(self._bare(word)):
            if job_ids := rows.ids_where("id BETWEEN ? AND ?", int(span[1]), int(span[2])):
                return job_ids
            raise NoSuchJobError(f"There is no job from {span[1]} up to {span[2]}. `gpuco queue --all` lists them.")
        if removed_since is None and (group := self.group(word)):
            return rows.ids_where("group_id = ?", group.id)
        if removed_since is not None and (group_id := self.known_group_id(word)):
            group_ids = {group_id, *(each for each, at in self._former_groups(word) if at >= removed_since)}
            return [job_id for each in sorted(group_ids) for job_id in rows.ids_where("group_id = ?", each)]
        if job_ids := self._all_named(word):
            return job_ids
        if self._former_groups(word):
            raise NoSuchJobError(f"The jobs of {word} have been removed. Submit them again if you need them.")
        _refuse_cluster_id(word)
        raise NoSuchJobError(
            f"{word!r} is not a job id, a name or a group of yours. Give one of those, a range such as 3-7, or @."
            + self._elsewhere_hint
        )

    @property
    def _elsewhere_hint(self) -> str:
        is_labs = self.queue.store.id_prefix and self.queue.node.has_users
        return " For a job of another node's own queue, such as a service, write NODE:NAME." if is_labs else ""

    def with_names_resolved(self, references: tuple[str, ...]) -> tuple[str, ...]:
        """Replace jobs' names with their ids, so that a later job of the same name changes nothing.

        So it does with a selection by parameters, which a job loses when it is removed.
        """
        whole, narrowed = self._selected(list(references), self.queue.clock.now())
        resolved: list[str] = []
        for word in split([*whole, *map(str, narrowed)]):
            resolved += [*map(str, self._all_named(word) if self._is_name(word) else ())] or [word]
        return tuple(resolved)

    def _is_name(self, word: str) -> bool:
        return not (word == "@" or _NUMBERS.fullmatch(word) or self.known_group_id(word))

    def _joined(self, references: list[str]) -> list[str]:
        """Return the ids of the jobs whose name has a space or a comma, if that is what the words are."""
        words = unmarked(references)
        may_be_a_name = 1 < len(words) < 20 and not all(word == "@" or _NUMBERS.fullmatch(word) for word in words)
        return [*map(str, self._all_named(" ".join(words)) if may_be_a_name else ())] or references

    def with_namesakes(self, references: tuple[str, ...]) -> Iterator[str]:
        """Replace a name that several jobs have with all their ids, for a command that changes nothing."""
        for word in references:
            job_ids = self._ids_named(word, most=-1) if self._is_name(word) else []
            yield from (str(self.queue.store.label(job_id)) for job_id in job_ids) if job_ids[1:] else [word]

    def _ids_named(self, name: str, most: int) -> list[int]:
        """Return the caller's jobs of that name, newest first. An administrator who has none finds other users'."""
        store, wanted = self.queue.store, printable(name.replace(",", " "))
        has_name = "replace(replace(json_extract(job, '$.name'), ', ', ' '), ',', ' ') = ?"
        job_ids = store.jobs.ids_where(f"user = ? AND {has_name}", self.user, wanted, order="id DESC", most=most)
        if not job_ids and self.queue.node.has_users and self.is_admin:
            job_ids = store.jobs.ids_where(has_name, wanted, order="id DESC", most=most)
        return job_ids

    def _all_named(self, name: str) -> list[int]:
        """Return the one job of that name, or all of them if they are the caller's and in one group."""
        jobs, job_ids = self.queue.store.jobs, self._ids_named(name, most=-1)
        if job_ids[1:] and jobs.any_where("id = ? AND user = ?", job_ids[0], self.user):
            group_id, *others = set(jobs.column_of("group_id", job_ids).values())
            if group_id and not others:
                return job_ids[::-1]
        return [job_id] if (job_id := self._named(name)) else []

    def _named(self, name: str) -> int | None:
        """Return the one job of that name."""
        store, job_ids = self.queue.store, self._ids_named(name, most=NAMES_LISTED + 1)
        if len(job_ids) > 1:
            states = store.jobs.column_of("state", job_ids[:NAMES_LISTED])
            candidates = ", ".join(f"{store.label(job_id)} ({state})" for job_id, state in reversed(states.items()))
            more = ", and older ones" if job_ids[NAMES_LISTED:] else ""
            group_id, *others = set(store.jobs.column_of("group_id", job_ids).values())
            or_group = f", or their group {store.groups.label_of(group_id)}" if group_id and not others else ""
            raise InputError(f"Several jobs are named {name!r}: {candidates}{more}. Give an id{or_group}.")
        return job_ids[0] if job_ids else self._array_task(name)

    def _array_task(self, word: str) -> int | None:
        """Return the job that `squeue` calls 12_3, say. The indices of another user's array are private."""
        if not (task := _ARRAY_TASK.fullmatch(word)):
            return None
        condition = (
            "batch_id = ? AND +user = coalesce(?, user) "
            "AND json_extract(command, '$.slurm.variables.SLURM_ARRAY_TASK_COUNT') IS NOT NULL "
            f"AND CAST(json_extract(command, '$.parameters.{ARRAY_NAME}') AS INTEGER) = ?"
        )
        job_ids = self.queue.store.jobs.ids_where(condition, int(task[1]), self.viewer, int(task[2]), most=2)
        if job_ids[1:]:  # an array that is crossed with other parameters
            raise InputError(f"{word} means several jobs. Give their ids; `gpuco queue --all` lists them.")
        return job_ids[0] if job_ids else None

    def _former_groups(self, name: str) -> list[tuple[int, float]]:
        return self.queue.store.outcomes.former_groups(self.user, name) if _GROUP_NAME.fullmatch(name) else []


Caller = CallerAt[QueueService]


def _refuse_cluster_id(word: str) -> None:
    if re.fullmatch(r"cg?\d+", word):
        raise InputError(f"{word} is in the cluster's queue, and this is a node's. Add --cluster.")


def unmarked(references: Iterable[str]) -> list[str]:
    """Split references into the words that the user typed."""
    return [word[:-1] if _TYPED_ID.fullmatch(word) else word for word in split(references)]


def split(references: Iterable[str]) -> Iterator[str]:
    """Split references at commas and spaces, as in `3,5` or in what `"$(gpuco submit ...)"` gives for a sweep."""
    for reference in references:
        yield from reference.replace(",", " ").split() or [reference]
