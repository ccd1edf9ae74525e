"""Starts gpuco and the queues that it is compared with, each with a given number of cards or slots."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import GPUCO, mock_agent, run
from gpuco import Client


@dataclass(frozen=True)
class Queue:
    submit_argv: list[str]  # submits one job; its command is appended
    add: Callable[[list[str]], object]  # submits one job in the fastest way


@contextlib.contextmanager
def gpuco(slots: int) -> Iterator[Queue]:
    with mock_agent(slots):
        yield Queue([GPUCO, "submit", "--"], Client().submit)


@contextlib.contextmanager
def gq_local(slots: int) -> Iterator[Queue]:
    from gq.cli import main

    def add(argv: list[str]) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            main(["run", "--env-all", "-g", "1", "--", *argv])

    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GQ_DATA_DIR": folder, "GQ_RUNTIME_DIR": folder, "GQ_ALLOW_ROOT": "1"}
        with _daemon(
            [sys.executable, str(Path(__file__).with_name("gq_daemon.py")), folder, str(slots)], f"{folder}/gq.sock"
        ):
            yield Queue([GPUCO.removesuffix("puco") + "q", "run", "--env-all", "-g", "1", "--"], add)


@contextlib.contextmanager
def task_spooler(slots: int) -> Iterator[Queue]:
    with tempfile.TemporaryDirectory() as folder:
        argv = ["env", f"TS_SOCKET={folder}/socket", f"TMPDIR={folder}", "tsp"]
        run([*argv, "-S", str(slots)])
        try:
            yield Queue(argv, lambda command: run([*argv, *command]))
        finally:
            run([*argv, "-K"])


@contextlib.contextmanager
def pueue(slots: int) -> Iterator[Queue]:
    with tempfile.TemporaryDirectory() as folder:
        config = f"{folder}/pueue.yml"
        with open(config, "w") as file:
            file.write(f"shared:\n  pueue_directory: {folder}\n  unix_socket_path: {folder}/socket\n")
            file.write(f"  runtime_directory: {folder}\n")
        with _daemon(["pueued", "--config", config], f"{folder}/socket"):
            argv = ["pueue", "--config", config, "add", "--escape", "--"]
            run([*argv[:3], "parallel", str(slots)])
            yield Queue(argv, lambda command: run([*argv, *command]))


def installed() -> dict[str, Callable[[int], contextlib.AbstractContextManager[Queue]]]:
    present = {
        "gpuco": gpuco,
        "gq-local": importlib.util.find_spec("gq") and gq_local,
        "task-spooler": shutil.which("tsp") and task_spooler,
        "pueue": shutil.which("pueued") and pueue,
    }
    for name in (name for name, opener in present.items() if not opener):
        print(f"skipped {name}: it is not installed")
    return {name: opener for name, opener in present.items() if callable(opener)}


@contextlib.contextmanager
def _daemon(argv: list[str], socket_path: str) -> Iterator[None]:
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as daemon:
        try:
            while not os.path.exists(socket_path) and daemon.poll() is None:
                time.sleep(0.05)
            yield
        finally:
            daemon.terminate()
