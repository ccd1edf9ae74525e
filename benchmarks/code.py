"""What keeping the submitted code costs: the time of a submit, and the disk."""

from __future__ import annotations

import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import GPUCO, PYTHON_PASS, Result, compare, mock_agent, run

FILES_IN_A_FOLDER, LINES_IN_A_FILE = 20, 100
REPEATS, EDITS = 40, 1000


def measure() -> Iterator[Result]:
    with mock_agent(cards=1), tempfile.TemporaryDirectory() as scratch:
        for count, target in ((10, 4), (2000, 6), (40_000, 15)):
            paths = _make_project(folder := Path(scratch, str(count)), count, is_repository=count > 10)
            submit = (GPUCO, "submit", "--hold", "--cwd", str(folder), "--", "python", "train.py")
            where = f"in a repository of {count:,} files" if count > 10 else "outside a repository"
            first_s = run(submit)
            result = compare(f"submit {where} / python -c pass", submit, PYTHON_PASS, target, REPEATS)
            yield Result(result.name, result.value, target, f"{result.detail}; the first took {first_s:.2f} s")
            pairs = [(_edit(paths[number % count]) and run(submit), run(PYTHON_PASS)) for number in range(REPEATS)]
            yield Result.ratio(f"submit after an edit, {where} / python -c pass", pairs, target)
            if count == 2000:
                yield _growth(paths, submit)


def _growth(paths: list[Path], submit: tuple[str, ...]) -> Result:
    store, draw, sizes = Path(os.environ["GPUCO_HOME"], "code"), random.Random(0), []
    before = _bytes_in(store)
    for _ in range(EDITS):
        sizes.append(_edit(draw.choice(paths)))
        run(submit)
    grown = _bytes_in(store) - before
    detail = f"{grown / 2**20:.1f} MiB of disk blocks; the mean file has {statistics.mean(sizes):,.0f} bytes"
    return Result(f"store's growth in {EDITS:,} submits / the edited files", grown / sum(sizes), 2, detail)


def _make_project(folder: Path, count: int, is_repository: bool) -> list[Path]:
    draw, paths = random.Random(count), [folder / "train.py"]
    for number in range(1, count):
        package = number // FILES_IN_A_FOLDER
        paths.append(folder / f"src/part{package // FILES_IN_A_FOLDER}/package{package}/module{number}.py")
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (
            f"value_{draw.randrange(10**6)} = compute({draw.random():.6f}, scale=2)\n" for _ in range(LINES_IN_A_FILE)
        )
        path.write_text("".join(lines))
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]) if is_repository else ():
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "gc.auto=0"]
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)
    return paths


def _edit(path: Path) -> int:
    """Add a line, and save as editors do, under another name first. Return the new size."""
    draft = path.with_suffix(".tmp")
    size = draft.write_text(f"{path.read_text()}edited = {os.urandom(4).hex()!r}\n")
    draft.replace(path)
    return size


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
