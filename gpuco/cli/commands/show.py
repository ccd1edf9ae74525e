"""Show one job: its command, result, class, and what it used."""

from __future__ import annotations

import argparse
import shlex
from typing import Any

from gpuco.cli import output
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.paths import Home
from gpuco.model.units import counted

EXAMPLES = """
gpuco show 42
gpuco show @ --json | jq .exit_code
"""


def configure(parser: Parser) -> None:
    parser.add_job()
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    job = call(Home(), "show", job=options.job)
    if options.json:
        output.print_json(job)
        return
    confidence = f", confidence {job['class_confidence']:.2f}" if job["class"] != "unknown" else ""
    progress = job["progress"]
    changed = ", ".join(job["changed_files"])
    output.print_facts(
        f"Job {job['id']} ({job['name']})",
        [
            ("state", f"{job['state']}: {job['reason']}"),
            ("exit code", job["exit_code"]),
            ("command", shlex.join(job["command"])),
            ("directory", job["directory"]),
            ("git commit", job["git_commit"]),
            ("warning", f"{changed} changed between submission and start" if changed else None),
            ("asked for", _request(job)),
            ("GPUs", output.listed(job["gpus"])),
            ("submitted", f"{output.moment(job['submitted_at'])} by {job['user']} on {job['node']}"),
            ("started", output.moment(job["started_at"])),
            ("ended", output.moment(job["ended_at"])),
            ("run time", output.duration(job["run_s"])),
            (
                "progress",
                progress and f"{progress['done']:g} of {round(progress['total'] or 0) or 'an unknown number'}",
            ),
            ("work left", job["work_left"] and output.estimate(job["work_left"])),
            ("expected start", output.moment(job["expected_start_at"])),
            ("expected end", output.moment(job["expected_end_at"])),
            ("attempts", len(job["attempts"]) if len(job["attempts"]) > 1 else None),
            ("shared its card", output.duration(job["shared_s"])),
            ("lost to the ceiling", output.duration(job["lost_to_ceiling_s"])),
            ("class", f"{job['class']}{confidence}: {job['class_evidence']}"),
            ("peak memory", output.memory(job["peak_memory_mib"])),
            ("power", output.quantity(job["power_w"], " W at work, unthrottled")),
            ("energy", output.quantity(job["energy_wh"], " Wh", 1)),
            ("throttled", output.duration(job["throttled_s"])),
            ("log", job["log"]),
        ],
    )


def _request(job: dict[str, Any]) -> str:
    request = job["request"]
    parts = (
        (f"{request['fraction']:g} of a GPU" if request["fraction"] else counted(request["gpus"], "GPU"))
        + (f" of {output.listed(request['on'])}" if request["on"] else ""),
        request["vram_mib"] and output.memory(request["vram_mib"]),
        request["cpus"] and f"{request['cpus']:g} CPUs",
        request["ram_mib"] and f"{output.memory(request['ram_mib'])} of RAM",
        request["preemptible"] and "preemptible",
        request["exclusive"] and "exclusive",
        request["time_limit_s"] and f"at most {output.duration(request['time_limit_s'])}",
        job["priority"] and f"priority {job['priority']}",
    )
    return ", ".join(filter(None, parts))
