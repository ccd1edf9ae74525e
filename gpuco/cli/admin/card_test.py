"""The options and the output of `gpuco doctor --test`."""

from __future__ import annotations

import argparse
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.settings.catalog import Catalog

if TYPE_CHECKING:
    from gpuco.selftest.bench import Options
    from gpuco.selftest.doctor_json import Checkup
    from gpuco.selftest.results import Result

LABELS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}


def configure(parser: Parser) -> None:
    add = parser.add_argument_group("testing a card").add_argument
    add("--test", action="store_true", help="run real jobs on the first idle card in CUDA_VISIBLE_DEVICES")
    add("--out", type=Path, metavar="FOLDER", help="write a report and a log of the card there, to send to us")
    add("--only", nargs="+", default=(), metavar="CHECK", help="only checks whose names begin so, such as pytorch")
    add("--python", metavar="PROGRAM", help="the Python that has PyTorch (default: gpuco's, or else the PATH's)")
    add("--set-power-limit", action="store_true", help="as root: also lower the card's power limit, and restore it")


def options_from(words: argparse.Namespace) -> Options | None:
    """Return the test's options, or None if no test is wanted."""
    if not words.test:
        if words.out or words.only or words.python or words.set_power_limit:
            raise InputError("--out, --only, --python and --set-power-limit belong to the test. Add --test.")
        return None
    from gpuco.selftest.bench import Options
    from gpuco.selftest.run import validate

    options = Options(words.only, words.python, words.set_power_limit, words.out)
    validate(options)
    return options


def run(report: Checkup, config: Config, options: Options, is_quiet: bool) -> int:
    """Run the test, add it to `doctor`'s report, and return its exit status."""
    from gpuco.selftest.report import summary
    from gpuco.selftest.run import run_test

    def say(*lines: str) -> None:
        if not is_quiet:
            output.say(*lines)
            print(end="", flush=True)

    def say_result(result: Result) -> None:
        say(f"{LABELS[result.outcome]:<9}{result.title}: {result.detail}")

    report["test"] = None
    try:
        _require_config()
        if all(card["problem"] for card in report["gpus"]):
            raise GpucoError("It needs a card that answers.")
        say("", f"Testing {'the mock, whose cards are simulated' if config.backend == 'mock' else 'one idle card'}.")
        test = report["test"] = run_test(Home(), config, report, options, say_result)
    except GpucoError as error:
        report["problems"].append(f"The test failed. {error}")
        say(f"Problem: {report['problems'][-1]}")
        return 1
    say("", summary(test))
    if options.out:
        plea = "" if test["is_simulated"] else " Please send it to us, whatever it says."
        say(f"The report is in {options.out}.{plea}")
    if test["is_interrupted"]:
        return 128 + signal.SIGINT
    return 1 if any(check.outcome == "failed" for check in test["checks"]) else 0


def _require_config() -> None:
    """Refuse to go on with the defaults, as `doctor` does: they know neither `gpus.exclude` nor a power budget."""
    try:
        Catalog(Home()).check_all()
    except GpucoError:
        raise GpucoError("It needs a config without errors, to know which cards it may take.") from None
