"""Picks the command and loads that one alone, so that `submit` pays for nothing else."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from types import ModuleType

import gpuco
from gpuco.cli.parser import HELP_ALL, HELP_FLAGS, Parser
from gpuco.client import installation
from gpuco.client.command import HOST_CALL
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import print_notice

SECTIONS = {
    "running jobs": {
        "submit": "queue a command, or a sweep",
        "run": "wait for a card, then run a command in this terminal",
        "pipeline": "run, check or draw a graph of steps",
        "snakemake": "print the folder of the Snakemake profile",
        "slurm": "print the folder of sbatch, squeue and Slurm's other commands",
        "wait": "wait until jobs have ended",
        "cancel": "cancel jobs",
        "hold": "keep queued jobs from starting",
        "release": "let held jobs start",
        "retry": "queue failed jobs again",
        "edit": "change what jobs ask for",
        "clean": "remove ended jobs and their logs",
        "mcp": "serve a coding agent over MCP",
        "skill": "print a page that teaches a coding agent to use gpuco",
    },
    "inspecting": {
        "status": "tell what has happened since you last looked, and what needs you",
        "top": "watch the cards and the queue, live",
        "web": "serve a live, read-only page for a browser",
        "queue": "list the jobs that run and wait",
        "show": "show all about one job",
        "logs": "print a job's output",
        "why": "explain why a job waits, or why it ran where and when it did",
        "plan": "show the expected timeline",
        "gpus": "list the cards and what they are doing",
        "results": "compare a sweep's metrics",
        "history": "list the jobs that have ended",
        "stats": "sum up GPU hours, energy, waiting and throttling",
    },
    "measuring": {
        "profiles": "list, export, import or forget what gpuco knows of jobs and cards",
        "profile": "run a command briefly to classify it, or measure how two slow each other",
        "report": "analyse the agent's own telemetry, for a job or a period",
        "record": "write the cards' readings as nvidia-smi CSV",
        "analyze": "find out from nvidia-smi logs whether heat slows a job, and what to do",
        "replay": "list when a policy would have cooled a logged card",
        "calibrate": "fit a thermal model to each card in a log",
        "classify": "classify jobs from Nsight Compute or nvprof exports",
        "simulate": "compare policies on a workload, a trace or this node's history",
    },
    "the node": {
        "drain": "start no new job on some cards, or on any",
        "resume": "end a drain",
        "reserve": "reserve cards for a user, a group or maintenance",
        "policy": "show or switch the policy",
        "config": "check the config, and print the settings in force",
        "doctor": "check the cards and their sensors; --test runs real jobs",
        "agent": "run the agent, or start or stop one in the background",
        "cluster": "join machines into one queue",
        "service": "install, remove or check the systemd service",
        "metrics": "print the node's state for Prometheus",
        "ping": "check that an agent answers",
        "completion": "print the completion script for bash, zsh or fish",
        "demo": "watch gpuco work on simulated cards",
        "mock-job": "stand in for a CUDA program on the mock's cards",
    },
}
PACKAGES = {"running jobs": "jobs", "inspecting": "inspect", "measuring": "analysis", "the node": "admin"}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
TAKE_CODE = ("submit", "run", "pipeline", "retry", "edit")  # as it is now
SERVE_SSH = "--serve-ssh"  # what `--host` starts at the other end


def main(words: list[str] | None = None) -> int:
    _fill_closed_streams()
    try:
        status = _dispatch(sys.argv[1:] if words is None else words)
        sys.stdout.flush()
        return status
    except GpucoError as error:
        print_notice(str(error))
        return error.exit_status
    except ModuleNotFoundError as error:
        if not installation.is_client_only():
            raise
        _pass_on(sys.argv[1:])
        print_notice(f"this needs {error.name}. {installation.NO_FULL_INSTALLATION}")
        return 1
    except MemoryError:
        print_notice("there is not enough memory. Raise the limit that `ulimit -v` shows, if there is one.")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `gpuco queue | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _fill_closed_streams() -> None:
    """Put the null device in the place of a closed stream, as after `>&-`. Or a socket would get its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


def _dispatch(words: list[str]) -> int:
    if sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    if "_ARGCOMPLETE" in os.environ:
        from gpuco.cli.completer import complete

        complete(COMMANDS, _load)
    if words[:1] == [SERVE_SSH]:
        from gpuco.cli.remote.box import serve

        return serve(words[1:])
    if words and (os.environ.get("GPUCO_HOST") or words[0].partition("=")[0] in ("--host", "--folder")):
        from gpuco.cli.remote.target import split_target

        target, words = split_target(words)
        if target and words and words[0] in COMMANDS and words[0] != "completion":
            from gpuco.cli.remote.laptop import run_on

            return run_on(target, words)
        os.environ.pop("GPUCO_HOST", None)  # a gpuco that this one starts stays on this machine too
    if words[:1] == ["help"] and len(words) > 1:
        words = [words[1], "--help"]
    if not words and _has_an_agent():
        words = ["status"]
    if not words or words[0] in (*HELP_FLAGS, "help"):
        from gpuco.cli.overview import overview

        print(overview(SECTIONS, is_whole=words[:1] == [HELP_ALL]))
        return 0 if words else InputError.exit_status
    if words[0] == "--version":
        print(f"gpuco {gpuco.__version__}", *[installation.CLIENT_ONLY] if installation.is_client_only() else [])
        return 0
    name = words[0]
    if name not in COMMANDS:
        from gpuco.cli.mistakes import unknown_command

        raise InputError(unknown_command(name, words[1:], COMMANDS))
    return _run(name, words)


def _run(name: str, words: list[str]) -> int:
    if name != "submit" and installation.is_client_only():  # its `gpuco` hides the full one, in an active environment
        _pass_on(words)
    module, parser = _load(name)
    if HOST_CALL in os.environ and name in TAKE_CODE:
        from gpuco.client.snapshot.sent import serve_to_this_process

        serve_to_this_process()
    gc.freeze()  # what is loaded stays to the end, and searching it for cycles at exit is 8% of a `submit`
    try:
        return int(module.run(parser.parse(words[1:])) or 0)
    except InputError as error:
        from gpuco.cli.mistakes import other_command, other_option

        hint = other_option(name, str(error)) or other_command(name, words[1:])
        raise (InputError(f"{error} {hint}") if hint else error) from None


def _has_an_agent() -> bool:
    from gpuco.client.connection import answers
    from gpuco.common.paths import Home

    return answers(Home())


def _pass_on(words: list[str]) -> None:
    """Become the full installation's command, if there is one. Many commands work without."""
    with contextlib.suppress(GpucoError):
        os.execv((full := installation.full_gpuco())[0], [*full, *words])


def _load(name: str) -> tuple[ModuleType, Parser]:
    """Import a command, which is a module with a docstring, EXAMPLES, `configure` and `run`."""
    package = next(PACKAGES[title] for title, section in SECTIONS.items() if name in section)
    module = __import__(f"gpuco.cli.{package}.{name.replace('-', '_')}", fromlist=["run"])
    parser = Parser(f"gpuco {name}", module.__doc__, module.EXAMPLES)
    module.configure(parser)
    return module, parser
