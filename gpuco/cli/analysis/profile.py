"""Queue a short run of a command, alone on a card, print the evidence for its class, and store the profile.

The run is stopped after --time, so it may leave partial output behind. gpuco does not learn run time or peak
memory from a stopped run. With --pair, two short commands are run to completion three times: each alone, both on
one card, and on two separate cards.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
from typing import Any

from gpuco.cli import output
from gpuco.cli.analysis import pair
from gpuco.cli.analysis.profile_json import PairTrial, Trial
from gpuco.cli.jobs.job_options import add_options
from gpuco.cli.parser import Parser, command_after_dashes
from gpuco.cli.table import print_facts
from gpuco.client import standard_input, submission
from gpuco.client.connection import call
from gpuco.client.reconnect import wait_for_jobs
from gpuco.client.sending import call_or_start
from gpuco.client.values import positive
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.text import print_notice
from gpuco.devices.environment import visible_cards
from gpuco.display import figures
from gpuco.display.job import efficiency_facts
from gpuco.learn.classify import by_counters
from gpuco.model.gpu import GpuInfo
from gpuco.model.plain import to_plain
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView

EXAMPLES = """
gpuco profile -- python train.py
gpuco profile --ncu --skip 2000 -- python train.py
gpuco profile --pair 'python bert.py --steps 200' 'python resnet.py --steps 500'
"""
TRIAL_S, NCU_S = 120.0, 900.0


def configure(parser: Parser) -> None:
    parser.usage = "gpuco profile [OPTIONS] -- COMMAND...\n       gpuco profile [OPTIONS] --pair A B"
    add = parser.add_argument
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--ncu", action="store_true", help="measure with Nsight Compute instead of NVML")
    how.add_argument(
        "--pair", nargs=2, metavar=("A", "B"), help="two shell command lines, to see how they slow each other"
    )
    add_options(
        parser, "profile", time="stop it after this long (default: 2m, with --ncu 15m)", on="choose among these cards"
    )
    add("--skip", type=positive(int, 1e9), default=0, metavar="N", help="--ncu: kernel launches to skip as warm-up")
    add(
        "--launches",
        type=positive(int, 1e9),
        default=1000,
        metavar="N",
        help="--ncu: launches to measure (default: 1000)",
    )
    parser.add_json()
    parser.add_command()


def run(options: argparse.Namespace) -> None:
    if options.pair and options.command:
        raise InputError("--pair takes exactly two commands, each in quotes. See `gpuco profile --help`.")
    home = Home()
    with tempfile.TemporaryDirectory(prefix="gpuco-profile-") as folder:
        measure = _pair if options.pair else _with_ncu if options.ncu else _with_nvml
        measure(home, options, os.path.join(folder, "results"))


def _with_nvml(home: Home, options: argparse.Namespace, _: str) -> None:
    request = submission.capture(command_after_dashes(options.command, "profile"), submission.inherited_environment())
    job = _run_job(home, options, request, "trial", options.time or TRIAL_S)
    if job["state"] != "done":
        raise GpucoError(f"Job {job['id']} did not finish: {job['reason']}. See `gpuco logs {job['id']}`.")
    if job["class_source"] not in ("nvml", "counters"):
        was_stopped = job["attempts"][-1]["cause"] != "exited"
        remedy = f"{'Try a longer --time' if was_stopped else 'Give it more work'}, or see `gpuco doctor`."
        why = job["class_evidence"] if job["class"] == "unknown" else "it used its card too little"
        raise GpucoError(f"Job {job['id']} could not be classified: {why}. {remedy}")
    completed = job["attempts"][-1]["cause"] == "exited"
    result: Trial = {
        "id": job["id"],
        "class": job["class"],
        "class_confidence": job["class_confidence"],
        "class_source": job["class_source"],
        "class_evidence": job["class_evidence"],
        "power_w": job["power_w"],
        "utilization_pct": job["utilization_pct"],
        "cpus_used": job["cpus_used"],
        "peak_ram_mib": job["peak_ram_mib"],
        "card_use": job["card_use"],
        "peak_memory_mib": job["peak_memory_mib"] if completed else None,
        "run_s": job["run_s"] if completed else None,
    }
    _report(options, result)


def _with_ncu(home: Home, options: argparse.Namespace, results_path: str) -> None:
    """Keep only the class of this run: ncu runs kernels one at a time, so its times and its power say nothing."""
    from gpuco.recordings.profilers import ncu, read_profile

    request = submission.capture(command_after_dashes(options.command, "profile"), submission.inherited_environment())
    program = shutil.which("ncu") or shutil.which("ncu", path="/usr/local/cuda/bin")
    if not program:
        raise InputError("There is no `ncu` on your PATH. Install Nsight Compute, or leave out --ncu to use NVML.")
    window = ["--launch-skip", str(options.skip), "--launch-count", str(options.launches), "--kill", "yes"]
    wrapper = [program, *ncu.OPTIONS, "--target-processes", "all", *window, "--log-file", results_path]
    request["jobs"][0]["argv"][:0] = map(submission.to_wire, wrapper)
    job = _run_job(home, options, request, "experiment", options.time or NCU_S)
    see_log = f"See `gpuco logs {job['id']}`."
    if not os.path.exists(results_path) or not os.path.getsize(results_path):
        raise GpucoError(f"ncu wrote no results, and job {job['id']} {_outcome_text(job)}. {see_log}")
    try:
        counters = read_profile(results_path).counters
    except InputError as error:
        raise GpucoError(f"{str(error).replace(results_path, 'The output of ncu')} {see_log}") from None
    call(home, requests.REMEMBER_COUNTERS, job=str(job["id"]), counters=to_plain(counters))
    verdict = by_counters(counters)
    result: Trial = {
        "id": job["id"],
        "class": verdict.job_class,
        "class_confidence": verdict.confidence,
        "class_source": verdict.source,
        "class_evidence": verdict.evidence,
        "power_w": None,
        "utilization_pct": None,
        "cpus_used": None,
        "peak_ram_mib": None,
        "card_use": None,
        "peak_memory_mib": None,
        "run_s": None,
        "compute_pct": counters.compute_pct,
        "memory_pct": counters.memory_pct,
    }
    _report(options, result)


def _pair(home: Home, options: argparse.Namespace, results_path: str) -> None:
    environment = submission.inherited_environment()
    commands = [submission.shell_command(line, environment) for line in options.pair]
    cards = [card for card in call_or_start(home, requests.GPUS, {}) if card["state"] not in ("lost", "drained")]
    visible = visible_cards(os.environ, [GpuInfo(card["uuid"], int(card["index"]), card["name"]) for card in cards])
    chosen = options.on or [info.index for info in visible or ()]
    usable = [card for card in cards if card["index"] in chosen or not chosen]
    argv = [sys.executable, "-m", pair.__name__, results_path, json.dumps(commands)]
    request = submission.capture(argv, environment, "profile --pair") | {"gpus": 2 if len(usable) > 1 else 1}
    job = _run_job(home, options, request, "experiment", options.time)
    if job["state"] != "done":
        raise GpucoError(f"Job {job['id']} {_outcome_text(job)}. See `gpuco logs {job['id']}`.")
    with open(results_path) as file:
        times = pair.summarise(json.load(file), call(home, requests.PING)["speed"])
    started_at, ended_at = job["started_at"] or 0.0, job["ended_at"] or 0.0
    others = [
        other["id"]
        for other in call(home, requests.QUEUE, ended_too=True)
        if other["id"] != job["id"] and other["started_at"] and other["started_at"] < ended_at
        if (other["ended_at"] or ended_at) > started_at
    ]
    warning = (
        f"Other jobs ran on the node at the same time, and may have slowed the commands: {figures.listed(others)}."
    )
    result: PairTrial = {**times, "id": job["id"], "gpus": job["gpus"], "warnings": [warning] if others else []}
    output.print_json(result) if options.json else pair.print_summary(result)


def _run_job(
    home: Home, options: argparse.Namespace, request: dict[str, Any], purpose: str, limit_s: float | None
) -> JobView:
    request["context"]["stdin"] = standard_input.capture(1)
    request_options = {"exclusive": True, "purpose": purpose, "time_limit_s": limit_s, "project": options.project}
    (job_id,) = call_or_start(
        home, requests.SUBMIT, {"gpus": 1, "on": options.on or [], "resources": request_options} | request
    )["ids"]
    try:
        state = call(home, requests.SHOW, job=str(job_id))["reason"]
        print_notice(f"job {job_id}: {state}. Ctrl-C cancels it.")
        (job,) = wait_for_jobs(home, jobs=[str(job_id)])
    except KeyboardInterrupt:
        call(home, requests.CANCEL, jobs=[str(job_id)])
        raise
    return job


def _outcome_text(job: JobView) -> str:
    return "finished" if job["state"] == "done" else f"did not finish: {job['reason']}"


def _report(options: argparse.Namespace, result: Trial) -> None:
    if options.json:
        output.print_json(result)
        return
    not_learned = "not learned: this needs a complete, normal run"
    print_facts(
        f"Job {result['id']} is {result['class']}, confidence {result['class_confidence']:.2f}. Its profile is stored.",
        [
            ("evidence", result["class_evidence"]),
            ("power", figures.quantity(result["power_w"], " W")),
            ("peak memory", figures.memory(result["peak_memory_mib"]) or not_learned),
            *efficiency_facts(result),
            ("run time", figures.duration(result["run_s"]) or not_learned),
        ],
    )
