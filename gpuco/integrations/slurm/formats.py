"""Reads values in Slurm's formats. A wrong one raises ValueError, with the right form."""

from __future__ import annotations

import datetime
import math
import re
import signal
from collections.abc import Mapping

from gpuco.common.host_lists import entries as entries
from gpuco.common.host_lists import host_names as host_names

TIMES_OF_DAY = {"midnight": "00:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
SIGNAL_BEFORE_LIMIT_S = 60
MAX_AHEAD = datetime.timedelta(days=36_500)


def count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", text):
        raise ValueError("Give a whole number above 0")
    return int(text)


def least_nodes(text: str) -> int:
    return count(re.split("[-,]", text)[0])


def time_limit_s(text: str) -> int | None:
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if not (found := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,7}(?::\d{1,7}){0,2})", text)):
        raise ValueError("Give minutes, minutes:seconds, hours:minutes:seconds or days-hours[:minutes[:seconds]]")
    numbers = list(map(int, found[2].split(":")))
    units_s = (3600, 60, 1) if found[1] or len(numbers) == 3 else (60, 1)
    return 86_400 * int(found[1] or 0) + sum(n * unit_s for n, unit_s in zip(numbers, units_s, strict=False)) or None


def memory_mib(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?)(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise ValueError("Give a size such as 16G or 4000M")
    return math.ceil(float(found[1]) * 1024.0 ** ("KMGT".index(found[2] or "M") - 1))


def gpus(text: str) -> list[tuple[str, int]]:
    """Return the type and count of each entry in a list such as `2` or `a100:2,v100:1`."""
    entries = [re.fullmatch(r"(?:([^:]+):)?(\d{1,4})|([^:\d$<{][^:]*|\d+[a-zA-Z][^:]*)", e) for e in text.split(",")]
    if not all(entries):
        raise ValueError("Give a number of GPUs, such as 2 or a100:2")
    return [(each[1] or each[3] or "", int(each[2] or 1)) for each in entries if each]


def generic_resources(text: str) -> tuple[list[tuple[str, int]], list[str]]:
    """Return the GPUs in a list such as `gpu:a100:2,nvme:100`, and its other entries."""
    found, others = [], []
    for entry in text.split(","):
        name, _, rest = entry.removeprefix("gres/").removeprefix("gres:").replace("=", ":").partition(":")
        if name.lower() == "gpu":
            found += gpus(rest or "1")
        elif not re.fullmatch(r"[A-Za-z][\w/-]*", name) or name.lower() == "gpus":
            raise ValueError("Write it as gpu:2 or gpu:a100:2")
        else:
            others.append(entry)
    return found, others


def niceness(text: str) -> int:
    if not re.fullmatch(r"([-+]?\d{1,10})?", text):
        raise ValueError("Give a whole number")
    return int(text or 100)


def begin_at(text: str, now: datetime.datetime) -> datetime.datetime:
    """Like `time_at`, but never in the past. A time of day that has passed is tomorrow's."""
    at, has_day = _moment(text, now)
    return at + datetime.timedelta(days=1) if at < now and not has_day else min(max(at, now), now + MAX_AHEAD)


def time_at(text: str, now: datetime.datetime) -> datetime.datetime:
    return min(max(_moment(text, now)[0], datetime.datetime.fromtimestamp(0)), now + MAX_AHEAD)


def _moment(text: str, now: datetime.datetime) -> tuple[datetime.datetime, bool]:
    """Return the time, and whether the text says on which day."""
    words = text.lower().replace(" ", "")
    if near := re.fullmatch(r"now(?:([-+]\d{1,8})(?:(second|minute|hour|day|week)s?)?)?", words):
        seconds = int(near[1] or 0) * UNITS_S[near[2] or "second"]
        return now + datetime.timedelta(seconds=max(-1e10, min(seconds, 1e10))), True
    words = re.sub("|".join(TIMES_OF_DAY), lambda name: TIMES_OF_DAY[name[0]], words)
    date = r"today|tomorrow|\d{4}-\d\d-\d\d|\d\d/\d\d(?:/\d\d)?|\d{6}|\d{4}"
    found = re.fullmatch(rf"({date})?[t-]?(?:(\d\d?)(?::(\d\d)(?::(\d\d))?|(?=[ap]m))([ap]m)?)?", words)
    try:
        if not (found and (found[1] or found[2])):
            raise ValueError
        hour = int(found[2] or 0) % 12 + 12 * (found[5] == "pm") if found[5] else int(found[2] or 0)
        clock = datetime.time(hour, int(found[3] or 0), int(found[4] or 0))
        at = datetime.datetime.combine(_day(found[1] or "today", now.date()), clock)
    except ValueError:
        raise ValueError("Give a time such as 16:00, now+1hour or 2031-01-20T12:34") from None
    return at, bool(found[1])


def _day(text: str, today: datetime.date) -> datetime.date:
    if text in ("today", "tomorrow"):
        return today + datetime.timedelta(days=1 if text == "tomorrow" else 0)
    text = text.replace("/", "")
    text += f"{today:%y}" if len(text) == 4 else ""
    return datetime.datetime.strptime(text, "%Y-%m-%d" if "-" in text else "%m%d%y").date()


def warning_signal(text: str) -> dict[str, object]:
    """Read `--signal` into the fields of a SlurmSignal."""
    found = re.fullmatch(r"(?:([RB]{1,2}):)?(?:SIG)?([A-Z][A-Z0-9]+|\d\d?)(?:@(\d{1,5}))?", text.upper())
    name = found[2] if found else ""
    number = int(name) if name.isdigit() else int(getattr(signal.Signals, f"SIG{name}", 0))
    if not (found and 0 < number < signal.NSIG):
        raise ValueError("Write it as USR1@90 or B:TERM@300")
    before_limit_s = int(found[3] or SIGNAL_BEFORE_LIMIT_S)
    return {"number": number, "before_limit_s": before_limit_s, "to_batch_shell": "B" in (found[1] or "")}


def exports(text: str) -> tuple[bool, dict[str, str | None]]:
    """Return whether `--export` passes on every variable, and those that it names, with any values."""
    entries = [entry.partition("=") for entry in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)]
    keywords = {name.upper() for name, equals, _ in entries if not equals} & {"ALL", "NONE", "NIL"}
    if not entries or not all(name for name, _, _ in entries):
        raise ValueError("Give ALL, NONE, or a list such as ALL,SEED=1")
    named = (entry for entry in entries if entry[1] or entry[0].upper() not in keywords)
    return "ALL" in keywords, {name: value.strip("\"'") if equals else None for name, equals, value in named}


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    """Fill in a filename pattern from a job's or a task's variables."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job_id, step_id = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    task_id = variables.get("SLURM_ARRAY_TASK_ID", "4294967294")  # Slurm's "no value"
    symbols = {
        "%": "%",
        "A": variables.get("SLURM_ARRAY_JOB_ID", job_id),
        "a": task_id,
        "b": task_id[-1],
        "J": f"{job_id}.{step_id}" if step_id else job_id,
        "j": job_id,
        "N": variables["SLURMD_NODENAME"],
        "n": variables.get("SLURM_NODEID", "0") if step_id else "0",
        "s": step_id or "batch",
        "t": variables["SLURM_PROCID"],
        "u": variables["SLURM_JOB_USER"],
        "x": variables["SLURM_JOB_NAME"],
    }

    def filled(found: re.Match[str]) -> str:
        value = symbols.get(found[2], found[0])
        return value.zfill(min(int(found[1] or 0), 10)) if value.isdigit() else value

    return re.sub(r"%(\d{0,3})(.)", filled, pattern)
