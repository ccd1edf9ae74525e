"""Compare the jobs of a sweep: the parameters that differ, the state, and the last value of each metric.

Metrics come from what the jobs print, such as `val_acc=0.91`, or from `gpuco.report(val_acc=0.91)`. It also works
while the sweep runs. If the jobs ran different code, a column says which ran what.
"""

from __future__ import annotations

import argparse
import math

from gpuco.cli import output
from gpuco.cli.jobs.changes import ask_each
from gpuco.cli.parser import Parser, chosen_jobs
from gpuco.cli.table import print_table
from gpuco.common.errors import InputError
from gpuco.display import figures
from gpuco.model.plain import suggest
from gpuco.protocol import requests
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.rows import differing_parameters

EXAMPLES = """
gpuco results g3
gpuco results sizes --sort val_loss
gpuco results @ --sort val_acc --reverse --csv > results.csv
"""
CHANGED_FILES = "changed_files"


def configure(parser: Parser) -> None:
    parser.add_jobs()
    parser.add_argument("--sort", metavar="NAME", help="by this metric or parameter, lowest first")
    parser.add_argument("-r", "--reverse", action="store_true", help="highest first")
    parser.add_csv_or_json()


def run(options: argparse.Namespace) -> None:
    jobs = ask_each(requests.QUEUE, chosen_jobs(options), options, ended_too=True)
    parameters = differing_parameters(jobs) if jobs[1:] else list(jobs[0]["parameters"]) if jobs else []
    metrics = list(dict.fromkeys(name for job in jobs for name in job["metrics"]))
    if options.sort:
        jobs = _sorted(jobs, options.sort, options.reverse, metrics)
    if options.json:
        output.print_json([_result(job) for job in jobs])
        return
    # A job that prints its own parameters would otherwise show them twice.
    metrics = [name for name in metrics if not all(_repeats_parameter(job, name) for job in jobs)]
    has_names = len({job["name"] for job in jobs}) > 1 and not parameters
    about_code = _code_columns(jobs, taken=[*parameters, *metrics])
    headers = ["id", *(["name"] if has_names else parameters), "state", *metrics, *about_code]
    rows = [
        [
            job["id"],
            *([job["name"]] if has_names else map(job["parameters"].get, parameters)),
            job["state"],
            *_cells(job, metrics, exact=options.csv),
            *(column[at] for column in about_code.values()),
        ]
        for at, job in enumerate(jobs)
    ]
    if options.csv:
        output.print_csv(headers, rows)
        return
    print_table(headers, rows, wrapping=[CHANGED_FILES], keep_case=True)
    if any(job["changed_files"] for job in jobs):
        output.say(f"{CHANGED_FILES} are those of which a job read a later version than was submitted.")
    if not metrics:
        output.say("No job has printed a metric yet. Print lines such as val_acc=0.91, or call gpuco.report.")


def _result(job: JobView) -> dict[str, object]:
    result = {"id": job["id"], "state": job["state"], "parameters": job["parameters"], "metrics": job["metrics"]}
    return result | {"code": _code_of(job), CHANGED_FILES: job["changed_files"]}


def _code_columns(jobs: list[JobView], taken: list[str]) -> dict[str, list[str | None]]:
    """Return the columns that tell the jobs' code apart, if anything does."""
    columns, versions = {}, list(map(_code_of, jobs))
    if len(set(versions) - {None}) > 1:
        columns["code_version" if "code" in taken else "code"] = versions
    if any(job["changed_files"] for job in jobs):
        columns[CHANGED_FILES] = [", ".join(job["changed_files"]) or None for job in jobs]
    return columns


def _code_of(job: JobView) -> str | None:
    """Return the version of a job's code, or the commit that it ran live on."""
    if job["snapshot"] or job["removed"] or not job["command"]:
        return job["snapshot"]
    commit = job["git_commit"] or job["submitted_commit"]
    return f"live {commit[:8]}" if commit else "live"


def _cells(job: JobView, metrics: list[str], exact: bool = False) -> list[str | None]:
    values = job["metrics"]
    return [
        None
        if name not in values
        else repr(values[name])
        if exact and values[name] is not None
        else figures.metric(values[name])
        for name in metrics
    ]


def _repeats_parameter(job: JobView, name: str) -> bool:
    return name in job["parameters"] and job["metrics"].get(name) in (None, _number(job["parameters"][name]))


def _sorted(jobs: list[JobView], name: str, reverse: bool, metrics: list[str]) -> list[JobView]:
    """Sort by a metric or a parameter. Jobs without a value come last either way."""
    known = [*metrics, *dict.fromkeys(each for job in jobs for each in job["parameters"])]
    if name not in known and metrics:
        raise InputError(f"No job has a metric or a parameter {name!r}. {suggest(name, known)}")

    def key(job: JobView) -> tuple[float, str] | None:
        if (text := job["parameters"].get(name)) is not None:
            return (math.inf, text) if (number := _number(text)) is None else (number, "")
        return None if (value := job["metrics"].get(name)) is None else (value, "")

    valued = sorted((job for job in jobs if key(job)), key=lambda job: key(job) or (0.0, ""), reverse=reverse)
    return valued + [job for job in jobs if not key(job)]


def _number(text: str) -> float | None:
    try:
        return None if math.isnan(number := float(text)) else number
    except ValueError:
        return None
