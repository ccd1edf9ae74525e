"""Queue a script, which is a file, the standard input or the line of --wrap."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import sys
import zlib

from gpuco.cli.jobs import submit
from gpuco.cli.jobs.slurm import states
from gpuco.cli.jobs.submit import directives
from gpuco.cli.jobs.submit.notices import print_notices
from gpuco.cli.parser import Parser
from gpuco.client.command import SCRIPT_COPY_PREFIX
from gpuco.client.submission import inherited_environment
from gpuco.client.waiting import wait_in_queues
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_BATCH_SCRIPT_BYTES
from gpuco.common.text import print_notice
from gpuco.integrations.slurm import ids, resources
from gpuco.integrations.slurm.job import SUBMITTED_SCRIPT
from gpuco.integrations.slurm.options import SBATCH, SBATCH_VARIABLES
from gpuco.integrations.slurm.script import Script, script_text
from gpuco.integrations.slurm.translation import Translation

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from collections.abc import Iterator

    from gpuco.common.paths import Home
    from gpuco.protocol.replies.jobs import JobId

OPTIONS = SBATCH
OWN_OPTIONS = ("parsable", "quiet", "verbose", "wait")  # they are about this command, and not about the job
# What a script's #gpuco lines must leave to these options of the command line
OVERRIDDEN = {
    "job-name": "name",
    "time": "time",
    "array": "array",
    "begin": "at",
    "nice": "priority",
    "output": "output",
    "chdir": "cwd",
    "nodes": "nodes",
    "nodelist": "nodelist",
    "exclude": "exclude",
    "account": "project",
    **dict.fromkeys(("gres", *resources.GPU_OPTIONS), "gpus"),
    **dict.fromkeys(resources.MEMORY_OPTIONS, "mem"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "cpus"),
}


def run(words: list[str]) -> int:
    """Queue the script.

    The command line wins over `SBATCH_*` variables, and those win over `#SBATCH` lines. `--wait` exits with the jobs'
    highest code, or with 1 for a job that was cancelled or killed. A `--wrap` line fails if any stage of a pipe fails.
    In a job, `sbatch "$0"` queues the script as it was submitted.
    """
    typed, command = SBATCH.parse(words)
    if _is_repeated_on_this_node():
        print_notice("the script runs on each of its nodes, so only the first one's `sbatch` counts.")
        return 0
    line = typed.pop("wrap", None)
    if line is not None and command:
        raise ValueError("Script arguments not permitted with --wrap option. Put them in its line")
    script = _wrapped(line) if line is not None else _script(command[0] if command else None)
    for variable, option in SBATCH_VARIABLES.items():
        if (value := SBATCH.value_from(option, os.environ.get(variable))) is not None:
            script.override({option: value}, f"${variable}")
    script.override(typed, "")
    own = {option for option in OWN_OPTIONS if script.values.pop(option, None) is not None}
    if line is None:
        slurm = Translation(script, [script.path, *command[1:]], 0)
    else:
        slurm = Translation(script, ["/bin/sh", "-c", line], None)
    options = _submit_options(script, typed)
    with contextlib.redirect_stderr(io.StringIO() if "quiet" in own else sys.stderr):
        home, submission, request = submit.prepare(
            options, slurm.argv, inherited_environment(), slurm, is_verbatim=True
        )
        with contextlib.redirect_stdout(sys.stderr), _in_own_words():  # scripts take all the output for an id
            reply = submit.send(home, submission, request, options, slurm.explaining())
        if reply is None:
            return 0
        print_notices(reply)
        if problem := reply.get("dependency_failed"):
            print_notice(f"it {problem}.")
    if not reply["ids"]:
        raise ValueError("Nothing was queued, since the script's --skip-done left out every job")
    if "parsable" in own or "quiet" not in own:
        print("" if "parsable" in own else "Submitted batch job ", ids.number_of(reply["ids"][0]), sep="", flush=True)
    return _wait(home, reply["ids"]) if "wait" in own else 0


@contextlib.contextmanager
def _in_own_words() -> Iterator[None]:
    """Make a refusal advise only what `sbatch` takes."""
    try:
        yield
    except InputError as error:
        text = str(error).replace("Lower its --cpus,", "Lower its --cpus-per-task,")
        text = text.replace("with --requeue-at-limit if", "with `#gpuco --requeue-at-limit` in its script if")
        raise InputError(text) from None


def _submit_options(script: Script, typed: dict[str, str]) -> argparse.Namespace:
    """Return the options of `gpuco submit` that the script's #gpuco lines give."""
    submit.configure(parser := Parser("gpuco submit", None, ""))
    options = parser.parse_args([])
    directives.apply_own_lines(options, script.path, parser, os.fsencode(script.text))
    for option in typed.keys() & OVERRIDDEN:
        setattr(options, OVERRIDDEN[option], None)
    return options


def _wrapped(line: str) -> Script:
    if not line.strip():
        raise ValueError("--wrap is empty. Give it a command")
    return Script("wrap", f"#!/bin/sh\n:\n{line}\n", has_file=False)


def _script(path: str | None) -> Script:
    if path is not None and not os.path.exists(path):
        path = shutil.which(path, os.R_OK) or path
    is_file = path is not None and os.path.isfile(path) and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    source = path
    if path and os.path.basename(path).startswith(SCRIPT_COPY_PREFIX) and "GPUCO_SLURM_SCRIPT" in os.environ:
        # `sbatch "$0"`: that copy goes with this job, and may name other copies that do.
        submitted = os.path.join(os.environ["GPUCO_SLURM_FOLDER"], SUBMITTED_SCRIPT)
        if os.path.basename(original := os.environ["GPUCO_SLURM_SCRIPT"]).endswith(path.rpartition("/")[2][16:]):
            source, path = submitted if os.path.exists(submitted) else path, original
            is_file = os.path.isfile(original)
    try:
        with open(
            0 if source in (None, "/dev/stdin") else source, "rb", closefd=source not in (None, "/dev/stdin")
        ) as file:
            text = script_text(data := file.read(MAX_BATCH_SCRIPT_BYTES + 1), path or "The standard input")
    except OSError as error:
        raise ValueError(f"Unable to open file {path or '/dev/stdin'}: {error.strerror}. Check the path") from None
    if not text.strip():
        raise ValueError("Batch script is empty. Give a script's path, or --wrap with a command")
    if not text.startswith("#!"):
        raise ValueError("This does not look like a batch script. Begin it with a line such as #!/bin/bash")
    # What gpuco learns is kept by a script's name, so different texts must not share one.
    name = path if path and is_file else f"sbatch-{zlib.crc32(data):08x}.sh"
    script = Script(name, text, has_file=is_file)
    if not is_file:
        script.values.setdefault("job-name", os.path.basename(path) if path and source == path else "sbatch")
    return script


def _is_repeated_on_this_node() -> bool:
    """Whether this is a script from before scripts ran once, on a node other than its first."""
    own = os.environ
    return "GPUCO_SLURM_FOLDER" in own and "SLURM_STEP_ID" not in own and own.get("SLURM_NODEID", "0") != "0"


def _wait(home: Home, job_ids: list[JobId]) -> int:
    """Return the highest exit code. It is 1 for a job that did not succeed and has none."""
    jobs = wait_in_queues([(home, [f"{job_ids[0]}-{job_ids[-1]}"])], unsuccessful_only=True).jobs
    for job in [job for job in jobs if job["ended_at"] is None][:1]:
        print_notice(f"job {job['id']} cannot go on: {job['reason']}.")
    return max((states.exit_of(job)[0] or 1 for job in jobs if job["state"] != "done"), default=0)
