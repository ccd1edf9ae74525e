"""argparse, with gpuco's errors, and the values that options take."""

from __future__ import annotations

import argparse
import re

from gpuco.client.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

HELP_WIDTH = 100
_NUMBER = r"(\d+\.?\d*|\.\d+)"


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, examples: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog="examples:\n" + "\n".join(f"  {line}" for line in examples.strip().splitlines()),
            # Given a width, argparse does not import shutil, which is slow.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=HELP_WIDTH),
            allow_abbrev=False,  # or a new option could break a script
        )

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON, and nothing else")

    def add_report_options(self) -> None:
        self.add_argument("--html", metavar="FILE", help="also write one page that works offline")
        self.add_argument("--png", metavar="FILE", help="also save the figure")
        self.add_argument("--no-plots", action="store_true", help="leave out the terminal's plots")
        self.add_json()

    def add_job(self) -> None:
        self.add_argument("job", metavar="ID", help="a job's id, or @ for your last job")

    def add_jobs(self, all_means: str) -> None:
        self.add_argument("jobs", metavar="ID", nargs="*", help="job ids, or @ for your last job")
        self.add_argument("--all", action="store_true", help=all_means)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def require_jobs_or_all(options: argparse.Namespace) -> None:
    if bool(options.jobs) == options.all:
        raise InputError("Give either job ids (@ is your last job) or --all.")


def memory_mib(text: str) -> int:
    match = re.fullmatch(_NUMBER + r" ?(?:([MGT])(?:I?B)?)?", text.strip().upper())
    if match and not match[2] and 1 <= float(match[1]) < 200:
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit: {match[1]}G or {match[1]}M")
    mib = float(match[1]) * {"M": 1, "G": 1 << 10, "T": 1 << 20}[match[2] or "M"] if match else 0
    if not 1 <= mib < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4G or 3500M")
    return round(mib)


def seconds(text: str) -> float:
    """90, 90s, 1h30m, 7d, or a clock's 1:30:00."""
    words = text.strip().lower().replace(" ", "")
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", words):
        words = "{}d{}h{}m{}s".format(*clock.groups("0"))
    if re.fullmatch(_NUMBER, words):
        words += "s"
    part = _NUMBER + "(ms|s|min|m|h|d|w)"
    if len(words) > 20 or not re.fullmatch(f"(?:{part})+", words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 45m, 1h30m, 7d or 1:30:00")
    units_s = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
    return sum(float(number) * units_s[unit] for number, unit in re.findall(part, words))


def positive_seconds(text: str) -> float:
    if value := seconds(text):
        return value
    raise argparse.ArgumentTypeError("must be longer than zero")


def indices(text: str) -> list[int]:
    if not re.fullmatch(r"\d{1,4}( *, *\d{1,4})*", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of GPU indices such as 1,3")
    return [int(word) for word in text.split(",")]


def positive(kind: type[int] | type[float], most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            if 0 < kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {'whole ' * (kind is int)}number above 0 and up to {most:.10g}"
        )

    return read
