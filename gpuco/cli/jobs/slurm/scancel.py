"""Cancel jobs, by their ids or by what they have in common."""

from __future__ import annotations

from gpuco.cli.jobs.slurm import queues, states
from gpuco.cli.jobs.slurm.arguments import Arguments, option_table
from gpuco.cli.jobs.slurm.main import print_error
from gpuco.protocol import requests

OPTIONS = option_table(
    "scancel",
    "A:account= b:batch ctld f:full n:name= jobname= me w:nodelist= p:partition= Q:quiet s:signal= t:state= u:user=",
)
FILTERS = ("account", "name", "jobname", "nodelist", "partition", "state", "user")
VARIABLES = {option: f"SCANCEL_{option.upper()}" for option in ("account", "name", "partition", "state", "user")}


def run(words: list[str]) -> int:
    """Cancel the jobs.

    Without ids or `-u` it takes only your own jobs, even if you are an administrator. The only `--signal` is `KILL`.
    """
    arguments = Arguments(OPTIONS, words, VARIABLES)
    arguments.refuse_empty(*FILTERS)
    signal = arguments.value("signal")
    if signal is not None and signal.upper().removeprefix("SIG") not in ("KILL", "9"):
        kill = f"kill -{signal[:100].upper().removeprefix('SIG')}"
        raise ValueError(
            f"gpuco's scancel can only end a job, so it has no --signal={signal[:100]}. In the script, start the step "
            f"with `srun ... &` and use `{kill} $!`, which reaches its tasks. From outside, find the program with `ps` "
            f"on the job's node, and use `{kill} PID`. Without --signal, scancel sends SIGTERM and cancels the job"
        )
    wanted = states.parse(arguments.items("state")) or states.OPEN
    if arguments.words:
        rows, unknown = queues.named(arguments.words)
    elif any(option in arguments for option in (*FILTERS, "me")):
        rows, unknown = queues.listed(), []
    else:
        raise ValueError("No job identification provided. Give ids, --me or --name")
    for word in unknown if "quiet" not in arguments else ():
        print_error("scancel", f"Kill job error on job id {word}: Invalid job id specified")
    users = arguments.users("user")
    if rows and ("me" in arguments or not (users or arguments.words)):  # even an administrator must name others
        users = [queues.own_user()]
    names = [name for name in map(arguments.value, ("name", "jobname")) if name]  # no list: a name may have commas
    filters = [names, *map(arguments.items, ("account", "partition", "nodelist"))]
    rows = [row for row in rows if row.state in wanted & states.OPEN and row.matches(users, *filters)]
    queues.change(requests.CANCEL, rows, grace_s=None if signal is None else 0)
    return 0
