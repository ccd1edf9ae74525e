"""What the hook that serves the submitted code costs a job's Python."""

from __future__ import annotations

import json
import marshal
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import PYTHON_PASS, KnownMiss, Result, compare
from gpuco.client.snapshot import hook_files, store
from gpuco.client.snapshot.hook import view

DATA_FILES, DATA_BYTES = 100_000, 4096
PYTHON_WITH_TORCH = Path(__file__).parents[1] / ".venv-frameworks/bin/python"
ONE_CALL = KnownMiss("the hook adds one call of a Python function, and that alone is 3% of a cached read.", 1.05)
EACH_LOOK = KnownMiss("torch makes some 14,000 calls of `stat` as it loads, and each goes through the hook.", 1.06)
EACH_NAME = KnownMiss(
    "reading a kept file's name takes about 1 µs, which is more start-ups on a machine that starts Python fast.", 6.5
)
# One process reads each hundred files with the hook's `open` and with the real one, so that the same noise hits both.
READ_ALL = """
import gc, json, os, sys, time
built_in = [item for item in gc.get_objects() if type(item) is type(len) and item.__name__ == "open"]
(real_open,) = (function for function in built_in if function.__module__ != "posix")
paths = [entry.path for folder in os.scandir(sys.argv[1]) for entry in os.scandir(folder)]
mode = sys.argv[2]
def read(batch, open):
    began = time.process_time()
    for path in batch:
        with open(path, mode) as file:
            file.read()
    return time.process_time() - began
pairs = []
for number, start in enumerate(range(0, len(paths), 100)):
    batch, order = paths[start : start + 100], 1 if number % 2 else -1
    read(batch, real_open)
    pairs.append([read(batch, function) for function in (open, real_open)[::order]][::order])
print(json.dumps(pairs))
"""


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        hooked = _submit(folder / "small", 2000)
        if PYTHON_WITH_TORCH.exists():
            command = [str(PYTHON_WITH_TORCH), "-c", "import torch"]
            result = compare("`import torch` with the hook", [*hooked, *command], ["env", *command], 1.03, 30)
            yield replace(result, known_miss=EACH_LOOK)
        else:
            print("`import torch` is left out: `make test-frameworks` installs it.")
        inside, outside = folder / "small/project/data", folder / "data"
        for number in range(DATA_FILES):
            (inside / str(number // 1000)).mkdir(parents=True, exist_ok=True)
            (inside / f"{number // 1000}/{number}.jpg").write_bytes(bytes(DATA_BYTES))
        yield _reading("images in the repository", hooked, inside, "rb")
        yield _reading("images outside it", hooked, inside.rename(outside), "rb")
        for path in list(outside.glob("*/*")):
            path.rename(path.with_suffix(".txt"))
        yield _reading("texts whose ending a kept file has too", hooked, outside, "r")
        for count, command_start, target in ((2000, hooked, 2), (40_000, _submit(folder / "large", 40_000), 5)):
            name = f"Python's start with the hook, with {count:,} files kept"
            result = compare(name, [*command_start, *PYTHON_PASS], ["env", *PYTHON_PASS], target, 40)
            yield replace(result, known_miss=EACH_NAME if count > 2000 else None)


def _reading(what: str, hooked: list[str], data: Path, mode: str) -> Result:
    pairs_s = json.loads(subprocess.check_output([*hooked, sys.executable, "-c", READ_ALL, data, mode]))
    ours_us, real_us = (statistics.median(times) * 1e4 for times in zip(*pairs_s, strict=True))
    ratio = statistics.median(ours_s / real_s for ours_s, real_s in pairs_s)
    detail = f"{ours_us:.2f} µs of CPU for each against {real_us:.2f} µs"
    return Result(f"Reading {DATA_FILES:,} {what}, with the hook", ratio, 1.03, detail, known_miss=ONE_CALL)


def _submit(folder: Path, count: int) -> list[str]:
    """Keep a project of so many files, and return the start of a command that runs with the hook."""
    root, kept, run = folder / "project", str(folder / "store"), folder / "store/runs/run"
    store.make_folders(kept)
    entries = {}
    with store.PackWriter(kept) as pack:
        for number in range(count):
            name = "__init__.py" if number % 20 == 0 else f"module_{number}.py"
            content = f"VALUE = {number}\n".encode()
            entries[f"src/package_{number // 20}/{name}"] = f"{store.digest_of(content)} 644 {pack.add(content)}"
        entries["requirements.txt"] = f"{store.digest_of(b'')} 644 {pack.add(b'')}"
        pack.finish(str(root), "", entries)
    settings = dict(view.usual_settings(kept, [pack.name], time.time()))
    os.makedirs(run)
    (run / view.SETTINGS_FILE).write_bytes(marshal.dumps(settings, view.MARSHAL_VERSION))
    return ["env", f"{view.RUN_VARIABLE}={run}", f"PYTHONPATH={hook_files.install(kept)}"]
