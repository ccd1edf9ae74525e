"""The heartbeats between the parts of a job across nodes, by which a part that is cut off knows to end itself.

A part watches another only once each has heard the other, so a network that never passes heartbeats ends no job.
A part that ends says so, and whether it has finished well. Times are real ones, on a clock that runs while the host
sleeps, since the other nodes' clocks do.
"""

from __future__ import annotations

import math

from gpuco.attempt.save_watch import MAX_SAVE_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Literal, Protocol

    from gpuco.attempt.messages import ControlSpec, Facts

    # "hello": it has not heard the receiver. "alive": it has. "noted" answers "finished" and "ended".
    Word = Literal["hello", "alive", "finished", "ended", "noted"]

    class Wire(Protocol):
        """The way to the other parts, by their ranks. It may lose, repeat and reorder words."""

        def send(self, rank: int, word: Word) -> None: ...

        def receive(self) -> list[tuple[int, Word]]: ...


LONGEST_BEAT_S, FEWEST_BEATS = 1.0, 10  # the second is within the limit of silence
BEATS_UNTIL_SILENT = 5  # after which a part is sent no word of a failure
FAREWELL_S, FAREWELL_EVERY_S = 2.0, 0.1


def endpoints_in(variables: dict[str, str]) -> list[tuple[str, int]]:
    """Return each part's address and port by rank, from the variables with which it is started."""
    listed = f"{variables.get('GPUCO_WORKERS', '')},{variables.get('GPUCO_SERVERS', '')}".split(",")
    places = [each.rpartition(":") for each in listed if each]
    return [(address.strip("[]"), int(port) if port.isdecimal() else 0) for address, _, port in places]


class Loss:
    """Why a part must end, and by when."""

    def __init__(self, text: str, is_silence: bool, left_s: float) -> None:
        self.text, self.is_silence, self.left_s = text, is_silence, max(0.0, left_s)


class Peers:
    def __init__(
        self,
        spec: ControlSpec,
        ranks: Iterable[int],
        wire: Wire,
        uptime_s: Callable[[], float],
        report: Callable[[Facts], None],
    ) -> None:
        """`ranks` are those of the other parts."""
        self._wire, self._uptime_s, self._report = wire, uptime_s, report
        self._limit_s, self._grace_s = spec["cut_off_after_s"] or math.inf, spec["grace_s"] / spec["speed"]
        self._saving_s = (spec["checkpoint_s"] + MAX_SAVE_S) / spec["speed"]
        self._beat_s = min(LONGEST_BEAT_S, self._limit_s / FEWEST_BEATS)
        self._running = set(ranks)  # as far as is known
        self._received_at: dict[int, float] = {}
        self._watched: dict[int, float] = {}  # the earliest at which the latest word of each may have come
        self._looked_at = self._beat_at = uptime_s()
        self._unanswered: set[int] = set()  # that are still to note this part's end
        self._last_word: Word | None = None
        self._leaves_at = math.inf

    def on_finished(self, ranks: Iterable[int]) -> None:
        """Take the news that these parts have finished well. The head sends it too, in case their own was lost."""
        ranks, before = set(ranks), len(self._watched)
        self._running -= ranks
        self._watched = {rank: at for rank, at in self._watched.items() if rank not in ranks}
        if len(self._watched) != before:
            self._report_watched()

    def step(self) -> float:
        """Listen, and send what is due. Return the seconds until the next call."""
        now = self._listen()
        if now >= self._beat_at:
            self._beat_at = now + self._beat_s
            for rank in sorted(self._running):
                self._wire.send(rank, "alive" if rank in self._received_at else "hello")
        return self._beat_at - now

    def loss(self) -> Loss | None:
        """Return the most urgent reason to end. The end of another part leaves this one the time to save."""
        now, losses = self._looked_at, []
        for rank, heard_at in self._watched.items():
            if (left_s := heard_at + self._limit_s - now) > 0:
                continue
            if rank in self._running:
                text = f"it heard nothing from part {rank} for {self._limit_s:g} s"
                losses.append(Loss(text, True, left_s + self._grace_s))
            else:
                losses.append(Loss(f"part {rank} had ended", False, left_s + self._grace_s + self._saving_s))
        return min(losses, key=lambda loss: loss.left_s, default=None)

    def begin_farewell(self, has_finished_well: bool) -> Facts:
        """Return what that adds to the outcome. Then call `step_farewell` until it returns None."""
        now = self._listen()
        self._last_word, self._leaves_at = "finished" if has_finished_well else "ended", now + FAREWELL_S
        since = -math.inf if has_finished_well else now - BEATS_UNTIL_SILENT * self._beat_s
        self._unanswered = {rank for rank, at in self._received_at.items() if at >= since and rank in self._running}
        self._beat_at = now
        return {} if has_finished_well else {"silent_parts": tuple(sorted(self._running - self._unanswered))}

    def step_farewell(self) -> float | None:
        """Repeat the last word to those who have not noted it. Return the seconds until the next call."""
        assert self._last_word is not None
        now = self._listen()
        self._unanswered &= self._running
        if not self._unanswered or now >= self._leaves_at:
            return None
        if now >= self._beat_at:
            self._beat_at = now + FAREWELL_EVERY_S
            for rank in sorted(self._unanswered):
                self._wire.send(rank, self._last_word)
        return self._beat_at - now

    def _listen(self) -> float:
        """Take what has come, and return the time.

        A word may have lain here while this process was stopped, so it counts from the look before this one.
        """
        now, watched = self._uptime_s(), len(self._watched)
        for rank, word in self._wire.receive():
            if word in ("finished", "ended"):
                self._wire.send(rank, "noted")
            if word == "noted":
                self._unanswered.discard(rank)
            elif word == "finished":
                self.on_finished([rank])
            elif rank in self._running:
                self._hear(rank, word, now)
        if len(self._watched) > watched:
            self._report_watched()
        self._looked_at = now
        return now

    def _hear(self, rank: int, word: Word, now: float) -> None:
        if rank not in self._received_at and not self._last_word:
            self._wire.send(rank, "alive")
        self._received_at[rank] = now
        if word != "hello":
            self._watched[rank] = self._looked_at if rank in self._watched else now
        if word == "ended":
            self._running.remove(rank)

    def _report_watched(self) -> None:
        # An agent that takes over from a killed supervisor gives the job its grace period anew.
        within_s = self._limit_s + self._beat_s + 2 * self._grace_s
        self._report(
            {
                "watched_parts": tuple(sorted(self._watched)),
                "ends_after_silence_s": within_s,
                "ends_after_farewell_s": within_s + self._saving_s,
            }
        )
