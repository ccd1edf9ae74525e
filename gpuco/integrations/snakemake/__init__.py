"""Submits and follows Snakemake's jobs, for the profile in this folder."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from gpuco.client.api_options import new_submission, parse, send
from gpuco.client.reconnect import wait_for_jobs
from gpuco.client.sending import call_or_start
from gpuco.common.errors import InputError, NoSuchJobError
from gpuco.common.limits import NAME_LENGTH
from gpuco.common.paths import Home
from gpuco.protocol import requests

PROFILE = os.path.dirname(os.path.abspath(__file__))
GPU_RESOURCES = ("gpu", "gpus", "nvidia_gpu")
MIB_PER_MB = 1e6 / 2**20
STATUSES = {"done": "success", "failed": "failed", "cancelled": "failed"}


def submit(jobscript: str, snakemake_pid: int | None = None) -> int:
    """Queue a jobscript with what its rule asks for, and return the job's id. It is cancelled if that process ends.

    Each rule is a kind that gpuco learns, and its wildcards are the job's parameters. The jobs are cancelled when
    Snakemake ends, however it ends, unless it has `--immediate-submit`.
    """
    ends_with = _program(snakemake_pid) if snakemake_pid else None
    try:
        with open(jobscript, errors="surrogateescape") as file:
            before, properties, after = re.split(r"(?m)^# properties = (.*)\n", file.read(), maxsplit=1)
        job = json.loads(properties)
        rule, wildcards = job.get("rule") or job["groupid"], job.get("wildcards") or {}
        options = _options(job["resources"], job["threads"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{jobscript} is not a jobscript with `# properties =`. Use Snakemake's own.") from None
    submission = new_submission(options, "client", script=str(rule))
    name = " ".join(map(str, (rule, *wildcards.values())))[:NAME_LENGTH]
    submission.add(["/bin/sh", "-c", before + after], name, {key: str(value) for key, value in wildcards.items()})
    try:
        return int(send(Home(), submission, parse(options), ends_with=ends_with)[0])
    except InputError as error:
        raise InputError(f"rule {rule}: {error}") from None


def status(job_id: str) -> str:
    """Return `running`, `success` or `failed`. If the agent has gone, it is started again."""
    home = Home()
    try:
        return STATUSES.get(call_or_start(home, requests.SHOW, {"job": job_id})["state"], "running")
    except NoSuchJobError:
        pass
    try:
        return STATUSES[wait_for_jobs(home, jobs=[job_id])[0]["state"]]  # a removed job's outcome is kept
    except NoSuchJobError:
        return "failed"


def _program(pid: int) -> dict[str, Any] | None:
    """Describe Snakemake's process to the agent, unless it was told to leave its jobs behind."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat, open(f"/proc/{pid}/cmdline", "rb") as cmdline:
            fields, words = stat.read().rpartition(b")")[2].split(), cmdline.read().split(b"\0")
        session, started_ticks = int(fields[3]), int(fields[19])
        if session != os.getsid(0):  # it died before its shell had started, whose parent is then init
            raise ProcessLookupError
    except (FileNotFoundError, ProcessLookupError):
        raise InputError(f"Snakemake (pid {pid}) has ended, so its job is not queued.") from None
    if any(word == b"--is" or (word.startswith(b"--imm") and b"--immediate-submit".startswith(word)) for word in words):
        return None
    namespace = os.readlink("/proc/self/ns/pid")
    return {"name": "Snakemake", "pid": pid, "started_ticks": started_ticks, "pid_namespace": namespace}


def _options(resources: dict[str, Any], threads: int) -> dict[str, Any]:
    """Return the options for what a rule asks for.

    | In a rule | Becomes |
    |---|---|
    | A resource named GPU_RESOURCES | `--gpus`. A rule that names no GPU gets none. |
    | `gres="gpu:2"`, or the same in `slurm_extra` | `--gpus 2` |
    | `threads` | `--cpus`, up to the machine's |
    | `mem_mb` or `mem_mib`, `vram_mb`, `runtime` | `--mem`, `--vram`, `--time` |
    """

    def number(name: str) -> float | None:
        value = resources.get(name)
        return value if isinstance(value, (int, float)) and value > 0 else None  # it may be "<TBD>"

    for_slurm = f"{resources.get('gres', '')} {resources.get('slurm_extra', '')}"
    gres = re.search(r"(?:\bgpu(?![\w-])|--gpus\b[\w-]*)(?:[:= ]\d*[a-zA-Z][\w.-]*)?(?:[:= ](\d+))?", for_slurm)
    gpus = next((resources[name] for name in GPU_RESOURCES if name in resources), gres and (gres[1] or 1))
    ram_mib = number("mem_mib") or (number("mem_mb") or 0) * MIB_PER_MB
    vram_mib, minutes = (number("vram_mb") or 0) * MIB_PER_MB, number("runtime")
    return {
        "gpus": gpus or 0,
        "cpus": min(max(1, threads), len(os.sched_getaffinity(0))),
        "mem": f"{max(1, ram_mib):.0f}M" if ram_mib else None,
        "vram": f"{max(1, vram_mib):.0f}M" if vram_mib and gpus else None,
        "time": minutes and 60 * minutes,
    }
