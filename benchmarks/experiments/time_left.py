"""How near the time left is to the truth, in the recorded runs that succeeded and took over five minutes."""

from __future__ import annotations

import gzip
import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.experiments.played import Played, play_all
from benchmarks.harness import Result

SHORTEST_S = 300
FACTOR = 2.0
MOMENTS = {"a quarter": 0.25, "half-way": 0.5, "three quarters": 0.75}


class Shares(NamedTuple):
    """In percent. The rest of the runs have no time left of the source that was asked for."""

    right: float
    wrong: float


def results(played: list[Played]) -> Iterator[Result]:
    in_order = [each for each in played if each.run["exit_code"] == 0 and each.run["run_s"] > SHORTEST_S]
    plays = {"from the output alone": _without_earlier_runs(in_order), "from the output, played in order": in_order}
    for name, runs in plays.items():
        by_run, by_project = shares(runs, 0.5, "progress")
        of_runs, of_projects = f"of {len(runs)} runs", f"of {len({each.run['user'] for each in runs})} projects"
        yield Result(f"time left {name}: % within a factor of 2", by_run.right, 33, of_runs, is_floor=True)
        yield Result(f"time left {name}: % wrong by more", by_run.wrong, 3, of_runs)
        yield Result("  the same by project: % within a factor of 2", by_project.right, 38, of_projects, is_floor=True)
        yield Result("  the same by project: % wrong by more", by_project.wrong, 4, of_projects)
    rows = [("the output alone", plays["from the output alone"], "progress"), ("any source, in order", in_order, None)]
    for name, runs, source in rows:
        for moment, share in MOMENTS.items():
            by_run, by_project = shares(runs, share, source)
            print(
                f"       time left by {name}, at {moment}: {by_run.right:.0f}% right, {by_run.wrong:.1f}% wrong; "
                f"by project {by_project.right:.0f}% and {by_project.wrong:.1f}%"
            )


def shares(runs: list[Played], moment: float, source: str | None) -> tuple[Shares, Shares]:
    """Return the shares at this part of the way: with each run counting equally, and with each project."""
    by_project: dict[str, list[bool | None]] = defaultdict(list)
    for each in runs:
        by_project[each.run["user"]].append(_is_right(each, moment, source))
    of_projects = [_shares_of(verdicts) for verdicts in by_project.values()]
    of_runs = _shares_of([verdict for verdicts in by_project.values() for verdict in verdicts])
    return of_runs, Shares(*map(statistics.fmean, zip(*of_projects, strict=True)))


def _shares_of(verdicts: list[bool | None]) -> Shares:
    return Shares(100 * verdicts.count(True) / len(verdicts), 100 * verdicts.count(False) / len(verdicts))


def _is_right(played: Played, moment: float, source: str | None) -> bool | None:
    run_s = played.run["run_s"]
    t_s, left_s, its_source = min(played.story["time_left"], key=lambda check: abs(check[0] - moment * run_s))
    return bool(1 / FACTOR <= left_s / (run_s - t_s) <= FACTOR) if source in (None, its_source) else None


def _without_earlier_runs(runs: list[Played]) -> list[Played]:
    """Play each run again as a user of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.jsonl.gz")
        with gzip.open(path, "wt", encoding="utf-8", compresslevel=1) as file:
            file.writelines(json.dumps(each.run | {"user": str(each.run["id"])}) + "\n" for each in runs)
        stories = {each.run["id"]: each.story for each in play_all(path)}
    return [Played(each.run, stories[each.run["id"]]) for each in runs]
