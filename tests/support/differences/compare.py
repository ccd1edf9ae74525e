"""Runs a command both ways, each in a folder of its own, and says how the results differ."""

import contextlib
import json
import os
import re
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.support.differences import table
from tests.support.live import TIMEOUT_S, until

OF_EVERY_JOB = "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER GPUCO_GPU_UUIDS GPUCO_JOB_ID GPUCO_ATTEMPT GPUCO_PORT"
OF_EVERY_JOB += " PYTHONUNBUFFERED"
OF_KEPT_CODE = {"PYTHONPATH", "GPUCO_CODE_RUN", "GPUCO_SNAPSHOT"}  # a job that has any code gets these too
REFUSED = "refused"


@dataclass
class Case:
    """A command. What it writes to a file *.env, in the form of `env -0`, is compared as an environment."""

    command: str | list[str]  # text is a line of shell
    status: int = 0  # by hand
    files: dict[str, str] = field(default_factory=dict)
    options: tuple = ()  # of `submit`
    environment: dict[str, str] = field(default_factory=dict)
    stdin: str = ""  # a line of shell that redirects or pipes into "$@"
    edits: dict[str, str] = field(default_factory=dict)  # to its files, made just after the command is typed
    variables: str = ""  # the table's entries for those that differ, beside those of every job
    same: str = ""  # a variable of every other job that it does not get
    row: str = ""  # of the table, which explains `differences`
    differences: dict[str, tuple] = field(default_factory=dict)  # "status", "output" or a file: by hand, as a job
    kept_output: str = r"(?s).+"  # a pattern, for a program that also prints times and pids
    is_unordered: bool = False  # the matches of that pattern

    @property
    def entries(self):
        return {*OF_EVERY_JOB.split(), *OF_KEPT_CODE, *self.variables.split(), *filter(None, [self.row])}


def problems(live, cases, at_once):
    """Return, by the name of each case, what differs otherwise than the case and the table say."""
    with ThreadPoolExecutor(at_once) as pool:
        found = pool.map(lambda name: list(_compare(live, name, cases[name])), cases)
        return {name: listed for name, listed in zip(cases, found, strict=True) if listed}


def _compare(live, name, case):
    folder = live.work / re.sub(r"\W", "-", name)
    as_job, job_environments = _results(case, *_as_a_job(live, case, _filled(folder / "job", case.files)))
    (folder / "job-has-ended").touch()
    by_hand, environments = _results(case, *_by_hand(live, case, _filled(folder / "hand", case.files)))
    if by_hand["status"] != case.status:
        yield f"by hand it exits with {by_hand['status']}: {by_hand}"
    keys = [key for key in by_hand | as_job if not key.startswith("mode of ") or key in by_hand.keys() & as_job]
    pairs = {key: (by_hand.get(key), as_job.get(key)) for key in keys}
    if (differences := {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}) != case.differences:
        yield f"by hand and as a job: {differences}, in place of {case.differences}"
    if case.differences and case.row not in table.entries():
        yield f"the table has no row {case.row!r}"
    if as_job["status"] == REFUSED:
        return
    if not environments or environments.keys() != job_environments.keys():
        yield f"it wrote the environments {sorted(environments)} by hand, and {sorted(job_environments)} as a job"
        return
    changed = {pair[0] for path, own in environments.items() for pair in own ^ job_environments[path]}
    expected = {*OF_EVERY_JOB.split(), *case.variables.split(), *(OF_KEPT_CODE if OF_KEPT_CODE & changed else ())}
    if odd := set(map(table.entry_for, changed)) ^ (expected - {case.same}):
        yield f"these variables differ and should not, or the reverse: {sorted(odd)}"


def _filled(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def _typed(case, argv):
    return ["bash", "-c", case.stdin, "bash", "env", "-u", "_", *argv] if case.stdin else argv


def _as_a_job(live, case, folder):
    command = ["--shell", "--", case.command] if isinstance(case.command, str) else ["--", *case.command]
    argv = [*live.program, "submit", *map(str, case.options), *["--hold"] * bool(case.edits), *command]
    how = {"env": live.env | case.environment, "cwd": folder, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT_S}
    submitted = subprocess.run(_typed(case, argv), capture_output=True, text=True, **how)
    if submitted.returncode == 2:
        return folder, REFUSED, b""
    assert submitted.returncode == 0, submitted.stderr
    if case.edits:
        _filled(folder, case.edits)
        live.run("release", submitted.stdout.strip())
    (job,) = _ended(live, job_id := submitted.stdout.strip())
    assert (job["state"] == "done") == (job["exit_code"] == 0), job
    return folder, job["exit_code"], live.run("logs", job_id, text=False).stdout


def _ended(live, job_id):
    argv = [*live.program, "wait", "--json", job_id]
    return json.loads(subprocess.run(argv, env=live.env, capture_output=True, timeout=2 * TIMEOUT_S).stdout)


def _by_hand(live, case, folder):
    argv = [live.env["SHELL"], "-c", case.command] if isinstance(case.command, str) else case.command
    screen, terminal = os.openpty()
    settings = termios.tcgetattr(terminal)
    settings[1] &= ~termios.OPOST  # which would add a carriage return to each line
    termios.tcsetattr(terminal, termios.TCSANOW, settings)
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    child = subprocess.Popen(
        _typed(case, argv), env=live.env | case.environment, cwd=folder, start_new_session=True, **streams
    )
    os.close(terminal)
    output = b""
    with contextlib.suppress(OSError):  # once nothing has the terminal open
        while piece := os.read(screen, 1 << 16):
            output += piece
    os.close(screen)
    status = child.wait()
    until(lambda: not _is_in_use(folder))
    return _filled(folder, case.edits), 128 - status if status < 0 else status, output


def _is_in_use(folder):
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == str(folder):
                return True
    return False


def _results(case, folder, status, output):
    """Return what the command left, and its environments as sets of pairs. The folder's path is replaced by HERE."""

    def text(data):
        return data.replace(bytes(folder), b"HERE").decode(errors="surrogateescape")

    kept = re.findall(case.kept_output, text(output))
    results, environments = {"status": status, "output": "".join(sorted(kept) if case.is_unordered else kept)}, {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if name.endswith(".env"):
            environments[name] = {entry.partition("=")[::2] for entry in text(path.read_bytes()).split("\0") if entry}
        elif path.is_symlink():
            results[name] = f"-> {os.readlink(path)}"
        elif "__pycache__" not in name:
            results[name] = text(path.read_bytes()) if path.is_file() else "a folder"
            results[f"mode of {name}"] = path.stat().st_mode
    return results, environments
