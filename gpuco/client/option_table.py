"""The options of `submit`, one to a row. After a change here, run `make generate`."""

from __future__ import annotations

from gpuco.client.option import (
    CONDITIONS,
    CPU_COUNT,
    DURATION,
    FLAG,
    GPU_COUNT,
    GPU_INDICES,
    HOURS,
    JOBS,
    MEMORY,
    METRIC_GOAL,
    NODE_NAMES,
    NOTIFICATION,
    NUMBER,
    PATH,
    POSITIVE_DURATION,
    PROGRESS_PATTERN,
    SIGNAL,
    TEXT,
    TEXTS,
    TIME_AHEAD,
    TIMEOUT,
    VARIABLES,
    Option,
    choice,
    whole_number,
)
from gpuco.common.limits import MAX_PARTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.client.option import Place

SUBMIT: tuple[Place, ...] = ("submit", "script")
PYTHON: tuple[Place, ...] = ("client", "executor", "hydra")
BATCH: tuple[Place, ...] = (*SUBMIT, *PYTHON, "step")  # wherever a job is queued to run unattended
EDITABLE: tuple[Place, ...] = (*BATCH, "edit")
EVERYWHERE: tuple[Place, ...] = (*EDITABLE, "run")
NOT_FOR_WORKERS: tuple[Place, ...] = (*SUBMIT, "client", "hydra", "step")  # an executor's workers come and go
CLUSTER: tuple[Place, ...] = (*SUBMIT, "client", "step")

# fmt: off
SECTIONS = {
    "resources": (
        Option("--gpus", GPU_COUNT, "0 for a CPU job, 0.25 for a part, or all", None, EVERYWHERE,
               short_flag="-g", default_text="1",
               details="See [Sharing](../concepts/sharing.md). `all` is every card that is usable at that moment."),
        Option("--on", GPU_INDICES, "use these cards; with --gpus, any N of them", None, (*EVERYWHERE, "profile")),
        Option("--vram", MEMORY, "its peak on each card, such as 4G; lets it share", "Request.vram_mib", EVERYWHERE,
               details="It starts only where that is free. `M`, `G` and `T` are powers of 1024."),
        Option("--cpus", CPU_COUNT, "CPUs that it keeps busy", "Request.cpus", EVERYWHERE, default_text="as learned",
               details="It starts only when other jobs leave that many. "
                       "[Enforced](../how-to/rules.md) only if the config says so."),
        Option("--mem", MEMORY, "RAM that it needs", "Request.ram_mib", EVERYWHERE, default_text="as learned",
               details="Waited for and enforced like `--cpus`."),
        Option("--class", choice("compute", "memory", "light"), "its class, if you know it", "Request.declared_class",
               EVERYWHERE, name="job_class", json_key="class", details="Your word outranks what gpuco measures."),
        Option("--exclusive", FLAG, "never share its cards with another job", "Request.exclusive", EVERYWHERE),
        Option("--name", TEXT, "a name for lists", None, (*SUBMIT, *PYTHON, "run", "edit"),
               default_text="its script's", editable_while_running=True),
        Option("--project", TEXT, "charge it to this project of the config", "Request.project",
               (*EVERYWHERE, "profile"), details="See [Accounts](../how-to/rules.md#see-who-used-what)."),
        Option("--priority", whole_number(-1_000_000, 1_000_000), "higher goes first", "Request.priority", EVERYWHERE,
               default=0, editable_while_running=True,
               details="Under a system agent, only administrators go above 0."),
        Option("--time", POSITIVE_DURATION, "end it after this long, such as 90m or 2d", "Request.time_limit_s",
               (*EVERYWHERE, "profile"), editable_while_running=True,
               details="It is ended as by `cancel`, and is then `failed`. "
                       "The config may set [a default and a maximum](../how-to/rules.md)."),
        Option("--estimate", POSITIVE_DURATION, "how long you expect; it is not ended", "Request.estimate_s",
               EVERYWHERE, editable_while_running=True),
    ),
    "when it runs": (
        Option("--after", JOBS, "once this job or group has succeeded", "Batch.after", (*SUBMIT, *PYTHON, "run"),
               details="See [Dependencies](../how-to/chains.md)."),
        Option("--after-any", JOBS, "once it has ended, however", "Batch.after_any", (*SUBMIT, *PYTHON, "run")),
        Option("--after-failure", JOBS, "only if it fails or is cancelled", "Batch.after_failure", (*SUBMIT, "client")),
        Option("--after-start", JOBS, "once it has started", "Batch.after_start", (*SUBMIT, "client")),
        Option("--after-each", JOBS, "each job once its counterpart in that sweep has succeeded", "Batch.after_each",
               (*SUBMIT, "client"), details="See [Dependencies](../how-to/chains.md)."),
        Option("--after-ready", JOBS, "once this --service is ready; see $GPUCO_SERVICE_PORT", "Batch.after_ready",
               (*SUBMIT, *PYTHON, "run"), details="See [Services](../how-to/notebooks.md#wait-until-it-is-ready)."),
        Option("--at", TIME_AHEAD, "not before 22:30, 'tomorrow 9:00' or +2h", "Batch.delay_s", EDITABLE,
               details="Also `'fri 18:00'` or `2031-03-01T14:00`."),
        Option("--retries", whole_number(0, 1000), "run it again up to N times if it fails", "Request.retries",
               EDITABLE, default=0, details="An executor runs a call again, if its worker dies."),
        Option("--max-running", whole_number(1, 1_000_000), "at most N of its group at a time", "Request.max_running",
               EDITABLE, stays_on_head=True, details="See [Groups](../how-to/sweeps.md)."),
        Option("--hold", FLAG, "not before `gpuco release`", "Batch.hold", BATCH),
    ),
    "sweeps": (
        Option("--param", TEXTS, "a job for each value in {NAME}; 1..10 is a range", None, SUBMIT, metavar="NAME=A,B",
               details="See [Sweeps](../how-to/sweeps.md)."),
        Option("--array", TEXT, "a job for each number in {i}", None, SUBMIT, metavar="1-100"),
        Option("--csv", PATH, "a job for each row; the first row has the names", None, SUBMIT),
        Option("--commands", PATH, "a job for each line of shell; - is standard input", None, ("submit",)),
        Option("--group", TEXT, "add the jobs to your group of this name", "Batch.group", (*SUBMIT, *PYTHON)),
        Option("--max-gpu-hours", HOURS, "start no more of its group once that has used N", "Batch.max_gpu_hours",
               (*SUBMIT, "client", "edit"), details="See [A group's budget](automation.md#a-groups-budget)."),
        Option("--skip-done", FLAG, "leave out what is done, running or waiting", "Batch.skip_done",
               (*SUBMIT, "client")),
        Option("--keep-going", FLAG, "do not hold the rest if the first few fail at once", "Batch.keep_going",
               NOT_FOR_WORKERS),
        Option("--stop-early", METRIC_GOAL, "stop the runs that are hopeless by this metric; or METRIC:max",
               "Request.stop_early", (*SUBMIT, "client", "step", "edit"), editable_while_running=True,
               details="See [Stopping early](../how-to/sweeps.md#stop-hopeless-runs)."),
        Option("--dry-run", FLAG, "print the commands, and submit nothing", None, ("submit",)),
    ),
    "for programs": (
        Option("--wait", FLAG, "wait until it has ended, print a brief verdict, and exit 0 if it is done", None,
               ("submit",), details="See [Programs and agents](../how-to/agents.md)."),
        Option("--timeout", TIMEOUT, "with --wait: stop waiting after this long, and exit 124", None, ("submit",)),
        Option("--key", TEXT, "if it was submitted with this key before, make no second job", "Batch.key",
               ("submit", "client"), metavar="TEXT",
               details="See [Repeating a submission](automation.md#repeating-a-submission)."),
    ),
    "across nodes": (
        Option("--cluster", FLAG, "on whichever node of your cluster suits it best", None, (*SUBMIT, "client"),
               implies_cluster=True, details="See [Several machines](../concepts/clusters.md)."),
        Option("--node", TEXT, "on this node of your lab or cluster", "Request.node", (*CLUSTER, "run"),
               stays_on_head=True, implies_cluster=True),
        Option("--nodes", whole_number(1, MAX_PARTS), "run it on N nodes at once, with --gpus on each", "Request.nodes",
               CLUSTER, default=1, stays_on_head=True, implies_cluster=True,
               details="See [Jobs across nodes](../concepts/clusters.md#jobs-across-nodes)."),
        Option("--nodelist", NODE_NAMES, "on all of these nodes; with --nodes, on any N of them", "Request.nodelist",
               CLUSTER, stays_on_head=True, implies_cluster=True,
               details="If `--nodes` is more, it gets these and others."),
        Option("--exclude", NODE_NAMES, "on none of these nodes", "Request.exclude", CLUSTER, stays_on_head=True,
               implies_cluster=True),
        Option("--servers", whole_number(0, MAX_PARTS), "also run it N times as a parameter server", "Request.servers",
               CLUSTER, default=0, stays_on_head=True, implies_cluster=True),
        Option("--traffic", MEMORY, "what each node sends for a second of work", "Request.traffic_mib_s", CLUSTER,
               stays_on_head=True, details="See [The network](../concepts/clusters.md#jobs-across-nodes)."),
        Option("--move-after", DURATION, "run it again elsewhere if its node is lost this long", "Request.move_after_s",
               CLUSTER, stays_on_head=True,
               details="See [When a machine is lost](../concepts/clusters.md#when-a-machine-is-lost)."),
    ),
    "how it runs": (
        Option("--like", TEXT, "that job again, with these options, and with any arguments after --", None, ("submit",),
               metavar="ID", details="See [A job again, changed](../how-to/jobs.md#run-it-again)."),
        Option("--unset", TEXTS, "with --like: without this option of that job, such as time", None, ("submit",),
               metavar="OPTION"),
        Option("--shell", FLAG, "run the command as a line of your shell", None, ("submit", "run"),
               details="That is `$SHELL`, or else `/bin/sh`."),
        Option("--live-code", FLAG, "run your files as they are at its start, and not as they are now", None,
               (*BATCH, "run"), details="See [The code that runs](../concepts/code.md)."),
        Option("--snapshot", FLAG, "run them as they are now, even if the config says otherwise", "Batch.snapshot",
               (*BATCH, "run"), details="Also for a service or a notebook, which otherwise run live code."),
        Option("--output", PATH, "also write its output there; it can hold {id}, {name} and parameters",
               "Command.output", (*SUBMIT, *PYTHON), json_key=False, is_private=True,
               details="It is up to a second behind. Missing folders are made. "
                       "The first attempt empties the file, and later ones append."),
        Option("--env", VARIABLES, "set a variable for it", None, (*SUBMIT, *PYTHON, "run")),
        Option("--cwd", PATH, "run it there, and not in the current directory", None, ("submit", "client", "executor"),
               metavar="FOLDER"),
        Option("--service", FLAG, "it has no end, like a notebook or a server", "Request.is_service", NOT_FOR_WORKERS,
               json_key="service",
               details="It has no time left and teaches no run time, and no plan or reservation waits for it."),
        Option("--requeue-at-limit", FLAG, "at --time, queue it again to go on", "Request.requeue_at_limit",
               (*NOT_FOR_WORKERS, "edit"), details="It then [runs in slices](../how-to/long-jobs.md)."),
        Option("--notify", NOTIFICATION, "when it has ended, tell this URL or run this line of shell", "Command.notify",
               BATCH, json_key=False, is_private=True, stays_on_head=True,
               details="See [Notifications](../how-to/overnight.md#get-a-message)."),
        Option("--stop-if", CONDITIONS, "fail it if it stalls, or if its loss becomes NaN or infinite",
               "Request.stop_if", (*NOT_FOR_WORKERS, "edit"), editable_while_running=True,
               details="See [Watching jobs](../concepts/watching.md)."),
        Option("--progress", PROGRESS_PATTERN, "its groups find done and total, or a percentage",
               "Command.progress_pattern", BATCH, is_private=True,
               details="See [Time left](job-output.md)."),
        Option("--until-loss", NUMBER, "it stops at this loss, so predict its end from the loss", "Request.until_loss",
               EDITABLE),
        Option("--preemptible", FLAG, "it may be paused for a much shorter or more urgent job", "Request.preemptible",
               EDITABLE, details="See [Pre-emption](../how-to/long-jobs.md#let-short-jobs-go-first)."),
        Option("--suspendable", FLAG, "a much shorter or more urgent job may borrow its card", "Request.suspendable",
               EDITABLE, details="See [Suspension](../how-to/long-jobs.md#let-short-jobs-go-first)."),
        Option("--checkpoint", SIGNAL, "send it this, such as USR1, to save and exit: before --time, or to pre-empt it",
               "Request.checkpoint_signal", NOT_FOR_WORKERS, details="See [Saving](../how-to/long-jobs.md)."),
        Option("--no-requeue", FLAG, "do not run it again alone if sharing makes it run out of memory",
               "Request.may_requeue", EDITABLE, default=True, details="See [Sharing](../concepts/sharing.md)."),
        Option("--mps", FLAG, "have the MPS daemon hold it to its fraction and memory", "Request.mps", EDITABLE,
               details="Refused unless that daemon runs."),
        Option("--no-directives", FLAG, "ignore the script's #gpuco and #SBATCH lines", None, ("submit", "run")),
    ),
}
# fmt: on

OPTIONS = {option.name: option for options in SECTIONS.values() for option in options}


def taken_by(place: Place) -> dict[str, Option]:
    """Return the options that are allowed there, by name."""
    return {name: option for name, option in OPTIONS.items() if place in option.places}


def stored_in(record: str) -> list[Option]:
    """Return the options whose values go to fields of `Request`, `Command` or `Batch`."""
    return [option for option in OPTIONS.values() if option.record == record]
