"""Cuts labs from public traces, or from recorded runs, to check the scheduler on work that it was not tuned on.

python -m benchmarks.cuts FOLDER LABS SEED FILE...

It writes so many labs from each file into the folder. A lab has a few users' consecutive jobs, with the gaps between
them scaled to a load of 60 to 90%. A file of recorded runs must have their `started_at`.
"""

from __future__ import annotations

import datetime
import gzip
import itertools
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuco.common.units import DAY_S
from gpuco.recordings.job_traces import read_job_trace

LOADS = (0.6, 0.75, 0.9)
FEWEST_JOBS = 10  # of a user
EPOCH = datetime.datetime(2026, 1, 1)


class Entry(NamedTuple):
    user: str
    at_s: float
    run_s: float
    gpus: int
    details: dict[str, Any]


def cut(entries: Sequence[Entry], cards: int, users: int, jobs_each: int, dice: random.Random) -> list[Entry]:
    """Return a lab's jobs in the order of their arrival. Every user's span its whole time."""
    by_user: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda each: each.at_s):
        if entry.gpus <= cards:
            by_user.setdefault(entry.user, []).append(entry)
    able = [own for own in by_user.values() if len(own) >= FEWEST_JOBS]
    firsts = [(own, dice.randint(0, max(0, len(own) - jobs_each))) for own in dice.sample(able, min(users, len(able)))]
    stretches = [own[first : first + jobs_each] for own, first in firsts]
    span_s = sum(each.run_s * each.gpus for own in stretches for each in own) / cards / dice.choice(LOADS)
    lab: list[Entry] = []
    for own in stretches:
        gaps_s = (min(DAY_S, later.at_s - earlier.at_s) for earlier, later in itertools.pairwise(own))
        times_s = list(itertools.accumulate(gaps_s, initial=0.0))
        scale = span_s / max(1.0, times_s[-1])
        lab += (each._replace(at_s=at_s * scale) for each, at_s in zip(own, times_s, strict=True))
    return sorted(lab, key=lambda each: each.at_s)


def trace_labs(path: Path, folder: Path, count: int, dice: random.Random) -> None:
    entries = [
        Entry(
            each.job.kind.user or each.job.kind.program,  # Alibaba names no users
            each.job.submitted_at,
            min(7 * DAY_S, each.run_s),
            each.job.request.gpus,
            {"name": each.job.kind.program.replace("|", " ") if each.job.kind.user else ""},
        )
        for each in read_job_trace(str(path), 8, None)[0]
    ]
    for number in range(count):
        cards, users = (4, 8)[number % 2], dice.randint(3, 5)
        rows = ["User|JobName|Submit|Start|End|AllocTRES|State"]
        for each in cut(entries, cards, users, 300 // users, dice):
            start, end = (_timestamp(at_s) for at_s in (each.at_s, each.at_s + max(1.0, each.run_s)))
            name = each.details["name"] or "job"
            rows.append(f"{each.user}|{name}|{start}|{start}|{end}|gres/gpu={each.gpus}|COMPLETED")
        (folder / f"{path.name.partition('.')[0]}-{number}-{cards}gpus.txt").write_text("\n".join(rows) + "\n")


def recorded_labs(path: Path, folder: Path, count: int, dice: random.Random) -> None:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        runs = [run for run in map(json.loads, lines) if (run["gpus"] or 1) == 1 and run["run_s"] <= DAY_S / 2]
    entries = [Entry(run["user"], run["started_at"], run["run_s"], 1, run) for run in runs]
    for number in range(count):
        cards = (1, 2, 2, 4)[number % 4]
        with gzip.open(folder / f"lab-{number}-{cards}gpus.jsonl.gz", "wt", encoding="utf-8") as lab:
            for each in cut(entries, cards, cards + 2, 60, dice):
                print(json.dumps(each.details | {"at_s": each.at_s}), file=lab)


def _timestamp(at_s: float) -> str:
    return (EPOCH + datetime.timedelta(seconds=at_s)).isoformat(timespec="seconds")


def main(folder: Path, count: int, seed: int, paths: Sequence[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        (recorded_labs if ".jsonl" in path.suffixes else trace_labs)(path, folder, count, random.Random(seed))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), [Path(each) for each in sys.argv[4:]])
