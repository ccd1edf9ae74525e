"""Works out the command that a user would type for one run of the sweep that this process is launching."""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuco.client.main_script import interpreter_options
from gpuco.client.submission import inherited_environment

ABOUT_THE_SWEEP = re.compile(r"[+~]*hydra[./](launcher|sweeper|sweep|mode)\b")
SWEEP_MODE, RUN_MODE = "hydra.mode=MULTIRUN", "hydra.mode=RUN"


@dataclass
class Program:
    file: str
    start: list[str]  # Python and its options, and the script or `-m MODULE`
    arguments: list[str]  # as they were typed
    directory: str
    environment: Mapping[bytes, bytes]  # from before the script's top level ran, which it does again in each job

    def command(self, task_overrides: Sequence[str], hydra_overrides: Sequence[str], own: Sequence[str]) -> list[str]:
        """Return the command with a run's `own` overrides in place of the sweep's."""
        overrides = [*own, *(each for each in hydra_overrides if not ABOUT_THE_SWEEP.match(each))]
        if SWEEP_MODE not in hydra_overrides:  # then the config asks for a sweep, also in ranks that Lightning starts
            overrides.append(RUN_MODE)
        words = [word for word in self.arguments if not _asks_for_a_sweep(word)]
        typed = {*task_overrides, *hydra_overrides}
        first = next((at for at, word in enumerate(words) if word in typed), len(words))
        return [*self.start, *words[:first], *overrides, *(word for word in words[first:] if word not in typed)]


def program_that_calls(task_function: Any) -> Program | None:
    """Return this process's program, if running it again would lead to the same `@hydra.main` function.

    That is not so in a notebook or a test, or where the sweep was started through Hydra's classes.
    """
    namespace = getattr(inspect.unwrap(task_function), "__globals__", {})
    if namespace.get("__name__") != "__main__":
        namespace = vars(sys.modules["__main__"])
    file, spec = namespace.get("__file__"), namespace.get("__spec__")
    if not (file and _is_run_from(file, namespace) and _is_called_by_hydra_main(task_function)):
        return None
    typed = sys.orig_argv[1:]
    if _is_in_a_test():
        return None
    if spec and spec.name != "__main__":
        names = (spec.name, spec.name.removesuffix(".__main__"))
        at = next((at for at, word in enumerate(typed) if word.removeprefix("-m") in names), None)
        target, directory = ["-m", names[1]], _first_directory_of_a_module()
    else:
        path = os.path.dirname(file) if spec else file  # `python FOLDER` has a spec
        at = next((at for at, word in enumerate(typed) if word == path or path.endswith(f"/{word}")), None)
        target = [path if at is None else typed[at]]
        directory = path.removesuffix(target[0]) or os.getcwd()  # Python has put the first one before the script
    arguments = sys.argv[1:] if at is None else typed[at + 1 :]
    start = [sys.executable, *interpreter_options(), *target]
    return Program(file, start, arguments, directory, inherited_environment() or os.environb)


def _asks_for_a_sweep(word: str) -> bool:
    """The script's own parser may have taken a `-m` out of `sys.argv`, and Hydra's takes abbreviations."""
    return word in sys.argv and (word == "-m" or (word.startswith("--m") and "--multirun".startswith(word)))


def _first_directory_of_a_module() -> str:
    """`python -m` puts it on the import path, and the script may have left it since."""
    by_the_shell = os.path.realpath(os.environ.get("PWD", "."))
    return by_the_shell if os.getcwd() not in sys.path and by_the_shell in sys.path else os.getcwd()


def _is_run_from(file: str, namespace: Mapping[str, Any]) -> bool:
    return file != "<stdin>" and any(
        frame.f_globals is namespace and frame.f_code.co_filename == file for frame in _frames()
    )


def _is_called_by_hydra_main(task_function: Any) -> bool:
    return any(
        frame.f_globals.get("__name__") == "hydra.main" and frame.f_locals.get("task_function") is task_function
        for frame in _frames()
    )


def _is_in_a_test() -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(("_pytest.", "unittest.")) for frame in _frames())


def _frames() -> list[Any]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]
