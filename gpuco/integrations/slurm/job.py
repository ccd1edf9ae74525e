"""Gives an sbatch script's job what Slurm would: its variables, files, commands and a copy of the script.

It runs in the job's supervisor, as the job's user and in its directory.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile

from gpuco.client.command import SCRIPT_COPY_PREFIX, digest_of
from gpuco.client.submission import CHANNEL_SECRET, SLURM_COMMAND_NAMES, SLURM_COMMANDS, from_wire, to_wire
from gpuco.client.sweep import ARRAY_NAME
from gpuco.common.paths import host_name
from gpuco.common.text import printable
from gpuco.common.users import user_name
from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.part import ENDING_MARK, PART_FILE, Part, hidden_copies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from gpuco.attempt.messages import Spec

COMMANDS_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin")
OWN_COMMAND = (sys.executable, "-I", "-S", os.path.join(COMMANDS_FOLDER, "slurm_command.py"))
SERVE_TASKS, END_OTHER_PARTS = "serve-tasks", "end-other-parts"  # two of its commands
REQUEUE_SIGNAL = signal.SIGUSR2  # from `scontrol requeue` to the supervisor
SUBMITTED_SCRIPT = "script"  # in the job's folder, for `sbatch "$0"`
# Slurm's srun asks its controller for these, so Snakemake, for one, unsets them before it starts a step.
JOB_FACTS = "GPUCO_SLURM_JOB"
_FACTS: tuple[str, ...] = (
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_USER",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
)
_FACTS += ("SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_TMPDIR")
_OF_ALL_NODES = ("PET_NNODES", "PET_NODE_RANK", "PET_RDZV_ENDPOINT", "PET_MASTER_ADDR", "PET_MASTER_PORT")
_IN_SCRATCH = re.compile(r"/tmp/gpuco-\w{8}/tmp(/|$)")
CHANGED_NOTICE = "[gpuco: {} has changed. As under Slurm, this job runs the script that was submitted.]\n"


class BatchJob:
    """One attempt of a script's job, on one node.

    The job gets the usual `SLURM_*` variables, and Slurm's commands. Other jobs get none of this, even if such a job
    submits them. It runs a hidden copy of the script as it was submitted, beside the script itself.

    `$SLURM_TMPDIR` is an empty, private folder under `/tmp`, for each attempt on each node. It is removed when the
    attempt ends. `$TMPDIR` stays yours, or is `/tmp` if yours cannot be used. If yours was another job's
    `$SLURM_TMPDIR`, it becomes this job's.
    """

    def __init__(self, slurm: dict[str, Any]) -> None:
        self._slurm = slurm
        self._submitted_text = slurm["script_text"]  # the text that runs may be edited to name kept code
        self.has_asked_for_requeue = False
        self.streams: dict[int, int] = {}  # the descriptors that become the job's standard ones
        self.output_paths: dict[int, str] = {}  # by the number of their stream; with one, it gets both
        self.appends = bool(slurm["appends"])
        self._folder, self._script_copy = "", ""
        self._part: Part | None = None  # in a job across nodes whose script runs once

    def prepare(self, spec: Spec, code_paths: Iterable[str]) -> None:
        """Change the spec's command and environment to what must be run. It raises OSError.

        `code_paths` are the temporary files that serve its code.
        """
        os.umask(spec["umask"])
        signal.signal(REQUEUE_SIGNAL, lambda *_: setattr(self, "has_asked_for_requeue", True))
        # A script that an earlier release has queued has no secret. It runs on each node, as it was told it would.
        if (role := spec["environment"].get("GPUCO_ROLE")) and (secret := spec["environment"].pop(CHANNEL_SECRET, "")):
            self._part = Part.of(secret, spec["environment"], spec["parameters"]) if role == "worker" else None
        self._folder = self._make_folder()
        os.mkdir(self._scratch, 0o700)
        spec["environment"] = variables = self._environment(spec)
        if self._slurm["script_position"]:
            self._copy_script(spec)
        if self._part:
            self._save_part(self._part, variables, code_paths)
        if self.only_serves_tasks:
            spec["argv"] = [*map(to_wire, OWN_COMMAND), SERVE_TASKS]
        else:
            self._open_files(variables)

    @property
    def only_serves_tasks(self) -> bool:
        """Whether the script runs on another of the job's nodes."""
        return bool(self._part and self._part.rank)

    @property
    def command_to_end_other_parts(self) -> list[str] | None:
        """None unless other nodes wait for the end of the script that runs here."""
        return [*OWN_COMMAND, END_OTHER_PARTS] if self._part and not self._part.rank else None

    def note_ending(self) -> None:
        """Tell the job's own commands that it is about to be signalled to save or to end."""
        with contextlib.suppress(OSError):
            if self._part:
                open(os.path.join(self._folder, ENDING_MARK), "w").close()

    @property
    def temporary_paths(self) -> list[str]:
        return [self._script_copy, self._folder]

    @property
    def _scratch(self) -> str:
        return os.path.join(self._folder, "tmp")

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._script_copy)
        shutil.rmtree(self._folder, ignore_errors=True)
        if os.path.isdir(self._folder):  # a copy of a read-only data set is read-only too
            for parent, folders, _ in os.walk(self._folder):
                for path in (os.path.join(parent, folder) for folder in folders):
                    with contextlib.suppress(OSError):
                        if not os.path.islink(path):
                            os.chmod(path, 0o700)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _make_folder(self) -> str:
        """It has the same path on each node, if that is free, since a script passes $SLURM_TMPDIR to its tasks."""
        with contextlib.suppress(FileExistsError):
            if self._part:
                os.mkdir(path := os.path.join("/tmp", self._part.folder_name), 0o700)
                return path
        return tempfile.mkdtemp(prefix="gpuco-", dir="/tmp")

    def _save_part(self, part: Part, variables: dict[str, str], code_paths: Iterable[str]) -> None:
        variables[PART_FILE] = part.path_in(self._folder)
        places = {"folder": self._folder, "commands": COMMANDS_FOLDER}
        if "GPUCO_CODE_RUN" in variables:
            places |= {
                "code": _local(variables["GPUCO_CODE_RUN"]),
                "hook": _local(variables["PYTHONPATH"]).split(":")[0],
            }
        places |= hidden_copies([*map(_local, code_paths), self._script_copy])
        environment = {_local(name): _local(value) for name, value in variables.items()}
        # They make torchrun wait for every node, so they are only for a step that is on all.
        for_launchers = [name for name in variables["GPUCO_PART_VARIABLES"].split() if name in _OF_ALL_NODES]
        part.facts["launcher_variables"] = {name: variables.pop(name) for name in for_launchers}
        part.save(self._folder, environment, places)

    def _environment(self, spec: Spec) -> dict[str, str]:
        slurm = self._slurm
        own = {name: value for name, value in spec["environment"].items() if not name.startswith("SLURM_")}
        job_id, array_id = map(str, slurm["cluster_ids"] or (own["GPUCO_JOB_ID"], spec["batch_id"]))
        cards = own["CUDA_VISIBLE_DEVICES"]
        own |= slurm["variables"] | {
            "PATH": f"{to_wire(COMMANDS_FOLDER)}:{own.get('PATH', os.defpath)}",
            SLURM_COMMANDS: to_wire(COMMANDS_FOLDER),
            "GPUCO_SLURM_PYTHON": to_wire(sys.executable),
            "GPUCO_SLURM_FOLDER": self._folder,
            "GPUCO_SLURM_SUPERVISOR": str(os.getpid()),
            "GPUCO_SLURM_SCRIPT": os.path.join(spec["directory"], spec["script"]),
            "SLURM_TMPDIR": self._scratch,
            "SLURM_CLUSTER_NAME": "gpuco",
            "SLURM_JOB_USER": user_name(os.getuid()),
            "SLURM_JOB_UID": str(os.getuid()),
            "SLURM_JOB_GID": str(os.getgid()),
        }
        own.setdefault("SLURM_JOB_PARTITION", "gpuco")
        if cpus := spec.get("cpu_count"):
            own |= _cpu_variables(own, math.ceil(cpus), cards.count(",") + 1)
        given = own.get("TMPDIR", "")
        # The scratch folder of the job that submitted this one goes with that job.
        own["TMPDIR"] = self._scratch if _IN_SCRATCH.match(given) else _usable_folder(given)
        own |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_id)
        hosts, rank = [host_name()], 0
        if self._part:
            hosts, rank = self._part.facts.setdefault("hosts", self._part.hosts()), self._part.rank
        elif own.get("GPUCO_ROLE") == "worker":  # addresses, since the nodes' names need not resolve
            hosts = [each.rpartition(":")[0].strip("[]") for each in own["GPUCO_WORKERS"].split(",")]
            rank = int(own["GPUCO_NODE_RANK"])
            own["BASH_ENV"] = self._write_seed(own)
        own |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts))
        own |= dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(len(hosts)))
        own |= dict.fromkeys(("SLURM_PROCID", "SLURM_NODEID", "SLURM_GTIDS"), str(rank))
        own |= {"SLURMD_NODENAME": hosts[rank], "SLURM_LOCALID": "0"}
        if cards:
            own |= {"SLURM_JOB_GPUS": cards, "SLURM_GPUS_ON_NODE": str(cards.count(",") + 1)}
        if "SLURM_ARRAY_TASK_COUNT" in own:
            own |= {"SLURM_ARRAY_JOB_ID": array_id, "SLURM_ARRAY_TASK_ID": str(int(spec["parameters"][ARRAY_NAME]))}
        if spec["runs_before"]:
            own["SLURM_RESTART_COUNT"] = str(spec["runs_before"])
        own[JOB_FACTS] = json.dumps({name: own[name] for name in _FACTS if name in own})
        if any(re.fullmatch(r"-[a-z]*l[a-z]*|--login", word) for word in spec["argv"][: slurm["script_position"]]):
            # A login shell sets PATH anew, but keeps functions.
            for name in SLURM_COMMAND_NAMES:
                own[f"BASH_FUNC_{name}%%"] = f'() {{ {shlex.quote(to_wire(COMMANDS_FOLDER))}/{name} "$@"; }}'
        return own

    def _write_seed(self, variables: dict[str, str]) -> str:
        """Return a file for bash to read first, so that `--rdzv_id $RANDOM` is the same on each node."""
        theirs = variables.get("BASH_ENV")
        then = f'BASH_ENV={shlex.quote(theirs)}; . "$BASH_ENV"' if theirs else "unset BASH_ENV"
        with open(path := os.path.join(self._folder, "seed"), "wb") as file:
            file.write(from_wire(f"RANDOM={int(variables['MASTER_PORT'])}; {then}\n"))
        return path

    def _copy_script(self, spec: Spec) -> None:
        """Run a copy, since a shell reads a script as it goes. It lies beside the script, for `dirname $0`."""
        position = self._slurm["script_position"]
        path, submitted = _local(spec["argv"][position]), spec["files"].get(spec["script"])
        if digest_of(path) != submitted:
            os.write(1, CHANGED_NOTICE.format(printable(path)).encode(errors="replace"))
        with open(os.path.join(self._folder, SUBMITTED_SCRIPT), "wb") as file:
            file.write(from_wire(self._submitted_text))
        name = f"{SCRIPT_COPY_PREFIX}{os.urandom(4).hex()}-{os.path.basename(path)[-100:]}"
        for folder in (os.path.dirname(path), self._folder):
            try:
                descriptor = os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
            except OSError:
                if folder == self._folder:
                    raise
                continue
            self._script_copy = os.path.abspath(os.path.join(folder, name))
            with open(descriptor, "wb") as copy:
                copy.write(from_wire(self._slurm["script_text"]))
            spec["argv"][position] = to_wire(self._script_copy)
            return

    def _open_files(self, variables: dict[str, str]) -> None:
        slurm = self._slurm
        paths = {key: formats.file_name(slurm[key], variables) for key in ("input", "output", "error") if key in slurm}
        if "input" in paths:
            self.streams[0] = os.open(from_wire(paths["input"]), os.O_RDONLY | os.O_NONBLOCK)
            os.set_blocking(self.streams[0], True)
        if "output" in paths:
            self.output_paths[1] = paths["output"]
        if "error" in paths and os.path.realpath(from_wire(paths["error"])) != os.path.realpath(
            from_wire(paths["output"])
        ):
            self.output_paths[2] = paths["error"]


def _cpu_variables(asked: dict[str, str], cpus: int, cards: int) -> dict[str, str]:
    """Return the counts of CPUs, cut down to those that the job has got. Programs start that many workers."""
    tasks = int(asked.get("SLURM_TASKS_PER_NODE", "1").partition("(")[0])
    most = dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus)
    most |= {"SLURM_CPUS_PER_TASK": max(1, cpus // tasks), "SLURM_CPUS_PER_GPU": max(1, cpus // cards)}
    parts = {name: asked[name].partition("(") for name in most.keys() & asked.keys()}  # as in 8(x2)
    return {name: f"{min(int(count), most[name])}{mark}{nodes}" for name, (count, mark, nodes) in parts.items()}


def _local(text: str) -> str:
    return os.fsdecode(from_wire(text))


def _usable_folder(path: str) -> str:
    """Return the $TMPDIR that the job was given, or else /tmp. It may have gone with an earlier job."""
    with contextlib.suppress(OSError):
        os.mkdir(from_wire(path), 0o700)
    return path if os.path.isdir(from_wire(path)) and os.access(from_wire(path), os.W_OK) else "/tmp"
