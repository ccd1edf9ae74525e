"""Captures commands with all that they would inherit from this process."""

from __future__ import annotations

import os

from gpuco.client import command, git
from gpuco.client.checkout import checkout_of
from gpuco.client.process_limits import soft_limits
from gpuco.client.programs.inspector import Inspector
from gpuco.common.errors import InputError, ShellLineError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

SLURM_COMMANDS = "GPUCO_SLURM_COMMANDS"  # in an sbatch script's job: the folder on its PATH that has these
CHANNEL_SECRET = "GPUCO_CHANNEL_SECRET"  # whoever has it can start processes in the job, on any of its nodes
TERMINAL_ADDRESSES = "GPUCO_TERMINAL_ADDRESSES"  # of a `gpuco run --node`: its port, and its machine's addresses
SLURM_COMMAND_NAMES = ("sbatch", "squeue", "scancel", "sacct", "sinfo", "srun", "scontrol", "sacctmgr", "sshare")


def to_wire(value: str | bytes) -> str:
    """Turn any bytes into text for JSON, whatever the locale at either end."""
    if isinstance(value, str) and value.isascii():
        return value
    try:
        return os.fsencode(value).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # read from a file, and beyond the locale
        return str(value)


def from_wire(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def inherited_environment() -> dict[bytes, bytes]:
    """Return the environment as this process received it. Python adds LC_CTYPE to its own under the C locale."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def shell_command(line: str, environment: Mapping[bytes, bytes]) -> list[str]:
    shell = os.fsdecode(environment.get(b"SHELL", b""))
    usable = os.path.basename(shell) in command.SHELLS and os.access(shell, os.X_OK)
    return [shell if usable else "/bin/sh", "-c", line]


def checkout_fields(directory: str, programs: Iterable[str] = ()) -> dict[str, Any] | None:
    """Return the directory's `Checkout`, if it is in a repository."""
    if not (found := checkout_of(directory, programs)):
        return None
    marks, folder, roots = found
    return {"marks": marks, "folder": to_wire(folder), "roots": list(map(to_wire, roots))}


class Submission:
    """The `jobs` and `context` of a submit request."""

    def __init__(
        self,
        environment: Mapping[bytes, bytes],
        directory: str | None = None,
        checks_programs: bool = True,
        script: str | None = None,
        variables: Mapping[bytes, bytes] | None = None,
    ) -> None:
        """Switch `checks_programs` off for a cluster, where it is the nodes that must have the programs.

        `script` names the jobs' kind, if their commands do not show it. `variables` are those of --env.
        """
        self._checks_programs, self._script, self._variables = checks_programs, script, variables or {}
        environment = {**environment, **self._variables}
        try:
            self.directory = os.path.realpath(directory) if directory else os.getcwd()
        except OSError:
            raise InputError("The current directory no longer exists. Change to one that does.") from None
        if not os.path.isdir(self.directory):
            raise InputError(f"There is no directory {self.directory}. Check the path.")
        self.environment = {name: value for name, value in environment.items() if not _is_for_a_notebook(name, value)}
        for name in (command.HOST_CALL, CHANNEL_SECRET, TERMINAL_ADDRESSES):
            self.environment.pop(name.encode(), None)
        if run_folder := self.environment.pop(b"GPUCO_CODE_RUN", None):  # of the job that submits this one
            self.environment = _without_hook(self.environment, os.path.dirname(os.path.dirname(run_folder)))
        if commands := self.environment.get(SLURM_COMMANDS.encode()):
            self.environment = _without_slurm(self.environment, commands)
        if directory and b"PWD" in environment:
            self.environment[b"PWD"] = os.fsencode(self.directory)
        self.jobs: list[dict[str, Any]] = []
        self.stdin: dict[str, str] | None = None
        self.script_text: str | None = None  # of a script that has no file, as one from sbatch's standard input
        self.templates: dict[str, Any] = {}  # of a sweep's command and name
        self._programs: set[str] = set()
        self._programs_and_scripts: dict[str, None] = {}
        self._files = command.Digests(self.directory)
        self._inspector = Inspector(self.directory, self.environment)

    def add(self, argv: list[str], name: str | None = None, parameters: Mapping[str, str] | None = None) -> None:
        """Add a job, unless its program could not be run."""
        if any("\0" in word for word in (*argv, *(parameters or {}).values())):
            raise InputError("A command cannot hold a NUL character. Check the values that go into it.")
        if self._checks_programs and argv[0] not in self._programs:
            self._check_program(argv[0])
            self._programs.add(argv[0])
        words = command.plain_words(argv)
        script, arguments = command.split_script(words)
        if self._script:
            script, arguments = self._script, [word for word in arguments if word != self._script]
        self._programs_and_scripts |= {words[0]: None, script: None}
        self.jobs.append(
            {
                "argv": [to_wire(word) for word in argv],
                "arguments": [to_wire(word) for word in arguments],
                "program": to_wire(words[0]),
                "script": to_wire(script),
                "files": {to_wire(path): digest for path, digest in self._files.of(words, script).items()},
                "name": name and to_wire(name),
                "parameters": {name: to_wire(value) for name, value in (parameters or {}).items()},
            }
            | self._inspector.fields(self.spelled_out(argv), parameters)
        )

    def add_channel_secret(self) -> str:
        """Give the jobs a new secret, and return it. It must travel nowhere but in their environment."""
        secret = os.urandom(32).hex()
        self.environment[CHANNEL_SECRET.encode()] = secret.encode()
        return secret

    def spelled_out(self, argv: list[str]) -> list[str]:
        """Return a command that does the same, and in which a shell script that has no file can be read."""
        if self.script_text and (script := self._script or command.split_script(argv)[0]) in argv:
            shell, rest = argv[: argv.index(script)], argv[argv.index(script) :]
            if any(os.path.basename(word) in command.SHELLS for word in shell):
                return [*shell, "-c", self.script_text, *rest]
        return argv

    def request(self) -> dict[str, Any]:
        context = {
            "directory": to_wire(self.directory),
            "umask": _umask(),
            "limits": soft_limits(),
            "cpus": sorted(os.sched_getaffinity(0)),
            "niceness": os.getpriority(os.PRIO_PROCESS, 0),
            "environment": {to_wire(name): to_wire(value) for name, value in self.environment.items()},
        }
        if self._variables:
            context["own_variables"] = list(map(to_wire, self._variables))
        if self.stdin:
            context["stdin"] = self.stdin
        if (root := git.find_root(self.directory)) and (commit := git.head_commit(root, os.environ.get("HOME", "/"))):
            context["git_commit"] = commit
        if checkout := checkout_fields(self.directory, self._programs_and_scripts):
            context["checkout"] = checkout
        request = {"jobs": self.jobs, "context": context | self.templates, "token": os.urandom(16).hex()}
        if command.HOST_CALL in os.environ:
            from gpuco.client import host_call

            host_call.current().complete(request, self.directory)
        return request

    def _check_program(self, program: str) -> None:
        search_path = os.fsdecode(self.environment.get(b"PATH", os.fsencode(os.defpath)))
        places = [program] if "/" in program else [os.path.join(folder, program) for folder in search_path.split(":")]
        files = [place for place in places if os.path.isfile(os.path.join(self.directory, place))]
        if any(os.access(os.path.join(self.directory, file), os.X_OK) for file in files):
            return
        if files:
            remedy = "Run `chmod +x` on it, or put its interpreter in front."
            raise InputError(f"{files[0]!r} is not executable. {remedy}")
        problem = f"There is no program {program!r}{'' if '/' in program else ' on your PATH'}."
        if " " in program or "=" in program:
            raise ShellLineError(problem)
        if os.path.isfile(os.path.join(self.directory, program)):
            remedy = f"Write ./{program}, or put its interpreter in front."
        else:
            remedy = "Check the spelling, and that its environment is activated."
        raise InputError(f"{problem} {remedy}")


def _is_for_a_notebook(name: bytes, value: bytes) -> bool:
    """Whether it is Jupyter's own plotting backend, which another environment lacks, and a job has no use for."""
    return name == b"MPLBACKEND" and any(part in value for part in (b"inline", b"ipympl", b"widget"))


def _without_hook(environment: dict[bytes, bytes], store: bytes) -> dict[bytes, bytes]:
    paths = [path for path in environment.get(b"PYTHONPATH", b"").split(b":") if not path.startswith(store + b"/")]
    own = {name: value for name, value in environment.items() if name not in (b"PYTHONPATH", b"GPUCO_SNAPSHOT")}
    return own | {b"PYTHONPATH": b":".join(paths)} if any(paths) else own


def _without_slurm(environment: dict[bytes, bytes], commands: bytes) -> dict[bytes, bytes]:
    """Remove what gpuco gave to the sbatch script's job that submits this one."""
    added = (b"SLURM", b"GPUCO_SLURM_", *(f"BASH_FUNC_{name}%".encode() for name in SLURM_COMMAND_NAMES))
    path = b":".join(folder for folder in environment.get(b"PATH", b"").split(b":") if folder != commands)
    return {name: value for name, value in environment.items() if not name.startswith(added)} | {b"PATH": path}


def capture(argv: list[str], environment: Mapping[bytes, bytes], name: str | None = None) -> dict[str, Any]:
    """Return the request for one job."""
    submission = Submission(environment)
    submission.add(argv, name)
    return submission.request()


def _umask() -> int:
    """Read the umask. `os.umask` does that only by changing it, which another thread could see."""
    with open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    os.umask(umask := os.umask(0o077))
    return umask
