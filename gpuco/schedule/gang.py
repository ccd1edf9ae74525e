"""The protocol by which all parts of a job across nodes start, or none. It is pure: states in, states and orders out.

1. Each part queues on its node, and then holds its cards on a lease, without running.
2. Once all hold theirs, the gang commits, and each is told to start.
3. Once all have started, each is told to keep going, which lifts its lease.

Every order can be repeated, and a part's phase only advances, so lost, repeated and late messages do no harm. Until
step 3, silence frees the cards. Parts hold them for each other only so long, so two gangs cannot deadlock.
From then on the parts watch each other (`attempt/peers.py`), so a node that is only out of reach fails no job.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, get_args

from gpuco.model.job import JobState
from gpuco.protocol.reasons import because

Phase = Literal["unsent", "queued", "holding", "started", "kept", "ended"]
Order = Literal["claim", "start", "keep", "watch", "save", "end"]
# "saved": it made way for something else. "stopped": by the gang's own order. "unused": it never started.
# "bystander": it failed since it had lost another part. "unserved": its node cannot run the submitted code.
EndKind = Literal[
    "done", "failed", "bystander", "time_limit", "saved", "cancelled", "stopped", "unused", "lost", "unserved"
]
PHASES: tuple[Phase, ...] = get_args(Phase)
MAX_DOUBLINGS = 5
ENDS_BY_SAVING = ("saved", "time_limit")


def hold_s(first_s: float, failed_holds: int, chance: float) -> float:
    """Return how long parts hold their cards for each other.

    It doubles with each failure, so that it comes to outlast small jobs. `chance`, from 0 to 1, keeps two gangs from
    giving way to each other for ever.
    """
    return first_s * 2.0 ** min(failed_holds, MAX_DOUBLINGS) * (1 - chance / 2)


@dataclass(frozen=True)
class PartEnd:
    kind: EndKind
    at: float  # when it began to end
    code: str = ""  # these two are its reason
    text: str = ""


@dataclass(frozen=True)
class Watch:
    """A part ends itself after the last word of any of these others, within so many real seconds."""

    parts: tuple[int, ...] = ()
    after_silence_s: float = 0.0
    after_farewell_s: float = 0.0  # if that word was of the other's end

    def joined_by(self, other: Watch) -> Watch:
        return Watch(
            tuple(sorted({*self.parts, *other.parts})),
            max(self.after_silence_s, other.after_silence_s),
            max(self.after_farewell_s, other.after_farewell_s),
        )


@dataclass(frozen=True)
class Part:
    phase: Phase = "unsent"
    has_run: bool = False
    ending: PartEnd | None = None  # a part that is saving has one before it has ended
    has_exited_well: bool = False  # with 0, by itself or after a signal to save
    reached_end: bool | None = None  # its count of the whole job, if it printed one
    watch: Watch = Watch()
    silent_parts: tuple[int, ...] | None = None  # as in its outcome
    was_lost_saving: bool = False  # so its ending is the one that it had before

    @property
    def is_lost(self) -> bool:
        """Whether its node did not tell of its end."""
        return self.was_lost_saving or bool(self.ending and self.ending.kind == "lost")


@dataclass(frozen=True)
class Result:
    state: JobState
    ending: PartEnd
    part: int | None = None  # where the first cause was


@dataclass(frozen=True)
class Gang:
    parts: tuple[Part, ...]
    workers: int  # the parts after them are servers, which are ended once the workers have
    hold_s: float
    lead: int | None = None  # the part with the longest wait; the others queue only once it has its cards
    held_since: float | None = None
    committed_at: float | None = None
    called_off: PartEnd | None = None

    @property
    def is_committed(self) -> bool:
        return self.committed_at is not None

    @property
    def cause_unknown_since(self) -> float | None:
        """When a part failed for lack of another, if that is all that is known. The other is about to report why."""
        is_unknown = not self.called_off and all(ending.kind == "bystander" for ending, _ in self._setbacks)
        return min((ending.at for ending, _ in self._setbacks), default=None) if is_unknown else None

    @property
    def is_done(self) -> bool:
        """Whether all workers have finished. After a signal to save, one count speaks for those that print none."""
        workers = self.parts[: self.workers]
        kinds = {part.ending and part.ending.kind for part in workers}
        counts = {part.reached_end for part in workers} - {None}
        is_cancelled = self.called_off or "cancelled" in kinds
        have_exited_well = all(part.has_exited_well for part in workers)
        return kinds == {"done"} or (have_exited_well and counts == {True} and not is_cancelled)

    @property
    def finished_parts(self) -> list[int]:
        return [index for index, part in enumerate(self.parts) if part.ending and part.ending.kind == "done"]

    @property
    def is_ending(self) -> bool:
        return bool(self.called_off or self.is_done or self._setbacks)

    @property
    def _setbacks(self) -> list[tuple[PartEnd, int]]:
        endings = ((part.ending, index) for index, part in enumerate(self.parts))
        return [(ending, index) for ending, index in endings if ending and ending.kind not in ("done", "stopped")]

    def order_for(self, index: int) -> Order | None:
        """Return what to tell the part now. Store the gang before you do."""
        phase = self.parts[index].phase
        if phase == "ended":
            return None
        if self.is_ending:
            may_save = not self.called_off and any(ending.kind in ENDS_BY_SAVING for ending, _ in self._setbacks)
            return "save" if may_save else "end"
        if not self.is_committed:
            return "claim" if self.lead in (None, index) or self.held_since is not None else None
        if phase == "kept":
            return "watch"
        return "keep" if all(part.has_run for part in self.parts) else "start"

    def on_report(self, index: int, report: Part, now: float) -> Gang:
        """Return the gang after a report on one of its parts."""
        known, ending = self.parts[index], report.ending
        if known.phase == "ended" or PHASES.index(report.phase) < PHASES.index(known.phase):
            return self
        if ending and ending.kind == "cancelled" and self.is_ending:
            ending = replace(ending, kind="stopped")
        if known.ending and not (ending and ending.kind == "done"):
            ending = known.ending
        has_run = known.has_run or report.has_run or report.phase in ("started", "kept")
        part = replace(report, has_run=has_run, ending=ending, watch=known.watch.joined_by(report.watch))
        gang = replace(self, parts=(*self.parts[:index], part, *self.parts[index + 1 :]))
        if part.phase == "holding" and gang.held_since is None:
            gang = replace(gang, held_since=now)
        is_ready = all(each.phase == "holding" for each in gang.parts) and not gang.is_ending
        return replace(gang, committed_at=now) if is_ready and not gang.is_committed else gang

    def can_wait_for(self, index: int) -> bool:
        """Whether the job may run on while that part's node is out of reach: if it dies, no other part will hang."""
        others = [part for at, part in enumerate(self.parts) if at != index and part.phase != "ended"]
        is_watched = not others or any(index in part.watch.parts for part in others)
        return self.is_committed and not self.is_ending and is_watched

    def ends_itself_within_s(self, index: int) -> float | None:
        """Return how long a lost part can outlive the others' ends, in real time. None if nothing bounds that."""
        watch = self.parts[index].watch
        bounds_s = [
            watch.after_silence_s if index in other.silent_parts else watch.after_farewell_s
            for at, other in enumerate(self.parts)
            if at in watch.parts and at not in self.finished_parts and other.silent_parts is not None
        ]
        return min(bounds_s, default=None)

    def on_node_lost(self, index: int, ending: PartEnd) -> Gang:
        """Return the gang without a part whose node is silent. If it may have been told to start, it may have run."""
        part = Part("ended", self.is_committed, ending, was_lost_saving=self.parts[index].ending is not None)
        return self.on_report(index, part, ending.at)

    def has_held_too_long(self, now: float) -> bool:
        return not self.is_committed and self.held_since is not None and now - self.held_since >= self.hold_s

    def abort(self, ending: PartEnd) -> Gang:
        """Return the gang after a cancel, or after its start was given up, which only an uncommitted one can be."""
        is_too_late = self.is_committed and ending.kind != "cancelled"
        return self if self.called_off or is_too_late else replace(self, called_off=ending)

    def result(self) -> Result | None:
        """Return how the job has ended, or that it waits again. Without a commit, nothing can still start."""
        if not self.is_ending or (self.is_committed and any(part.phase != "ended" for part in self.parts)):
            return None
        if self.is_done and (ending := self.parts[0].ending):
            finished = because("finished")
            return Result("done", PartEnd("done", ending.at, finished.code, finished.text), 0)
        if self.called_off:
            return Result("cancelled" if self.called_off.kind == "cancelled" else "queued", self.called_off)
        ending, index = min(self._setbacks, key=lambda each: (each[0].kind == "bystander", each[0].at))
        if ending.kind == "saved":  # a part on a lost node may have finished, so the job must not start again unasked
            ending, index = next((each for each in self._setbacks if each[0].kind == "lost"), (ending, index))
        has_run = any(part.has_run for part in self.parts)
        if ending.kind == "unserved" and not has_run:
            return Result("held", ending, index)
        if ending.kind == "saved" or (ending.kind in ("unused", "lost") and not has_run):
            return Result("queued", ending, index)
        return Result("cancelled" if ending.kind == "cancelled" else "failed", ending, index)
