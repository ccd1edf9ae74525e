"""Puts the hook in place as Python starts.

- A job's Python, from 3.8 on, imports, opens and lists the kept files as they were submitted. That holds even if you
  have renamed or deleted them. A module that you added later is absent.
- Your own `sitecustomize` still runs.
- Programs other than Python that it starts, such as a C or CUDA build, get your files as they are now. So does a module
  of another repository that the job adds to `sys.path`. `show` names those that had changed.
- Compiled code, `io.FileIO` and git also get them as they are now, and `show` cannot tell.
"""

from __future__ import annotations

import os
import posix
import sys

from . import children, imports, listing, main_script, opening, stand_ins, writing
from .files import Files
from .marks import Marks
from .view import RUN_VARIABLE, SETTINGS_FILE, View


def start(hook_folder: str) -> None:
    run_folder = os.environ.get(RUN_VARIABLE)
    if not run_folder or not posix.access(f"{run_folder}/{SETTINGS_FILE}", os.R_OK) or _is_gpuco():
        return
    try:
        files = Files(View(run_folder))
        marks = Marks(files)
        imports.install(files)
        listing.install(files)
        opening.install(files, marks)
        writing.install(files, marks)
        children.install(files, marks, hook_folder)
        stand_ins.replace_earlier_references()
        main_script.install(files)
    except Exception as error:  # `site` would go on, with whatever code is there now
        remedy = "`gpuco retry` runs the code as it is now."
        os.write(2, os.fsencode(f"gpuco: cannot read the submitted code: {error}. {remedy}\n"))
        os._exit(1)
    # Python empties the modules that it knows of as it ends, and a finalizer may still open a file then.
    for name in [name for name in sys.modules if name.startswith(f"{__package__}.")]:
        del sys.modules[name]


def _is_gpuco() -> bool:
    """Whether this is gpuco's own command, which submits and compares the real files."""
    arguments: list[str] = getattr(sys, "argv", None) or [""]
    if arguments[0] == "-m":
        return getattr(sys, "orig_argv", [])[-len(arguments) :][:1] in (["gpuco"], ["-mgpuco"])
    return arguments[0].rpartition("/")[2] == "gpuco"
