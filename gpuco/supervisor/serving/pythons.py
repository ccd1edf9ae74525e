"""Tells whether a call runs Python, and keeps the hook in its PYTHONPATH."""

from __future__ import annotations

import os
import re
import shlex

from gpuco.client.programs.wrappers import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.walk import Call

_INTERPRETER = re.compile(
    r"(?:python|pypy)[\d.]*[tdm]?|\$\{?\w*PY\w*(?::?-.*)?\}?|\$\((?:which|command -v) python[\d.]*\)"
)
_TOO_OLD = re.compile(r"python(?:2(?:\.\d)?|3\.[0-7])m?")
# For these there is often no file to look into, since the job has yet to activate their environment.
_WRITTEN_IN_PYTHON = re.compile(
    r"torchrun|accelerate(?:-launch)?|deepspeed|ds|horovodrun|colossalai|composer|fabric|lightning|litgpt|tune|axolotl"
    r"|ipython3?|jupyter(?:-\w+)?|papermill|pytest|snakemake|wandb|mlflow|ray|vllm|yolo|mim|fairseq-\w+|lm[-_]eval|trl"
    r"|llamafactory-cli|swift|gpuco|pip3?|.*\.py"
)
_PROFILERS = re.compile(r"nsys|ncu|nvprof|compute-sanitizer|gdb|cuda-gdb|strace|perf|valgrind|py-spy|chrt|prlimit")


def interpreter_of(call: Call, search_path: str, files: Files) -> list[str] | None:
    """Return the words that start its Python, as far as they are known, or None if it runs something else."""
    words = call.words
    if _PROFILERS.fullmatch(call.name):
        starts = (at for at, word in enumerate(words) if _is_known_python(name_of(word)))
        words = words[next(starts, 0) :]
    program, name = words[0], name_of(words[0])
    own_environment = f"{call.directory}/.venv/bin:" if "uv run" in call.wrappers else ""
    path = call.path_of(program) if "/" in program else files.find(program, {"PATH": own_environment + search_path})
    if _INTERPRETER.fullmatch(name):
        return [os.path.realpath(path) if os.path.isfile(path) else name, *words[1:]]
    first_line = files.interpreter_of(path) if "/" in program else _installed_first_line(path)
    if starts_at := [at for at, word in enumerate(first_line) if _INTERPRETER.fullmatch(name_of(word)) or word == "uv"]:
        return first_line[starts_at[0] :]
    is_given_a_script = "$" in name and any(word.endswith(".py") for word in words[1:3])
    return ["python"] if _WRITTEN_IN_PYTHON.fullmatch(name) or is_given_a_script else None


def ignores_the_hook(interpreter: Sequence[str]) -> bool:
    words = iter(interpreter[1:])
    for word in words:
        if not word.startswith("-") or not (letters := re.match(r"-([a-zA-Z]*?)([cmWX]|$)(.*)", word)):
            break
        if re.search("[IES]", letters[1]):
            return True
        if letters[2] in ("c", "m"):
            break
        if letters[2] and not letters[3]:
            next(words, "")
    return bool(_TOO_OLD.fullmatch(name_of(interpreter[0])))


def around_assignment(word: str, hook_folder: str) -> tuple[str, str]:
    """Return the shell code for before and after an assignment, so that it gives the hook and then its value by hand.

    That value is worked out without the hook. Where the user has no PYTHONPATH, `$PYTHONPATH:lib` has an empty entry,
    which stands for the working directory, and many programs depend on that.
    """
    hook = shlex.quote(hook_folder)
    without_hook = "".join(f"PYTHONPATH=${{PYTHONPATH{change}}}; " for change in ("-", f"#{hook}", "#:"))
    before = f'PYTHONPATH="$({{ set +x; }} 2>/dev/null; {without_hook}'
    is_quoted = not word.startswith("PYTHONPATH")
    return before + "export " * is_quoted, f'; printf %s {hook}"${{PYTHONPATH:+:$PYTHONPATH}}")"'


def before_command(hook_folder: str) -> str:
    """Return the shell code that gives one command the hook again."""
    return f'PYTHONPATH={shlex.quote(hook_folder)}"${{PYTHONPATH:+:$PYTHONPATH}}" '


def _is_known_python(name: str) -> bool:
    return bool(_INTERPRETER.fullmatch(name) or _WRITTEN_IN_PYTHON.fullmatch(name))


def _installed_first_line(path: str) -> list[str]:
    """Return the words of its #! line. Where that would be too long, pip writes a line of shell that starts Python."""
    try:
        with open(path, "rb") as file:
            head = os.fsdecode(file.read(1024))
    except OSError:
        return []
    found = re.match(r"#!(?:/bin/sh\n'''exec')?(.*)", head)
    return [word.strip("'\"") for word in found[1].split()] if found else []
