"""Turns an sbatch script into submit options, and into what its job's supervisor needs."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import itertools
import os
import shutil
from typing import Any

from gpuco.client import refusals, sweep
from gpuco.client.connection import answers
from gpuco.client.sending import call_or_start
from gpuco.client.submission import to_wire
from gpuco.common.errors import InputError
from gpuco.common.limits import NAME_LENGTH
from gpuco.common.paths import Home, host_name
from gpuco.common.units import counted, ranges_text
from gpuco.integrations.slurm import dependencies, formats, node_lists, resources
from gpuco.integrations.slurm.lab_cards import lab_has_other_types
from gpuco.integrations.slurm.script import Script
from gpuco.protocol import requests

OBEYED = {
    *resources.OPTIONS,
    *("job-name", "time", "array", "dependency", "begin", "hold", "nice", "exclusive", "test-only", "gpu-bind"),
    "comment",
    *("output", "error", "input", "open-mode", "chdir", "export", "signal", "requeue", "no-requeue"),
    "account",  # by the agent, which knows whether there are projects
}
REFUSED = {
    "wrap": "Put the command in the script",
    "wait": "Remove it, and run `gpuco wait @` after submitting",
    "deadline": "gpuco has no deadlines. Remove it, and give --time",
    "export-file": "Read that file in the script",
    **dict.fromkeys(("container", "container-id"), "Start the container in the script"),
    **dict.fromkeys(("uid", "gid"), "A job runs as whoever submits it. Remove it"),
    **dict.fromkeys(("bb", "bbf"), "gpuco stages no files. Copy them in the script"),
}
# Without --export=ALL, Slurm gives a job the variables of a fresh login.
LOGIN_VARIABLES: tuple[bytes, ...] = (
    b"HOME",
    b"USER",
    b"LOGNAME",
    b"SHELL",
    b"LANG",
    b"CUDA_VISIBLE_DEVICES",
    b"GPUCO_HOME",
)
LOGIN_VARIABLES += (b"GPUCO_GPU_UUIDS", b"GPUCO_GPU_NUMBERS")  # they tell that those cards are another job's
LOGIN_VARIABLES += (b"XDG_STATE_HOME", b"XDG_CONFIG_HOME")  # or its `sbatch` would find another queue
LOGIN_PATH = b"/usr/local/bin:/usr/bin:/bin"
MAX_NICE = 1_000_000


class Translation:
    def __init__(self, script: Script, argv: list[str], position: int | None) -> None:
        """The script is at `position` in `argv`. If it is the program itself, its interpreter is put in front.

        With no position, `argv` is the whole command, and `script` only holds its options.
        """
        for option in (option for option in script.values if option in REFUSED):
            raise script.refusal(option, REFUSED[option])
        self._lists = node_lists.of(script)
        self._script, self._resources = script, resources.Resources(script, len(self._lists.get("nodelist", ())))
        self.argv = [*script.interpreter, *argv] if position == 0 else list(argv)
        self.script_position = len(script.interpreter) if position == 0 else position or 0
        self.nodes = self._resources.nodes
        self.requeues_at_reboot = False
        self._notices: list[str] = []
        self._shares_files = False
        self._ignored = [f"--{option}" for option in script.values if option not in {*OBEYED, *self._lists}]
        self._ignored += self._resources.lacking
        self._variables = {"SLURM_SUBMIT_DIR": os.getcwd(), "SLURM_SUBMIT_HOST": host_name()}

    def choose_nodes(self, options: argparse.Namespace) -> None:
        """Fill in the options that decide the job's queue. Call it before `apply`."""
        if options.nodes is None:
            is_by_list = options.nodelist and "nodes" not in self._script.values
            options.nodes = max(self.nodes, len(options.nodelist)) if is_by_list else self.nodes
        if not (options.node or options.nodelist or options.exclude):
            vars(options).update(self._lists)

    def only_node(self) -> str | None:
        """Return the node for a job in a terminal, which cannot wait for any of several. None is this one."""
        listed, excluded = self._lists.get("nodelist", []), self._lists.get("exclude", [])
        if not (allowed := [name for name in listed if name not in excluded]) and excluded:
            raise self._script.refusal("exclude", "Outside a job, gpuco's srun needs its node's name. Give it with -w")
        return allowed[0] if allowed else None

    def apply(self, options: argparse.Namespace, home: Home) -> None:
        """Fill in the options that neither the command line nor a #gpuco line has given.

        - `--requeue` also queues the job again after a reboot.
        - `--test-only` checks the script and queues nothing. It gives no start time.
        - `hetjob` is refused, and so are options from a cluster's plugins.
        """
        script = self._script
        if options.cwd:
            self._variables["SLURM_SUBMIT_DIR"] = os.path.abspath(options.cwd)
        elif directory := script.get("chdir", _directory):
            options.cwd = directory
            if script.has_file:
                self.argv[self.script_position] = os.path.abspath(script.path)
        name = options.name or script.values.get("job-name") or os.path.basename(script.path)
        self._variables["SLURM_JOB_NAME"] = options.name = name[:NAME_LENGTH]
        self._apply_resources(options, home)
        self._apply_order(options, home)
        self._apply_array(options)
        self._check_files(options, is_here=not home.is_cluster)
        requeue = next((option for option in reversed(script.values) if option in ("requeue", "no-requeue")), None)
        if options.no_requeue or (requeue == "no-requeue" and not (options.checkpoint or options.requeue_at_limit)):
            options.no_requeue, self._variables["GPUCO_SLURM_NO_REQUEUE"] = True, "1"
        elif requeue == "requeue":
            self.requeues_at_reboot = True
        options.dry_run |= "test-only" in script.values
        if self._ignored:
            instead = " For a message at its end, use gpuco's --notify." * ("mail-type" in script.values)
            self._note(f"ignored, since they mean nothing here: {', '.join(self._ignored)}.{instead}")
        if script.misplaced_lines:
            self._note(misplaced_notice(script))

    def environment(self, inherited: dict[bytes, bytes]) -> dict[bytes, bytes]:
        passes_all, named = self._script.get("export", formats.exports) or (True, {})
        login = {name: inherited[name] for name in LOGIN_VARIABLES if name in inherited} | {b"PATH": LOGIN_PATH}
        environment = dict(inherited) if passes_all else login
        for name, value in ((os.fsencode(name), value) for name, value in named.items()):
            if value is None:
                environment |= {name: inherited[name]} if name in inherited else {}
            else:  # sbatch's manual lets the caller's own value win, but sbatch does not
                environment[name] = os.fsencode(value)
        has_function = any(name.startswith((b"BASH_FUNC_module%", b"BASH_FUNC_module(")) for name in environment)
        has_modules = has_function or b"MODULEPATH" in inherited or shutil.which("module")
        if not has_modules and (line := self._script.line_matching(r"^[ \t]*(?:module|ml)[ \t]+[\w-]")):
            stand_in = ", or type `module() { :; }; ml() { :; }; export -f module ml` in bash" * passes_all
            self._note(
                f"line {line} will fail, since it uses `module`, which this machine lacks. Remove the line{stand_in}. "
                "Then activate what the job needs, and submit it again."
            )
        real = None if self._script.is_from_sbatch else real_sbatch(os.fsdecode(inherited.get(b"PATH", b"")))
        if real and (
            line := self._script.line_matching(r"^[^#\n]*?(?<![\w./\"'-])(?:sbatch|scancel|squeue)[ \t]+[-$\"\w]")
        ):
            self._note(f"line {line} gets gpuco's Slurm commands. For Slurm's own, give their path, as in {real}.")
        return environment

    def job_fields(self, options: argparse.Namespace) -> dict[str, Any]:
        """Return the fields of the SlurmJob.

        - The output goes to `slurm-%j.out` by default, or to `slurm-%A_%a.out` in an array. Later attempts append.
          `gpuco logs` has both streams. A file that you cannot write is refused.
        - `--signal` without `B:` goes to the programs that handle it, or else to the tasks. An exit with code 0 after
          it is a success. With `--requeue-at-limit`, it counts as the checkpoint signal: the job is done only if its
          printed progress has reached the end, and only then does a script without `B:` go on.
        """
        script, values = self._script, self._script.values
        default = "slurm-%A_%a.out" if options.array and not _has_parameters(options) else "slurm-%j.out"
        return {
            "script_text": script.text if self.script_position else "",
            "has_file": script.has_file,
            "shares_an_id": script.is_from_sbatch and bool(options.array),
            "comment": to_wire(values.get("comment", "")) or None,
            "script_position": self.script_position,
            "variables": {name: to_wire(value) for name, value in self._variables.items()},
            "output": None if options.output else values.get("output") or default,
            "error": None if options.output else values.get("error") or None,
            "input": values.get("input") or None,
            "appends": bool(script.get("open-mode", _appends)) or self._shares_files,
            "signal": script.get("signal", formats.warning_signal),
        }

    @property
    def text_without_file(self) -> str | None:
        return self._script.text if self.script_position and not self._script.has_file else None

    def explaining(self) -> contextlib.AbstractContextManager[None]:
        origin = f"Options before the script's name win over the #SBATCH lines of {self._script.path}."
        has_directives = any(map(self._script.is_directive, self._script.values))
        return refusals.explaining(self._notices, lambda _: origin if has_directives else None)

    def _apply_resources(self, options: argparse.Namespace, home: Home) -> None:
        """Fill in the cards, CPUs, RAM and time limit.

        - A script that names no GPU gets one. With `--exclusive` it gets all, and shares none.
        - A type of GPU, such as `a100`, picks the cards with that name. A type that the node lacks is ignored, and so
          are other generic resources.
        - More CPUs than the node has are cut down, in the `SLURM_CPUS_*` variables too. More RAM than it has is
          refused.
        - Tasks and GPUs must divide evenly among the nodes.
        - `--account` charges the project of that name. If the config has no projects, it is ignored.
        """
        script, asked = self._script, self._resources
        is_exclusive = script.values.get("exclusive") == ""  # with a value, it is about other users
        if options.gpus is None and options.on is None:
            options.gpus = "all" if asked.gpus is None and is_exclusive else asked.gpus
            if options.gpus is None:
                self._note("it names no GPUs, so it gets one. For none, submit it with --gpus 0.")
            elif asked.gpu_types and asked.gpus:
                options.on = self._cards_of_type(home, asked.gpus, options.dry_run)
        elif (asked.tasks or 1) > 1 and asked.gpus not in (None, options.gpus):
            self._note(f"`srun` still starts the {asked.tasks} tasks that the script asks for.")
        if is_exclusive and not isinstance(options.gpus, float):
            options.exclusive = True
        gpus = options.gpus if isinstance(options.gpus, int) else asked.gpus or 1
        options.cpus = options.cpus or asked.cpus(gpus)
        for option, (mib, total_mib) in asked.memory_mib(gpus).items():
            options.mem = options.mem or total_mib or None
            self._variables["SLURM_MEM_PER_NODE" if option == "mem" else _variable(option)] = str(mib)
        options.time = options.time or script.get("time", formats.time_limit_s)
        self._variables |= {_variable(option): str(n) for option, n in asked.given.items()}
        self._variables.pop("SLURM_GRES", None)
        if asked.tasks:
            self._variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(asked.tasks * options.nodes))
        on_each = f"(x{options.nodes})" * (options.nodes > 1)
        self._variables["SLURM_TASKS_PER_NODE"] = f"{asked.tasks or 1}{on_each}"
        if options.nodes > 1 and not script.line_matching(r"^[^#\n]*?(?:srun|mpirun|mpiexec)\b"):
            self._note(
                f"it has no `srun`. As under Slurm, the script runs only on the first of its {options.nodes} nodes, "
                "so put `srun` before what is to run on each."
            )
        cpus = max(1, min(round(options.cpus or 1e6), len(os.sched_getaffinity(0))))
        self._variables |= {"SLURM_CPUS_ON_NODE": str(cpus), "SLURM_JOB_CPUS_PER_NODE": f"{cpus}{on_each}"}
        for option in script.values.keys() & {"account", "partition", "qos", "dependency"}:
            self._variables[_variable(f"job-{option}")] = script.values[option]
        if script.get("open-mode", _appends):
            self._variables["SLURM_OPEN_MODE"] = "a"  # for its steps' files
        if "gpu-bind" in script.values:
            self._variables["SLURM_GPU_BIND"] = script.values["gpu-bind"]

    def _cards_of_type(self, home: Home, gpus: int, is_dry_run: bool) -> list[int] | None:
        """Return the cards to choose from, if only some of the node's are of the script's type."""
        types = self._resources.gpu_types
        can_ask = not home.is_cluster and (answers(home) or not is_dry_run)
        cards = [card for card in call_or_start(home, requests.GPUS, {}) if card["state"] != "lost"] if can_ask else []
        fitting = [int(card["index"]) for card in cards if any(resources.is_of_type(card["name"], t) for t in types)]
        if len(fitting) < gpus:
            self._ignored.append(f"the GPU type {' and '.join(types)}")
        has_others = len(fitting) < len(cards) or (can_ask and lab_has_other_types(home, types))
        return fitting if gpus <= len(fitting) and has_others else None

    def _apply_order(self, options: argparse.Namespace, home: Home) -> None:
        """Fill in what decides when the job may start.

        - `--nice=N` is `--priority -N`. A negative one is ignored.
        - `--array` makes a sweep, which goes on after failures. In a dependency, an array's id stands for all of it.
        """
        script, now = self._script, datetime.datetime.now()
        if options.at is None and (at := script.get("begin", lambda text: formats.begin_at(text, now))):
            options.at = max(0.0, at.timestamp() - now.timestamp())
        options.hold |= "hold" in script.values
        if (nice := script.get("nice", formats.niceness)) and nice < 0:
            self._ignored.append("a negative --nice")
        elif nice and options.priority is None:
            options.priority = -min(nice, MAX_NICE)
        if not any(getattr(options, option) for option in dependencies.OPTIONS.values()):
            needs = script.get("dependency", lambda text: dependencies.parse(text, options.name, home))
            vars(options).update(needs or {})

    def _apply_array(self, options: argparse.Namespace) -> None:
        if not options.array and self._script.get("array", _array_indices) is not None:
            options.array = self._script.values["array"]
        if not options.array:
            return
        options.keep_going = True  # as under Slurm, one task's failure holds no other
        indices = _indices_of(values := sweep.parse_array(options.array)[0])
        if len(indices) < values.count:  # an index that is listed twice runs once
            options.array = ",".join(map(str, indices)) + "".join(options.array.partition("%")[1:])
        steps = {later - earlier for earlier, later in itertools.pairwise(indices)}
        facts = {
            "COUNT": len(indices),
            "MIN": indices[0],
            "MAX": indices[-1],
            "STEP": 1 if len(steps) != 1 else max(steps),
        }
        self._variables |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}

    def _check_files(self, options: argparse.Namespace, is_here: bool) -> None:
        """Refuse an output file that could not be written, such as one on the cluster that the script is from."""
        values = self._script.values
        for option in (each for each in ("output", "error") if values.get(each) and not options.output):
            pattern = values[option]
            path = folder = os.path.abspath(os.path.join(options.cwd or "", pattern))
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            if is_here and (os.path.isdir(path) or not os.access(folder, os.W_OK)):
                problem = "It is a folder" if os.path.isdir(path) else f"You cannot write to {folder}"
                raise self._script.refusal(option, f"{problem}. Change it, or submit with --output")
            if "$" in pattern or pattern.startswith("~"):
                self._note(f"--{option} is taken as it stands, since directives expand neither $ nor ~.")
            if options.array and _has_parameters(options) and "%j" not in pattern.lower():
                self._shares_files = True
                self._note(f"jobs with the same array index append to one --{option} file. Add %j to it.")

    def _note(self, text: str) -> None:
        self._notices.append(f"{self._script.path}: {text}")


def real_sbatch(search_path: str) -> str | None:
    """Return an `sbatch` on the path that is not gpuco's."""
    for path in filter(None, (shutil.which("sbatch", path=folder) for folder in search_path.split(":") if folder)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if b"slurm_command.py" not in file.read(16_384):
                return path
    return None


def misplaced_notice(script: Script) -> str:
    lines = script.misplaced_lines
    return (
        f"{counted(len(lines), '#SBATCH line')} ({ranges_text(lines[:100])}) ignored, as by sbatch. "
        "A directive must start its line, above the first command."
    )


def _has_parameters(options: argparse.Namespace) -> bool:
    return bool(options.param or options.csv)


def _variable(option: str) -> str:
    return f"SLURM_{option.upper().replace('-', '_')}"


def _directory(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError("There is no such directory here. Change it, or submit with --cwd")
    return text


def _appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError("Give append or truncate")
    return text[:1].lower() == "a"


def _array_indices(text: str) -> list[int]:
    try:
        return _indices_of(sweep.parse_array(text)[0])
    except InputError as error:
        problem = str(error).removeprefix(f"--array {text}: ").rstrip(".")
        raise ValueError(problem[0].upper() + problem[1:]) from None


def _indices_of(values: sweep.Values) -> list[int]:
    sweep.check_size(values.count)
    return sorted({int(row[sweep.ARRAY_NAME]) for row in values.axis()})
