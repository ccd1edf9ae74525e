"""How long each user's jobs have run, whatever their kind."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuco.learn.duration import RunTimes

RUNS_KEPT, RUNS_POOLED = 100, 10  # of each user


@dataclass(frozen=True)
class PastRun:
    seconds: float
    was_cut_short: bool = False  # so it would have run longer


@dataclass
class UserHistory:
    """Each user's latest runs, oldest first. Plain numbers, so that it can be stored."""

    runs: dict[str, tuple[PastRun, ...]] = field(default_factory=dict)

    def record(self, user: str, run: PastRun) -> None:
        self.runs[user] = (*self.runs.get(user, ()), run)[-RUNS_KEPT:]

    def is_new(self, user: str) -> bool:
        return user not in self.runs

    def forget(self, user: str) -> None:
        self.runs.pop(user, None)

    def run_times(self, user: str | None) -> RunTimes:
        """That user's, or with None the latest few of each."""
        runs = (
            [run for its in self.runs.values() for run in its[-RUNS_POOLED:]]
            if user is None
            else self.runs.get(user, ())
        )
        return RunTimes(
            tuple(run.seconds for run in runs if not run.was_cut_short),
            tuple(run.seconds for run in runs if run.was_cut_short),
        )
