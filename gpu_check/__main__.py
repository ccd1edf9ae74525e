"""Run gpuco's real agent with real CUDA work on one idle card, and write a report. No setting of the card changes."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from gpu_check.bench import GPUCO, Bench, CheckError, require
from gpu_check.checks import CHECKS
from gpu_check.report import Result, report_text
from gpuco.common.paths import Home
from gpuco.devices.backends import open_reader
from gpuco.devices.environment import visible_cards
from gpuco.recordings.writer import HEADER
from gpuco.settings.catalog import Catalog

BUDGET_S = 400.0  # for all checks; with the set-up, that stays under eight minutes
SAMPLES_TIMED = 20
FIELDS = ",".join(field.partition(" [")[0] for field in HEADER.split(", ") if field != "uuid")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the folder for the report and the log")
    parser.add_argument("--mock", action="store_true", help="run the same checks on simulated cards")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        bench = Bench(Path(scratch), options.mock, time.monotonic() + BUDGET_S)
        try:
            return _check_and_report(bench, options.out)
        except (CheckError, OSError) as error:
            print(f"FAILED: nothing could be checked. {error}", file=sys.stderr)
            return 1
        finally:
            bench.gpuco("cancel", "--all", "--grace", 0, may_fail=True)
            bench.gpuco("agent", "--stop", may_fail=True)


def _check_and_report(bench: Bench, out: Path) -> int:
    doctor = bench.json("doctor")
    require(not doctor["problems"], " ".join(doctor["problems"]))
    bench.gpuco("agent", "--detach")
    sample_ms = _choose_card(bench)
    out.mkdir(parents=True, exist_ok=True)
    with _logging(bench, log := out / "nvidia-smi.csv"):
        results = [_run(name, check, bench) for name, check in CHECKS.items()]
    results.append(_run("`replay` takes the log", lambda _: _replay(bench, log), bench))
    agent = psutil.Process(bench.json("ping")["pid"])
    costs = {
        "The agent with its launcher": f"{sum(p.memory_info().rss for p in (agent, *agent.children())) >> 20} MiB",
        "One sample of the idle card, median": f"{sample_ms:.2f} ms",
    }
    (out / "report.md").write_text(report_text(doctor, bench.card["uuid"], results, costs, bench.folder), "utf-8")
    passed = sum(result.has_passed for result in results)
    print(f"{passed} of {len(results)} checks passed. See {out}/report.md and {log}.")
    print("All of it was simulated." if bench.is_mock else "Please send us both, whatever they say.")
    return 0 if passed == len(results) else 1


def _choose_card(bench: Bench) -> float:
    """Give the bench the first idle card that is visible. Return the milliseconds that a sample of it takes."""
    catalog = Catalog(Home(bench.environment["GPUCO_HOME"]))
    reader = open_reader(catalog.config(), catalog, time.monotonic)
    adapter, infos = reader.adapter, reader.gpus
    allowed = {info.uuid: info for info in visible_cards(os.environ, infos) or infos}

    def first_idle() -> Any:
        return next((card for card in bench.json("gpus") if card["state"] == "idle" and card["uuid"] in allowed), None)

    bench.card = bench.until("a card is idle; see `gpuco gpus`", first_idle)
    info = allowed[bench.card["uuid"]]
    bench.card |= {
        "can_suspend": info.can_suspend and not info.unified_memory,
        "has_unified_memory": info.unified_memory,
    }
    times_ms = []
    for _ in range(SAMPLES_TIMED):
        began_at = time.perf_counter()
        adapter.read(info.uuid, 0.0)
        times_ms.append(1000 * (time.perf_counter() - began_at))
    adapter.close()
    return statistics.median(times_ms)


@contextlib.contextmanager
def _logging(bench: Bench, path: Path) -> Iterator[None]:
    """Have nvidia-smi log the card meanwhile. On the mock, gpuco writes the same format."""
    if bench.is_mock:
        argv = [*GPUCO, "record"]
    else:
        require(shutil.which("nvidia-smi"), "nvidia-smi is not on the PATH.")
        fields = FIELDS.replace("clocks_event_reasons", "clocks_throttle_reasons")  # every driver knows the old name
        argv = ["nvidia-smi", f"--id={bench.card['index']}", f"--query-gpu={fields}", "--format=csv", "--loop=1"]
    with (
        path.open("w") as file,
        subprocess.Popen(argv, env=bench.environment, stdout=file, stderr=subprocess.DEVNULL) as logger,
    ):
        try:
            yield
        finally:
            logger.terminate()


def _replay(bench: Bench, log: Path) -> str:
    bench.gpuco("replay", log.absolute())
    return f"{len(log.read_text().splitlines()) - 1} rows"


def _run(name: str, check: Callable[[Bench], str], bench: Bench) -> Result:
    began_at = time.monotonic()
    try:
        has_passed, detail = True, check(bench)
    except CheckError as error:
        has_passed, detail = False, str(error)
        bench.clear()
    print(f"{'ok' if has_passed else 'FAILED':<7}{name}: {detail}", flush=True)
    return Result(name, has_passed, detail, time.monotonic() - began_at)


if __name__ == "__main__":
    sys.exit(main())
