"""Runs the test from beginning to end.

A check that the machine cannot offer is *skipped*, with the reason. If `cuda` fails, all others are skipped. The
command exits with 1 if a check fails, if no card is free, or if `doctor` finds a problem. After Ctrl-C, the report has
what was checked.

On the mock it checks the mock, with your config's cards and faults, and says that all was simulated.
"""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.protocol import requests
from gpuco.selftest import card_log, checks
from gpuco.selftest.agent import PrivateAgent
from gpuco.selftest.bench import Bench, Options
from gpuco.selftest.choice import cards_of_running_agent, choose_card
from gpuco.selftest.cleanup import end_jobs
from gpuco.selftest.doctor_json import CardTest, Checkup
from gpuco.selftest.private_home import private_home
from gpuco.selftest.report import report_text
from gpuco.selftest.results import CheckError, NotOfferedError, Outcome, Result, skip_unless

REPORT_NAME = "report.md"
REPLAY = checks.Check("replay", "`replay` takes the log", card_log.replay)


def validate(options: Options) -> None:
    """Refuse wrong options before anything runs."""
    checks.chosen(options.only)
    if options.python and not shutil.which(options.python):
        raise InputError(f"--python: {options.python} is not a program. Give the path of a Python that has PyTorch.")
    if options.out:
        try:
            options.out.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=options.out).close()
        except OSError as error:
            raise InputError(f"--out: cannot write in {options.out}: {error.strerror}. Give another folder.") from None


def run_test(
    own: Home, config: Config, doctor: Checkup, options: Options, on_result: Callable[[Result], None]
) -> CardTest:
    """Return the test's JSON, also after Ctrl-C during a check. `doctor` is that command's report.

    Raise GpucoError if nothing can be checked.
    """
    of_running_agent = cards_of_running_agent(own, config)
    try:
        with private_home(own, config) as home:
            agent = PrivateAgent(home, config)
            agent.start()
            card = choose_card(home, config, of_running_agent)
            bench = Bench(agent, card, options)
            results, is_interrupted = _run_all(bench, on_result)
            test: CardTest = {
                "gpu": card.info.index,
                "is_simulated": agent.is_mock,
                "is_interrupted": is_interrupted,
                "checks": results,
                "agent_mib": None if is_interrupted else _agent_mib(home),  # a hung agent may be why it was
                "sample_ms": card.sample_ms,
            }
            if options.out:
                _save(bench, options.out, report_text(doctor, card.info.uuid, test, Path(home.state_dir)))
            return test
    except CheckError as error:
        raise GpucoError(f"The test's agent did not start: {error}") from None
    except OSError as error:
        raise GpucoError(
            f"The test cannot write its files: {error}. TMPDIR and --out must be folders that you can write."
        ) from None


def _run_all(bench: Bench, on_result: Callable[[Result], None]) -> tuple[list[Result], bool]:
    """Return a result for each chosen check, and whether Ctrl-C cut them short."""
    chosen = [*checks.chosen(bench.options.only), *([] if bench.options.only else [REPLAY])]
    results: list[Result] = []
    try:
        with contextlib.ExitStack() as logging:
            logging.enter_context(card_log.logging_card(bench))
            for check in chosen:
                if check is REPLAY:
                    logging.close()
                results.append(_run(check, bench))
                on_result(results[-1])
    except KeyboardInterrupt:
        for position, check in enumerate(chosen[len(results) :]):
            detail = "the test was interrupted " + ("before it" if position else "here")
            results.append(Result(check.name, check.title, "skipped", detail, 0.0))
        return results, True
    return results, False


def _run(check: checks.Check, bench: Bench) -> Result:
    began_at = time.monotonic()
    outcome: Outcome
    try:
        skip_unless(check is checks.FIRST or bench.has_run_cuda, "no CUDA work ran")
        outcome, detail = "passed", check.run(bench)
    except NotOfferedError as reason:
        # A test in which no CUDA work ran must not pass.
        outcome, detail = "failed" if check is checks.FIRST else "skipped", str(reason)
    except (CheckError, GpucoError) as error:
        outcome, detail = "failed", str(error)
        with contextlib.suppress(CheckError):  # the next check then says so
            bench.agent.start()
    end_jobs(bench.home)
    return Result(check.name, check.title, outcome, detail, time.monotonic() - began_at)


def _agent_mib(home: Home) -> int | None:
    """Return the memory of the agent with its launcher."""
    try:
        agent = psutil.Process(call(home, requests.PING)["pid"])
        return sum(each.memory_info().rss for each in (agent, *agent.children())) >> 20
    except (GpucoError, psutil.Error):
        return None


def _save(bench: Bench, out: Path, report: str) -> None:
    for name in (REPORT_NAME, card_log.LOG_NAME):  # an earlier test's may be root's, or pass for this one's
        (out / name).unlink(missing_ok=True)
    (out / REPORT_NAME).write_text(report, "utf-8")
    if card_log.log_path(bench).exists():
        shutil.copyfile(card_log.log_path(bench), out / card_log.LOG_NAME)
