"""The options of sbatch and srun, and a parser that reads a Slurm command's as getopt_long does."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.common.errors import InputError

# "=" marks an option that takes a value, and "?" one that may have a value after "=".
_SHARED = """
    A:account= acctg-freq= bb= bbf= b:begin= D:chdir= cluster-constraint= M:clusters= comment= C:constraint= container=
    container-id= contiguous S:core-spec= cores-per-socket= cpu-freq= cpus-per-gpu= c:cpus-per-task= deadline=
    delay-boot= d:dependency= m:distribution= e:error= x:exclude= exclusive? export= extra= B:extra-node-info= gid=
    gpu-bind= gpu-freq= G:gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= hint= H:hold i:input=
    J:job-name= L:licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network=
    nice? k:no-kill? F:nodefile= w:nodelist= N:nodes= n:ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node=
    ntasks-per-socket= oom-kill-step? open-mode= o:output= O:overcommit s:oversubscribe p:partition= power= prefer=
    priority= profile= propagate? q:qos= Q:quiet reboot reservation= resv-ports? segment= signal= sockets-per-node=
    spread-job switches= test-only thread-spec= threads-per-core= t:time= time-min= tmp= tres-bind= tres-per-task= uid=
    use-min-nodes v:verbose wckey=
"""
_SBATCH_ONLY = """
    a:array= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue? stepmgr
    W:wait wait-all-nodes= wrap=
"""
_SRUN_ONLY = """
    accel-bind= bcast? cpu-bind= X:disable-status epilog= exact het-group= I:immediate? jobid= K:kill-on-bad-exit?
    l:label mpi= msg-timeout= multi-prog overlap E:preserve-env prolog= pty? quit-on-interrupt r:relative= slurmd-debug=
    task-epilog= task-prolog= T:threads= u:unbuffered V:version W:wait= whole x11?
"""
_LIKE_THEIR_VARIABLES = """
    account constraint container cpus-per-gpu error exclusive export gpu-bind gpus gpus-per-node gpus-per-task gres
    input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output partition qos requeue reservation signal
    tres-per-task wait
"""
SBATCH_VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _LIKE_THEIR_VARIABLES.split()}
SBATCH_VARIABLES |= {"SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time"}
_OLDER_NAMES = {
    "tasks": "ntasks",
    "tasks-per-node": "ntasks-per-node",
    "workdir": "chdir",
    "cluster": "clusters",
    "share": "oversubscribe",
    "cpu_bind": "cpu-bind",
    "mem_bind": "mem-bind",
}


class BadOptionError(InputError, ValueError):
    """An option that cannot be read. Slurm's sbatch and srun tell that from a refused job by their exit status."""

    SLURM_STATUS = 255


class OptionTable:
    def __init__(self, program: str, listing: str, remedy: str = "If it is from a cluster's plugin, remove it") -> None:
        """`remedy` is for an option that it lacks."""
        self._program, self._remedy = program, remedy
        self._long: dict[str, str] = {}  # each spelling, and the option's name
        self._short: dict[str, str] = {}
        self._takes: dict[str, str] = {}
        for entry in listing.split():
            letter, _, marked = entry.rpartition(":")
            name = marked.rstrip("=?")
            self._long[name], self._short[letter], self._takes[name] = name, name, marked[len(name) :]
        self._long |= {old: name for old, name in _OLDER_NAMES.items() if name in self._takes}

    def parse(self, words: list[str]) -> tuple[dict[str, str], list[str]]:
        """Return the leading options' values by their full names, and the other words. It raises ValueError."""
        options, rest = dict[str, str](), list(words)
        for name, value in self._take_leading(rest):
            options.pop(name, None)  # so that the order tells which came last
            options[name] = value
        return options, rest

    def parse_all(self, words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
        """Like `parse`, but options may stand anywhere, and each has all the values that it was given."""
        options, others, rest = dict[str, list[str]](), list[str](), list(words)
        while rest:
            for name, value in self._take_leading(rest):
                options.setdefault(name, []).append(value)
            others += [rest.pop(0)] if rest else []
        return options, others

    def value_from(self, name: str, variable: str | None) -> str | None:
        """Return an option's value from the text of its variable, or None if that does not give the option."""
        if variable is None or self._takes[name] == "=":
            return variable or None
        is_set = variable.lower() in ("", "yes", name) or (variable.isdecimal() and variable.strip("0"))
        return "" if is_set else None

    def listing(self) -> str:
        letters = {name: f"-{letter}," for letter, name in self._short.items() if letter}
        values = {"=": "=VALUE", "?": "[=VALUE]", "": ""}
        return "\n".join(f"  {letters.get(n, ''):3} --{n}{values[self._takes[n]]}" for n in sorted(self._takes))

    def _take_leading(self, rest: list[str]) -> Iterator[tuple[str, str]]:
        while rest and rest[0].startswith("-") and rest[0] != "-":
            if (word := rest.pop(0)) == "--":
                break
            for name, value in [self._long_option(word)] if word.startswith("--") else self._short_options(word):
                if value is None and self._takes[name] == "=":
                    if not rest:
                        raise BadOptionError(f"--{name} needs a value. Add one, or remove the option")
                    value = rest.pop(0)
                yield name, value or ""

    def _long_option(self, word: str) -> tuple[str, str | None]:
        spelling, equals, value = word[2:].partition("=")
        begun = {name for each, name in self._long.items() if each.startswith(spelling)}
        names = [self._long[spelling]] if spelling in self._long else sorted(begun)
        if len(names) > 1:
            raise BadOptionError(f"--{spelling} could be --{', --'.join(names[:6])}. Write it in full")
        if not names:
            from difflib import get_close_matches

            close = get_close_matches(spelling[:100], self._long, n=1, cutoff=0.75)
            remedy = f"Did you mean --{close[0]}?" if close else self._remedy
            if self._program == "sbatch" and (own := _own_flag(spelling)):
                remedy = f"It is gpuco's own. Give it to `gpuco submit`, or put it on a line such as `#gpuco {own}`"
            remedy = "Start the container in the script" if spelling.startswith("container-") else remedy
            raise BadOptionError(f"{self._program} has no option --{spelling[:100]}. {remedy}")
        if equals and not self._takes[names[0]]:
            raise BadOptionError(f"--{names[0]} takes no value. Remove it")
        return names[0], value if equals else None

    def _short_options(self, word: str) -> Iterator[tuple[str, str | None]]:
        for after, letter in enumerate(word[1:], 2):
            if letter not in self._short:
                raise BadOptionError(f"{self._program} has no option -{letter}. Check {word[:100]!r}")
            if f"-{word}".partition("=")[0][2:] in self._long and len(word) > 2:
                raise BadOptionError(f"{word[:100]} needs two dashes. Write -{word[:100]}")
            if self._takes[name := self._short[letter]]:
                yield name, word[after:] or None
                return
            yield name, None


def _own_flag(spelling: str) -> str | None:
    """Return the option of `gpuco submit` with that spelling and its kind of value, if a script may have it."""
    from gpuco.client.option import FLAG
    from gpuco.client.option_table import taken_by

    found = (option for option in taken_by("script").values() if option.flag == f"--{spelling}")
    return next((own.flag if own.value is FLAG else f"{own.flag} {own.metavar}" for own in found), None)


SBATCH = OptionTable("sbatch", _SHARED + _SBATCH_ONLY)
SRUN = OptionTable("srun", _SHARED + _SRUN_ONLY)
