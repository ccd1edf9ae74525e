"""Points from a word of another queue's, or from a command with a like name, to the command that was meant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

DIFF = "show ID --diff OTHER_ID"
# Ours, with what task-spooler, pueue, Slurm, PBS, LSF, Docker and the shell call it
OTHERS_WORDS = {
    "submit -- COMMAND": "add enqueue push start launch exec batch sbatch qsub bsub",
    "run": "shell attach interactive srun salloc",
    "cancel ID": "kill stop abort terminate scancel qdel bkill",
    "clean": "rm remove delete del clear prune",
    "queue": "ls ps list jobs squeue qstat bjobs",
    "logs ID": "log tail follow cat output bpeek sattach",
    "show ID": "info inspect describe get scontrol sstat",
    "report ID": "seff",
    "why ID": "sprio",
    DIFF: "diff",
    "results": "compare",
    "retry ID": "restart rerun requeue resubmit",
    "hold ID": "pause stash suspend qhold bstop",
    "release ID": "unhold unpause continue qrls bresume",
    "edit ID": "update modify priority renice switch qalter",
    "history": "sacct bhist",
    "gpus": "sinfo nodes devices smi bhosts",
    "top": "watch monitor dashboard htop",
    "stats": "usage sreport sshare",
    "submit --param NAME=A,B -- COMMAND": "sweep array grid",
    "--version": "version",
}
RETRY_NOT_RESUME = "`resume` is for drained cards. `gpuco retry ID` runs a job again, and `release ID` ends its hold."
NO_COMMAND_FOR = dict.fromkeys(
    ("backup", "restore"),
    "To back up the queue, run `(umask 077; sqlite3 gpuco.db '.backup FILE')` in gpuco's state folder. "
    "The `umask` keeps the copy private, since it holds jobs' secrets. "
    "To get a job's code back, run `gpuco show ID --write-code FOLDER`. ",
)
PRIORITY = "Give a number, such as `--priority 10`. Higher goes first, and the default is 0."
FRONT = "To let it go first, give `--priority 10`. Or submit it, and then run `gpuco edit ID --front`."


def unknown_command(name: str, words: list[str], commands: Iterable[str]) -> str:
    known = {each: each for each in commands} | {w: ours for ours, its in OTHERS_WORDS.items() for w in its.split()}
    typed = name.lower()[:100]
    likeness = 0.72 if typed[3:] else 0.6  # a longer word that is less alike is another word, and no slip
    closest = difflib.get_close_matches(typed, commands, 1, likeness) or difflib.get_close_matches(
        typed, known, 1, likeness
    )
    meant = known.get(typed) or (known[closest[0]] if closest else None)
    if meant == DIFF and len(words) == 2 and not any(word.startswith("-") for word in words):
        meant = f"show {words[1][:100]} --diff {words[0][:100]}"
    guess = NO_COMMAND_FOR.get(typed) or (f"Did you mean `gpuco {meant}`? " if meant else "")
    return f"There is no command {name[:100]!r}. {guess}`gpuco --help-all` lists the commands."


def other_option(name: str, error: str) -> str | None:
    """Return what to type, if the parser has refused a wish to go first."""
    if error.startswith("argument --priority:"):
        return PRIORITY
    unknown = set(error.replace(".", " ").split()) if error.startswith("unrecognized arguments:") else set()
    if name == "edit" and "--urgent" in unknown:
        return "To let it go first, give `--priority 10` or `--front`."
    return FRONT if unknown & {"--front", "--urgent"} and name in ("submit", "run") else None


def other_command(name: str, words: list[str]) -> str | None:
    """Return a hint for a command that was refused, if its words look like those of its near namesake."""
    first, flags = words[0] if words else "", {word.partition("=")[0] for word in words}
    if name == "resume" and first and not flags & {"--node", "--reset-cooling"}:
        return RETRY_NOT_RESUME
    if name == "retry" and (first in ("", "0") or flags & {"--node", "--reset-cooling"}):
        return "`retry` is for jobs. `gpuco resume` lets drained cards take jobs again."
    if name == "profile" and first in ("", "list", "export", "import", "forget", "--json", "--all"):
        return "`profile` measures a command. `gpuco profiles` lists what gpuco has learned."
    if name == "profiles" and first not in ("list", "export", "import", "forget"):
        return "`profiles` lists what gpuco has learned. `gpuco profile -- COMMAND` measures a command."
    if name == "report" and first and not flags & {"--since", "--html", "--png", "--power-limit"}:
        return "`report` is about one job or a period. `gpuco results` compares the metrics of a sweep."
    if name == "results" and flags & {"--since", "--html", "--no-plots", "--power-limit"}:
        return "`results` compares metrics. `gpuco report` tells of a job or a period, with heat and power."
    return None
