"""Parses the values of options: sizes, durations, GPU indices and so on."""

from __future__ import annotations

import argparse
import re

from gpuco.common.host_lists import host_names
from gpuco.common.limits import MAX_METRIC_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NUMBER = r"(\d+\.?\d*|\.\d+)"
MAX_NODES_NAMED = 1024
STOP_CONDITIONS = ("stalled", "not_finite")
CHECKPOINT_SIGNALS = ("SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP")


def memory_mib(text: str) -> int:
    match = re.fullmatch(_NUMBER + r" ?(?:([MGT])(?:I?B)?)?", text.strip().upper())
    if match and not match[2] and 1 <= float(match[1]) < 200:
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit: {match[1]}G or {match[1]}M")
    mib = float(match[1]) * {"M": 1, "G": 1 << 10, "T": 1 << 20}[match[2] or "M"] if match else 0
    if not 1 <= mib < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4G or 3500M")
    return round(mib)


def seconds(text: str) -> float:
    """Parse a duration where a bare number can only be seconds: 90, 90s, 1h30m, 7d or 1:30:00."""
    words = text.strip().lower().replace(" ", "")
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", words):
        words = "{}d{}h{}m{}s".format(*clock.groups("0"))
    if re.fullmatch(_NUMBER, words):
        words += "s"
    part = _NUMBER + "(ms|s|min|m|h|d|w)"
    if len(words) > 20 or not re.fullmatch(f"(?:{part})+", words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 45m, 1h30m, 7d or 1:30:00")
    units_s = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
    return sum(float(count) * units_s[unit] for count, unit in re.findall(part, words))


def positive_seconds(text: str) -> float:
    if value := seconds(text):
        return value
    raise argparse.ArgumentTypeError("must be longer than zero")


def is_bare_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text.strip()))


def duration_s(text: str) -> float:
    """Parse a duration that needs a unit, since other tools read a bare number there as minutes, hours or days."""
    if is_bare_number(text) and float(text):
        number = text.strip()
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit: {number}s, {number}m, {number}h or {number}d")
    return seconds(text)


def positive_duration_s(text: str) -> float:
    return duration_s(text) or positive_seconds(text)


def indices(text: str) -> list[int]:
    spans = [re.fullmatch(r" *(\d{1,4})(?:-(\d{1,4}))? *", word) for word in text.split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of GPU indices such as 1,3 or 0-3")
    return [index for span in spans if span for index in range(int(span[1]), int(span[2] or span[1]) + 1)]


def positive(kind: type[int] | type[float], maximum: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            if 0 < kind(text) <= maximum:
                return kind(text)
        except ValueError:
            pass
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"{text!r} is not a {noun} above 0 and up to {maximum:.10g}")

    return read


def between(lowest: int, highest: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        try:
            if lowest <= int(text) <= highest:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")

    return read


def number(text: str) -> float:
    try:
        if abs(float(text)) < 1e19:  # which NaN is not
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.25")


def assignment(text: str) -> str:
    if not text.partition("=")[0] or "=" not in text or "\0" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not an assignment, such as SEED=1")
    return text


def gpu_count(text: str) -> float | str:
    if text == "all":
        return text
    if re.fullmatch(r"\d{1,6}(\.0*)?", text):
        return int(float(text))
    if re.fullmatch(r"0?\.\d+", text) and float(text) >= 0.01:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of GPUs, a fraction of at least 0.01, or all")


def progress_pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a valid regular expression: {error}") from None
    if not groups:
        raise argparse.ArgumentTypeError(r"it needs groups, as in 'batch (\d+) of (\d+)', or one for a percentage")
    return text


def stop_conditions(text: str) -> tuple[str, ...]:
    conditions = {word.strip().lower().replace("-", "_") for word in text.split(",")}
    if not conditions <= set(STOP_CONDITIONS):
        raise argparse.ArgumentTypeError(f"{text!r} is not stalled, not_finite, or both with a comma between them")
    return tuple(each for each in STOP_CONDITIONS if each in conditions)


def metric_goal(text: str) -> str:
    name, _, direction = text.rpartition(":")
    if not name.strip() or len(name) > MAX_METRIC_NAME or direction.strip().lower() not in ("min", "max"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a metric and a direction, such as val_loss:min or acc:max")
    return f"{name.strip()}:{direction.strip().lower()}"


def notification(text: str) -> str:
    if "://" in text or text.startswith("@"):
        from gpuco.client.notify_targets import checked

        return checked(text)
    return text


def checkpoint_signal(text: str) -> str:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in CHECKPOINT_SIGNALS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of USR1, USR2, TERM, INT and HUP")
    return name


def node_names(text: str) -> list[str]:
    """Parse a list such as ws1,gpu[01-03]."""
    try:
        names = list(dict.fromkeys(host_names(text)))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not names or any("[" in name or "]" in name or "/" in name for name in names):
        raise argparse.ArgumentTypeError(f"{text[:100]!r} is not a list of nodes such as ws1,gpu[01-03]")
    if len(names) > MAX_NODES_NAMED:
        raise argparse.ArgumentTypeError(f"{text[:100]!r} has over {MAX_NODES_NAMED:,} nodes. Shorten it")
    return names
