"""Says which files one call in a command may read, and which it clearly writes."""

from __future__ import annotations

import glob
import itertools
import os
import re

from gpuco.client.command import SHELLS, find_shell_line
from gpuco.client.programs.operands import is_installed, module_names, names_in, output_names, read_names
from gpuco.client.programs.variables import is_known

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gpuco.client.programs.walk import Call

MAX_MATCHES = 1000  # of one pattern
# These look at no more than a file's name or status.
READ_NOTHING = re.compile(
    r"[:[]|basename|cd|chmod|date|dirname|du|echo|eval|exit|false|for|ln|ls|mkdir|printf|pushd|readlink|realpath|rm|seq"
    r"|set|sleep|stat|tee|test|touch|trap|true|truncate|wait|which"
)
# What these write, if anything, is named in their call.
WRITE_NOTHING_ELSE = re.compile(
    r"awk|cat|conda|cut|df|env|free|git|grep|head|hostname|id|mamba|micromamba|mktemp|ml|module|nproc|nvidia-smi|printenv"
    r"|pwd|read|scontrol|sed|shift|shuf|sort|source|\.|tail|tr|ulimit|uname|wc|whoami"
)
REWRITING_GIT = {"pull", "checkout", "switch", "apply", "am", "merge", "rebase", "reset", "restore", "revert"}
REWRITING_GIT |= {"cherry-pick", "stash", "submodule", "bisect"}
_AFTER_AN_UNKNOWN_FOLDER = re.compile(r"(?:[$`].*[)}`]|\$\w+)/([^$`]+)", re.DOTALL)


def program_of(call: Call) -> str:
    """Return the path of its program, if that is given by a path and may be the user's own."""
    path = call.path_of(call.words[0]) if call.words and "/" in call.words[0] else ""
    return "" if not path or is_installed(path) else path


def arguments_of(call: Call) -> Iterator[str]:
    """Yield each path that its arguments may give for it to read."""
    if not call.words or READ_NOTHING.fullmatch(call.name):
        return
    python_path = dict(call.settings).get("PYTHONPATH") or call.variables.values.get("PYTHONPATH", "")
    # A script without a path stands where the program would in `uv run train.py`.
    first = 0 if "/" not in call.words[0] and call.name.endswith(".py") else 1
    if call.name in SHELLS and (line := find_shell_line(call.words)):  # the walk goes through its line
        first = line[1] + 1
    yield from _paths(call, (*module_names(call.all_words, python_path), *read_names(call.words[first:])))
    in_rounds = (text for word in call.typed[1:] for text in call.variables.in_each_round(word))
    yield from _paths(call, read_names(list(in_rounds)))


def values_of(call: Call) -> Iterator[str]:
    """Yield each path that it may put into a variable, or give to a wrapper."""
    own = call.words[3:] if call.name == "for" else call.all_words[: len(call.all_words) - len(call.words)]
    return _paths(call, (name for word in own if "/bin/" not in word for name in names_in(word)))


def inputs_of(call: Call) -> Iterator[str]:
    """Yield the paths that the shell opens for it to read."""
    return _paths(call, (file for operator, file in call.redirections if operator == "<"))


def outputs_of(call: Call) -> Iterator[str]:
    """Yield the paths that it writes or removes, where it is a redirection or a well-known program that does so."""
    names = [file for operator, file in call.redirections if ">" in operator and not re.fullmatch(r"\d*-?", file)]
    options = [word for word in call.words[1:] if word.startswith("-")]
    operands = [word for word in call.words[1:] if not word.startswith("-")]
    if call.name in ("tee", "rm", "truncate"):
        names += operands
    elif call.name in ("sed", "perl", "yq") and any(re.match(r"-[a-zA-Z]{0,3}i|--in-?place", each) for each in options):
        names += operands[1:]
    elif call.name in ("cp", "mv", "install", "rsync", "ln") and len(operands) > 1:
        *sources, target = operands[::-1] if "-t" in options and len(operands) == 2 else operands
        names += [target, *(os.path.join(target, os.path.basename(source)) for source in sources)]
        names += sources if call.name == "mv" else ()
    return (path for path in _paths(call, names) if not path.startswith(("/dev/std", "/dev/null", "/dev/fd/")))


def likely_outputs_of(call: Call) -> Iterator[str]:
    """Yield the paths that it is given in options such as --out."""
    return _paths(call, () if READ_NOTHING.fullmatch(call.name) else output_names(call.words[1:]))


def may_write_unnamed_files(call: Call) -> bool:
    """Whether it may, as `make` and `tar` do. The walk goes through a line of shell itself."""
    return not (WRITE_NOTHING_ELSE.fullmatch(call.name) or (call.name in SHELLS and find_shell_line(call.words)))


def folders_copied_by(call: Call) -> list[str]:
    """Return the folders that it copies or packs whole."""
    operands = [word for word in call.words[1:] if not word.startswith("-")]
    packs = call.name == "zip" or (
        call.name == "tar" and bool(re.match(r"-?[a-zA-Z]*c|--create", "".join(call.words[1:2])))
    )
    sources = operands[:-1] if call.name in ("cp", "rsync", "scp") else operands[1:] if packs else []
    return [path for path in _paths(call, sources) if os.path.isdir(path)]


def rewrites_files(call: Call) -> bool:
    """Whether it may change any file, as `git pull` does."""
    if call.name == "git":
        words = [
            word for before, word in itertools.pairwise(call.words) if word[:1] != "-" and before not in ("-C", "-c")
        ]
        only_looks = words[1:2] in (["list"], ["show"], ["status"], ["create"])
        return bool(words) and words[0] in REWRITING_GIT and not only_looks
    return call.name == "patch" or (
        call.name in ("hg", "svn", "dvc") and bool({"update", "up", "pull", "checkout"} & set(call.words))
    )


def _paths(call: Call, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        path = call.path_of(name)
        if not is_known(name) and name in path and (found := _AFTER_AN_UNKNOWN_FOLDER.fullmatch(name)):
            path = os.path.join(os.path.dirname(call.script) or call.directory, found[1])
        yield path
        if call.is_in_shell and re.search(r"[*?]|\[.+\]", name):
            yield from sorted(itertools.islice(glob.iglob(path), MAX_MATCHES))
