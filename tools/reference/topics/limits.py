"""The page of the limits. Each value is the constant that the code applies."""

from __future__ import annotations

from collections.abc import Callable

from gpuco.common.units import DAY_S, HOUR_S, counted, memory_text
from gpuco.model.config import Config
from tools.reference.markdown import blocks, table
from tools.reference.stated_rules import look_up

TITLE, SUMMARY = "Limits", "The largest sizes and counts, and how long things are kept"


def _count(value: float) -> str:
    return f"{value:,}"


def _bytes(value: float) -> str:
    return memory_text(value / 2**20) if value >= 2**20 else f"{value / 1000:g} kB"


def _time(seconds: float) -> str:
    units = ((DAY_S, "day"), (HOUR_S, "hour"), (60, "minute"), (1, "second"))
    return next(counted(int(seconds // size), unit) for size, unit in units if seconds % size == 0)


# What is limited, how to print it, and its constant
SECTIONS: dict[str, tuple[tuple[str, Callable[[float], str], str], ...]] = {
    "Submitting": (
        ("Jobs in a sweep or a pipeline", _count, "common.limits:MAX_SWEEP_JOBS"),
        ("Steps in a pipeline", _count, "common.limits:MAX_PIPELINE_STEPS"),
        ("Jobs that one job comes after, by id. A group counts as one.", _count, "common.limits:MAX_DEPENDENCIES"),
        ("Services in `--after-ready`", _count, "queue.handlers.services:MAX_SERVICES"),
        ("`--nodes`, and `--servers`", _count, "common.limits:MAX_PARTS"),
        ("Characters in a name", _count, "common.limits:NAME_LENGTH"),
        ("Characters in a `--reason`", _count, "common.limits:LONGEST_NOTE"),
        ("An sbatch script", _bytes, "common.limits:MAX_BATCH_SCRIPT_BYTES"),
        ("Tasks of an `srun` on one node", _count, "integrations.slurm.srun:MAX_TASKS"),
        (
            "A file on standard input that is copied. A larger one must not change, or the job fails.",
            _bytes,
            "client.standard_input:SMALL_BYTES",
        ),
        ("A pipe on standard input", _bytes, "client.standard_input:MAX_KEPT_BYTES"),
        ("That pipe's size times the jobs of a sweep", _bytes, "client.standard_input:MAX_IN_ALL_BYTES"),
        ("The time to repeat a `submit` after `--host` lost it", _time, "cli.remote.laptop_state:UNCONFIRMED_KEPT_S"),
    ),
    "Code": (
        ("Files of a repository", _count, "common.limits:MAX_CODE_FILES"),
        ("Files of a folder outside a repository", _count, "common.limits:MAX_LOOSE_CODE_FILES"),
        ("Untracked folders in either", _count, "common.limits:MAX_UNTRACKED_FOLDERS"),
        ("Repositories and folders in a snapshot", _count, "client.snapshot.capture:MOST_AREAS"),
        ("A source file, a notebook, or a config that is not JSON", memory_text, "common.limits:MAX_CODE_FILE_MIB"),
        ("Any other file. A larger one is data.", memory_text, "common.limits:MAX_OTHER_FILE_MIB"),
        ("New files in one `submit`. The next goes on from there.", memory_text, "common.limits:MAX_NEW_CODE_MIB"),
        ("The time that one `submit` spends on them", _time, "common.limits:MAX_KEEPING_S"),
        ("The diff that is stored for live code", _bytes, "supervisor.worktree:MAX_DIFF_BYTES"),
        ("A data file that `--host` compares with the box's", _bytes, "cli.remote.unsent:MOST_BYTES"),
        ("The time that a written table is remembered", _time, "client.snapshot.hook.view:TABLE_REMEMBERED_S"),
    ),
    "A running job": (
        ("Metrics", _count, "common.limits:MAX_METRICS"),
        ("Characters in a metric's name", _count, "common.limits:MAX_METRIC_NAME"),
        ("Points of a metric's curve, in one attempt", _count, "common.limits:MAX_CURVE_POINTS"),
        ("Ports of a service", _count, "supervisor.readiness:MAX_PORTS"),
        ("A save that is still writing, from its first signal", _time, "attempt.save_watch:MAX_SAVE_S"),
        ("Slices in a row with no progress, unless `--estimate` needs more", _count, "attempt.verdict:MAX_SLICES"),
    ),
    "Notifications": (
        ("The time for a `--notify` line, and all that it starts", _time, "queue.supervision.supervisors:TASK_LIMIT_S"),
        ("Those that run at once, for each user", _count, "queue.notifier:AT_ONCE"),
        ("Warnings that a sweep tells of", _count, "queue.notices:WARNINGS_OF_A_GROUP"),
        ("The time for `notify.admin`", _time, "agent.ops.admin_notifier:TIMEOUT_REAL_S"),
        ("The time before it tells of the same fault again", _time, "agent.ops.admin_notifier:REPEAT_AFTER_S"),
    ),
    "What is kept": (
        ("The outcome of a removed job that succeeded", _time, "queue.housekeeping:SUCCESS_KEPT_S"),
        ("The outcome of any other removed job", _time, "queue.housekeeping:FAILURE_KEPT_S"),
        ("Exact accounts. Older ones are summed by day.", _time, "queue.housekeeping:LEDGER_DETAIL_S"),
        ("The cards' readings, without `history.keep_days`", _time, "queue.housekeeping:LONGEST_HISTORY_S"),
        ("Each user's latest kinds of job", _count, "queue.housekeeping:MAX_KINDS"),
        ("Each user's latest repositories, whose checkouts share kinds", _count, "learn.repositories:MAX_REPOSITORIES"),
        ("Checkouts of each", _count, "learn.repositories:MAX_LISTED"),
        (
            "A database from which `clean` erases all traces at once. A larger one waits for the agent's next start.",
            _bytes,
            "queue.store.erasure:LARGEST_WHILE_SERVING_BYTES",
        ),
    ),
    "The agent": (
        ("A request", _bytes, "common.limits:MAX_REQUEST_BYTES"),
        ("Connections of one user", _count, "server.connections:MAX_PER_USER"),
        ("Connections of one user to a lab, from one node", _count, "agent.lab.gateway:MAX_PER_USER"),
        ("Connections in all", _count, "server.connections:MAX_TOTAL"),
        ("The time in which a client must send its request", _time, "server.connections:REQUEST_TIMEOUT_S"),
        ("The time in which it must go on reading the reply", _time, "server.connections:READER_TIMEOUT_S"),
        ("Reservations", _count, "agent.handlers.reservations:MAX_RESERVATIONS"),
        ("Cards on a node that learns how they heat each other", _count, "schedule.monitor.heating:MAX_CARDS"),
    ),
}


def page() -> str:
    config = Config()
    return blocks(
        f"# {TITLE}",
        f"You can change two limits in [the config](config.md). By default, one attempt's log has at most "
        f"{memory_text(config.jobs.log_limit_mib)} (`jobs.log_limit_mib`), and the latest "
        f"{config.history.keep_jobs:,} ended jobs are kept (`history.keep_jobs`). Those below are fixed.",
        *(
            blocks(f"## {heading}", table(("What", "Limit"), ((what, text(look_up(at))) for what, text, at in rows)))
            for heading, rows in SECTIONS.items()
        ),
    )
