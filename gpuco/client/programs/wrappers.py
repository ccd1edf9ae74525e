"""Looks behind the programs that only run another, such as `sudo`, `env` and `uv run`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_CONDA = "-n --name -p --prefix --cwd -r --root-prefix"
_APPTAINER = "-B --bind --env --env-file -H --home --pwd --cwd -o --overlay -W --workdir --mount"
_MPI = "-n -np -N -H -host --host -hostfile --hostfile -f -ppn -x --bind-to --map-by"
# Each wrapper's options that take a value, and the number of its own operands
WRAPPERS = {
    "sudo": ("-u --user -g --group -C -D --chdir -h -p -r -t -T -U", 0),
    "doas": ("-u -C", 0),
    "env": ("-u --unset -C --chdir", 0),
    "exec": ("-a", 0),
    "command": ("", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "unbuffer": ("", 0),
    "time": ("-f --format -o --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c --class -n --classdata", 0),
    "stdbuf": ("-i -o -e", 0),
    "timeout": ("-s --signal -k --kill-after", 1),
    "taskset": ("", 1),
    "flock": ("-w --timeout -E", 1),
    "numactl": ("-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --max-procs --max-args", 0),
    "parallel": ("-j --jobs -P -a -n -N --colsep --joblog --results --delay --halt", 0),
    "xvfb-run": ("-s -n -e -f --server-args", 0),
    "srun": ("-n -N -c -G -o -e -J -p -t -w --ntasks --nodes --cpus-per-task --gpus --gres --jobid --export", 0),
    "mpirun": (_MPI, 0),
    "mpiexec": (_MPI, 0),
    "uv run": (
        "-p --python -w --with --with-requirements --with-editable --extra --group --project --directory --package "
        "--env-file --index",
        0,
    ),
    "poetry run": ("", 0),
    "pdm run": ("-p --project", 0),
    "pipenv run": ("", 0),
    "pixi run": ("-e --environment --manifest-path", 0),
    "conda run": (_CONDA, 0),
    "mamba run": (_CONDA, 0),
    "micromamba run": (_CONDA, 0),
    "apptainer exec": (_APPTAINER, 1),
    "apptainer run": (_APPTAINER, 1),
    "singularity exec": (_APPTAINER, 1),
    "singularity run": (_APPTAINER, 1),
}


def name_of(program: str) -> str:
    return program.rpartition("/")[2]


def is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.removesuffix("+").isidentifier()


class Unwrapped:
    """A command's wrappers, the variables that they set, and the position of the program that they run."""

    def __init__(self, words: Sequence[str]) -> None:
        self.wrappers: dict[str, Sequence[str]] = {}  # with their words
        self.settings: list[tuple[str, str | None]] = []  # None unsets
        self.identity: list[str] = []  # the words that only say as whom the program runs, and with which variables
        self.position, self.directory = 0, ""  # in which they run it, if not in their own
        while rest := words[self.position :]:
            name = name_of(rest[0])
            name = name if name in WRAPPERS else " ".join((name, *rest[1:2]))
            if is_assignment(rest[0]):
                self._set(rest[0])
                self.identity.append(rest[0])
                self.position += 1
            elif name in WRAPPERS and not (name == "command" and rest[1:2] in (["-v"], ["-V"])):
                self.wrappers[name] = own = rest[: self._length(name, rest)]
                self.identity += own if name in ("sudo", "doas", "env") else ()
                self.position += len(own)
            else:
                break

    def _length(self, name: str, words: Sequence[str]) -> int:
        valued, operands = WRAPPERS[name]
        at = len(name.split())
        for option, value, length in leading_options(words[at:], valued.split()):
            at += length
            if name == "env" and option in ("-u", "--unset"):
                self.settings.append((value, None))
            elif option in ("--chdir", "--directory", "--cwd") or (name, option) == ("env", "-C"):
                self.directory = value
            elif option in ("--env", "--export", "-x"):
                for each in _assignments_in(value):
                    self._set(each)
        return at + operands

    def _set(self, assignment: str) -> None:
        name, _, value = assignment.partition("=")
        self.settings.append((name, value))


def leading_options(words: Sequence[str], valued: Sequence[str]) -> Iterator[tuple[str, str, int]]:
    """Yield the name, the value and the number of words of each option before the first operand."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        name, equals, value = words[at].partition("=")
        length = 2 if name in valued and not equals and words[at + 1 :] else 1
        if name not in valued and name[:2] in valued:  # as in -n5
            name, value = name[:2], words[at][2:]
        yield name, words[at + 1] if length == 2 else value, length
        at += length


def _assignments_in(listed: str) -> list[str]:
    """Split `A=1,B=2,3` into its two assignments."""
    found: list[str] = []
    for part in listed.split(","):
        if is_assignment(part):
            found.append(part)
        elif found:
            found[-1] += f",{part}"
    return found
