"""Finds the launchers that a job visibly runs, and changes its command or its variables for those that need it."""

from __future__ import annotations

import os
import re
import shlex
import sys

from gpuco.client.programs.files import Files
from gpuco.client.programs.launchers import LOCAL_HOSTS, Launcher, accelerate_config, is_within_reach
from gpuco.client.programs.walk import Walk
from gpuco.supervisor.launchers.deepspeed import COMMANDS_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gpuco.client.programs.walk import Call
    from gpuco.supervisor.edits import CommandEdits

ADDED = "GPUCO_LAUNCHER_VARIABLES"  # names them, so that a job which this one submits does not inherit them
FIRST_TORCH_TO_PICK_A_PORT = (2, 13)
BEFORE_DEEPSPEED = (sys.executable, "-I", "-S", os.path.join(COMMANDS_FOLDER, "start_deepspeed.py"))
RENDEZVOUS_VARIABLES = ("PET_MASTER_PORT", "PET_RDZV_ENDPOINT", "PET_RDZV_BACKEND", "PET_STANDALONE", "PET_NNODES")
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MENTIONS_TORCHRUN = re.compile(r"\btorchrun\b|torch\.distributed\.(?:run|launch)\b")


def without_inherited(environment: Mapping[str, str]) -> dict[str, str]:
    """Remove what gpuco gave to the job that submitted this one."""
    added = {ADDED, *environment.get(ADDED, "").split(), *environment.get("GPUCO_PART_VARIABLES", "").split()}
    own = {name: value for name, value in environment.items() if name not in added}
    if "PATH" in own:
        own["PATH"] = ":".join(folder for folder in own["PATH"].split(":") if folder != COMMANDS_FOLDER)
    return own


class Launchers:
    """A job's launchers. Make it in the job's directory. `paths` are the files that its command names."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], paths: Sequence[str], files: Files) -> None:
        self._environment, self._files = environment, files
        self._port_variables: set[str] = set()  # in which a launcher would read the port that it needs
        self._has_own_rendezvous = self._has_scripted_deepspeed = False
        self._typed_deepspeeds: list[tuple[int, int | None]] = []
        self._walk = walk = Walk(argv, os.curdir, environment, self._files)
        self._is_chosen, has_launcher = False, False
        for call in walk.calls():
            self._is_chosen |= any(name in RENDEZVOUS_VARIABLES for name, _ in call.settings)
            if launcher := Launcher.parse(call.words):
                has_launcher = True
                self._note(launcher, call)
            elif call.name == "make":
                self._note_mentions([os.path.join(call.directory, name) for name in MAKEFILES])
        if not has_launcher:
            self._note_mentions([path for path in paths if path.endswith(".py")])

    def edit(self, edits: CommandEdits) -> None:
        """Put gpuco's own step before each call of DeepSpeed in the job's command."""
        for index, offset in self._typed_deepspeeds:
            edits.insert_words(index, offset, BEFORE_DEEPSPEED)

    def variables(self, port: int | None) -> dict[str, str]:
        """Return those to add. A part of a job across nodes has no `port`, since its cluster says where ranks meet."""
        added = self._for_torch(port) if port else {}
        if self._has_scripted_deepspeed:
            added["GPUCO_PYTHON"] = sys.executable
            for name in ("deepspeed", "ds"):  # bash keeps these when a script activates another environment
                added[f"BASH_FUNC_{name}%%"] = f'() {{ {shlex.join(BEFORE_DEEPSPEED)} {name} "$@"; }}'
        added |= {ADDED: " ".join(added)} if added else {}
        path = f"{COMMANDS_FOLDER}:{self._environment.get('PATH', os.defpath)}"
        return added | ({"PATH": path} if self._has_scripted_deepspeed else {})

    def _for_torch(self, port: int) -> dict[str, str]:
        """Return what keeps two jobs from meeting on port 29500.

        - `PET_MASTER_PORT`: The job's port, for a torchrun before 2.13, or one whose version gpuco cannot see. A newer
          one picks a free port by itself, as Lightning does.
        - `PET_RDZV_ENDPOINT`: The job's port on 127.0.0.1, for accelerate, and for torchrun with `--rdzv-backend c10d`.
        - `PET_STANDALONE`, `PET_LOCAL_ADDR`: `1` and 127.0.0.1, if several launchers run side by side. Each then picks
          its own port.
        """
        if self._is_chosen or self._environment.keys() & RENDEZVOUS_VARIABLES or not self._port_variables:
            return {}
        added = {"PET_MASTER_PORT": str(port)} if "PET_MASTER_PORT" in self._port_variables else {}
        if self._has_own_rendezvous:  # which the variables below would override
            return added
        added |= {"PET_RDZV_ENDPOINT": f"127.0.0.1:{port}"} if "PET_RDZV_ENDPOINT" in self._port_variables else {}
        if self._walk.runs_side_by_side:  # one port will not do, so each is to pick its own
            added |= {"PET_STANDALONE": "1", "PET_LOCAL_ADDR": self._environment.get("PET_LOCAL_ADDR", "127.0.0.1")}
        return added

    def _note(self, launcher: Launcher, call: Call) -> None:
        if launcher.name == "deepspeed":
            if call.position and is_within_reach(call, self._walk.changes_path):
                self._typed_deepspeeds.append(call.position)
            else:
                self._has_scripted_deepspeed |= call.words[0] in ("deepspeed", "ds")
        elif launcher.name == "accelerate":
            self._note_accelerate(launcher, call)
        else:
            self._note_torchrun(launcher, call)

    def _note_accelerate(self, launcher: Launcher, call: Call) -> None:
        config = accelerate_config(launcher, call, self._files)[1]
        port, address, machines = (
            launcher.value_of(name) or config.get(name, "")
            for name in ("main_process_port", "main_process_ip", "num_machines")
        )
        if port or address not in LOCAL_HOSTS or machines not in ("", "1"):
            self._has_own_rendezvous = True
        else:  # it gives torchrun port 29500, which only an endpoint overrides
            self._port_variables.add("PET_RDZV_ENDPOINT")

    def _note_torchrun(self, launcher: Launcher, call: Call) -> None:
        has_port = any(launcher.value_of(name) is not None for name in ("master_port", "rdzv_endpoint"))
        is_remote = (launcher.value_of("master_addr") or "") not in LOCAL_HOSTS or launcher.spans_nodes(call.directory)
        if launcher.value_of("standalone") is not None:
            return
        if has_port or is_remote:
            self._has_own_rendezvous = True
        elif launcher.value_of("rdzv_backend") == "c10d":  # two jobs would meet on port 29400, and join each other
            self._port_variables.add("PET_RDZV_ENDPOINT")
        elif self._walk.changes_path or any(" " in name for name in call.wrappers) or not self._picks_a_port(call):
            self._port_variables.add("PET_MASTER_PORT")

    def _note_mentions(self, paths: Sequence[str]) -> None:
        """Serve an old torchrun that a Makefile or a Python program starts. Its options cannot be read there."""
        text = "".join(map(self._files.text, paths))
        if _MENTIONS_TORCHRUN.search(text) and (version := self._torch_of("torchrun", os.curdir)):
            self._port_variables |= {"PET_MASTER_PORT"} if version < FIRST_TORCH_TO_PICK_A_PORT else set()

    def _picks_a_port(self, call: Call) -> bool:
        return self._torch_of(call.words[0], call.directory) >= FIRST_TORCH_TO_PICK_A_PORT

    def _torch_of(self, program: str, directory: str) -> tuple[int, ...]:
        """Return the version of the PyTorch that is installed with this program, or () if there is none to see."""
        path = os.path.join(directory, program) if "/" in program else Files.find(program, self._environment)
        library = os.path.join(os.path.dirname(os.path.dirname(path)), "lib")
        for python in (
            sorted(os.listdir(library)) if path and os.path.isdir(library) and os.access(library, os.R_OK) else ()
        ):
            if python.startswith("python"):
                text = self._files.text(os.path.join(library, python, "site-packages/torch/version.py"))
                if found := re.search(r"""__version__ = ['"](\d+)\.(\d+)""", text):
                    return int(found[1]), int(found[2])
        return ()
