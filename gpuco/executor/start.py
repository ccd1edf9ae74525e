"""A worker's first message: what it takes over from its client, as a child does under multiprocessing's `spawn`."""

from __future__ import annotations

import multiprocessing
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from gpuco.client.main_script import MainScript


class Start:
    def __init__(self, script: MainScript | None, idle_s: float, directory: str | None) -> None:
        """`directory` is the client's, if the worker has another. The script's top level expects to run there."""
        self.idle_s, self._script, self._directory = idle_s, script, directory
        self._import_path, self._argv = absolute_import_path(), list(sys.argv)
        self._key = bytes(multiprocessing.current_process().authkey)  # for the proxies of the client's managers

    def apply(self) -> None:
        """Make this process like its client.

        If your script submits its calls under `if __name__ == "__main__":`, a worker imports it as `__mp_main__`, as
        `ProcessPoolExecutor` does with `spawn`. So a seed that is set at its top level holds there too. The worker's
        own children, such as DataLoader workers, start with `spawn`. With `cwd`, the import runs in your directory, and
        the calls in that one.

        Without that guard, and from a notebook, `python -c` or standard input, a worker runs none of your script. Set
        seeds and other state of the process in the initializer.

        Either way it has your `sys.path`, `sys.argv` and Python's options, such as `-O`. It keeps its cards, even if
        the script sets `CUDA_VISIBLE_DEVICES`.
        """
        sys.path[:], sys.argv[:] = self._import_path, self._argv
        process = multiprocessing.current_process()
        process.name, process.authkey = f"SpawnProcess-{os.environ['GPUCO_JOB_ID']}", self._key
        if self._script:
            own_directory = os.getcwd()
            os.chdir(self._directory or own_directory)
            self._script.import_as_main()
            if self._directory:
                os.chdir(own_directory)
        else:
            main = sys.modules["__main__"] = ModuleType("__main__")  # for the client's globals
            # Without this, `spawn` would run the script once a function has brought its `__file__` along.
            main.__spec__ = ModuleSpec("__main__", None)


def absolute_import_path() -> list[str]:
    return list(map(os.path.abspath, sys.path))
