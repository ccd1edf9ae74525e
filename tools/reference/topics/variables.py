"""The page of the environment variables, from the docstrings of the code that sets or reads them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import gpuco
from gpuco.agent.ops.admin_notifier import FAULTS
from gpuco.agent.servers.keeper_process import PASSED_ON
from tools.reference.markdown import blocks, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import look_up, quoted, rules_at

TITLE, SUMMARY = "Variables", "The environment variables that gpuco reads, and those that it sets"
# The places whose docstrings list variables, in lines such as "- `NAME`, `OTHER`: Meaning."
READ = (
    *("common.paths:Home", "settings.speed:clock_speed", "cli.remote.target:split_target", "cli.remote.ssh:_start"),
    *("cli.output:is_rich", "cli.output:width", "cli.admin.cluster:_given_token"),
)
OF_A_JOB = (
    *("agent.execution.job_env:job_environment", "devices.environment:with_cards", "devices.environment:_limits"),
    *("model.job:Command.parameter_variables", "agent.execution.services:service_variables"),
    *("supervisor.code:Code._complete_command", "supervisor.serving.run:Run.variables"),
)
OF_LAUNCHERS = ("supervisor.launchers.ports:Launchers._for_torch",)
IN_A_CLUSTER = ("queue.handlers.handed_over:context_on_node",)
OF_A_PART = ("queue.part_variables:part_variables",)
OF_A_NOTICE = ("queue.notices", "queue.verdicts:_variables")
OF_A_FAULT = ("agent.ops.admin_notifier:AdminNotifier.tell",)
OF_A_SERVER = ("agent.servers.keeper_process:_login_of",)
PLACES = (*READ, *OF_A_JOB, *OF_LAUNCHERS, *IN_A_CLUSTER, *OF_A_PART, *OF_A_NOTICE, *OF_A_FAULT, *OF_A_SERVER)
# By these, gpuco's own processes tell each other things.
INTERNAL = (
    *("GPUCO_*_SEAL", "GPUCO_*_VARIABLES", "GPUCO_SLURM_*", "GPUCO_CHANNEL_SECRET", "GPUCO_CLUSTER_FOLDER"),
    *("GPUCO_CODE_RUN", "GPUCO_GPU_NUMBERS", "GPUCO_HOST_CALL", "GPUCO_HYDRA_RUNS", "GPUCO_LINE", "GPUCO_LOGIN"),
    *("GPUCO_NOTIFICATION", "GPUCO_PYTHON", "GPUCO_TERMINAL_ADDRESSES", "GPUCO_TYPED_ON"),
)


def page() -> str:
    _require_all_listed()
    return blocks(
        f"# {TITLE}",
        "Any `GPUCO_*` variable that is not on this page is internal, and may change.",
        "## What gpuco reads",
        _table(READ),
        "## What a job gets",
        "A job gets the environment of its `submit`, with these changes.",
        _table(OF_A_JOB),
        "## Launchers",
        "A launcher in a job's command or shell scripts gets a port, so that two jobs do not meet on port 29500. "
        "It gets none if you name a port, an endpoint or other nodes.",
        _table(OF_LAUNCHERS),
        rules_at("supervisor.launchers.deepspeed"),
        "## In a cluster",
        _table(IN_A_CLUSTER),
        "Each part of a job across nodes also gets these. torchrun and accelerate read those that begin with `PET_`.",
        _table(OF_A_PART),
        "## Notifications",
        rules_at("queue.notifier"),
        _table(OF_A_NOTICE),
        "[`notify.admin`](config.md#notify) runs as the agent's user, with these:",
        _table(OF_A_FAULT),
        f"The [codes](reasons.md) are {quoted(dict.fromkeys(FAULTS))}.",
        "## A server's commands",
        "[`free` and `restore`](config.md#serversname) run under `/bin/sh`, in their user's home directory.",
        rules_at("server.command_users"),
        f"The agent's own user gets all the agent's variables. Another user gets only {quoted(PASSED_ON)} and these:",
        _table(OF_A_SERVER),
    )


def used_in_source() -> set[str]:
    files = (path for path in Path(gpuco.__file__).parent.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {name for path in files for name in re.findall(r"\bGPUCO_[A-Z]\w*", path.read_text("latin-1"))}


def _table(places: Iterable[str]) -> str:
    return table(("Variable", "Meaning"), (row for place in places for row in _rows(place)))


def _rows(place: str) -> list[tuple[str, str]]:
    return re.findall(r"(?m)^- (`.*?`): (.*)", rules_at(place))


def _require_all_listed() -> None:
    """Refuse any of gpuco's own that has no meaning, and any of another program's that a listed place sets."""
    listed = [name for place in PLACES for names, _ in _rows(place) for name in re.findall("`(.*?)`", names)]
    set_there = (name for place in PLACES for name in re.findall(r'"([A-Z]+_[A-Z_]+)"', _source_of(place)))
    used = {*used_in_source(), *set_there} - {"PCI_BUS_ID"}  # which is a value
    if unknown := sorted(name for name in used if not any(fnmatchcase(name, each) for each in (*listed, *INTERNAL))):
        raise IncompleteError(
            f"{', '.join(unknown)} is not explained. List it in the docstring of one of PLACES, or add it to INTERNAL."
        )


def _source_of(place: str) -> str:
    found = look_up(place)
    return inspect.getsource(getattr(found, "fget", found))
