"""Imports the script that this process runs in a job, as multiprocessing's `spawn` does in a child."""

from __future__ import annotations

import contextlib
import dis
import importlib.util
import marshal
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, ModuleType

from gpuco.client import main_guard
from gpuco.client.programs.variables import VISIBLE

NAME_ON_IMPORT = "__mp_main__"  # which importing multiprocessing makes another name of this process's `__main__`
MAIN_NAMES = ("__main__", NAME_ON_IMPORT)

is_being_imported = False
_imported: MainScript | None = None


class MainScript:
    """It holds the code that this process runs, since the file may have been edited by now."""

    def __init__(self, main: ModuleType, code: CodeType) -> None:
        self._path, self._code = os.path.abspath(code.co_filename), marshal.dumps(code)
        self._module_name = main.__spec__ and main.__spec__.name  # after `python -m`
        self.names, guarded_names = map(_assigned_names, main_guard.split(code))  # that an import assigns
        self._lasting_names = self.names - guarded_names

    def defines(self, value: object) -> bool:
        """Whether it is a function or a class that is found by its name where the script was imported."""
        names = getattr(value, "__qualname__", "").split(".")
        if getattr(value, "__module__", None) not in MAIN_NAMES or names[0] not in self._lasting_names:
            return False
        found: object = sys.modules["__main__"]
        for name in names:
            found = getattr(found, name, None)
        return found is value

    def import_as_main(self) -> None:
        """Run all of it but what its guard holds, and make it this process's `__main__`."""
        global is_being_imported, _imported
        main = sys.modules["__main__"] = sys.modules[NAME_ON_IMPORT] = ModuleType(NAME_ON_IMPORT)
        main.__file__, is_being_imported = self._path, True
        try:
            with _cards_kept():
                if self._module_name:
                    main.__package__ = self._module_name.rpartition(".")[0]
                    is_in_a_folder = self._module_name == "__main__"  # as in `python FOLDER`
                    main.__spec__ = None if is_in_a_folder else importlib.util.find_spec(self._module_name)
                exec(marshal.loads(self._code), vars(main))
        finally:
            is_being_imported = False
        _imported = self
        multiprocessing.set_start_method("spawn", force=True)


def guarded_script() -> MainScript | None:
    """Return the main script if it is now under its guard, so that importing it would not lead here again."""
    if _imported:
        return _imported
    main = sys.modules["__main__"]
    frames = [frame for frame in _main_threads_frames() if frame.f_globals is vars(main)]
    # The code of a notebook's cell, of `python -c` and of standard input is from no file.
    path = getattr(main, "__file__", None)
    if not frames or (code := frames[-1].f_code).co_name != "<module>" or code.co_filename != path or path == "<stdin>":
        return None
    return MainScript(main, code) if any(map(main_guard.is_under_guard, frames)) else None


def interpreter_options() -> list[str]:
    """Return this Python's options, such as -O, but for those that would keep a job from its submitted code."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [option for option in options if option not in ("-I", "-E", "-S")]


def _main_threads_frames() -> Iterator[FrameType]:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        yield frame
        frame = frame.f_back


def _assigned_names(instructions: Iterable[dis.Instruction]) -> set[str]:
    return {each.argval for each in instructions if each.opname in ("STORE_NAME", "STORE_GLOBAL")}


@contextlib.contextmanager
def _cards_kept() -> Iterator[None]:
    """Keep the cards that the job was given, even from a script that picks its own and at once starts CUDA."""
    given, putenv = os.environ.get(VISIBLE), os.putenv
    if given is None:
        yield
        return
    os.putenv = lambda name, value: None if os.fsdecode(name) == VISIBLE else putenv(name, value)
    try:
        yield
    finally:
        os.putenv = putenv
        os.environ[VISIBLE] = given
