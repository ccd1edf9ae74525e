"""Ends what a signal to the job's processes would not reach: its container, and its work in an MPS server."""

from __future__ import annotations

import contextlib
import os
import re
import signal

from gpuco.client.programs.files import Files
from gpuco.client.submission import from_wire
from gpuco.devices.cuda import mps_control
from gpuco.supervisor import processes, savers
from gpuco.supervisor.helpers import run_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Spec

TIMEOUT_S = 10.0  # real time
PODMAN_PAUSE = ("catatonit -P", "podman pause")  # it serves all of a user's containers, and outlives the first


class Attachments:
    def __init__(self, spec: Spec) -> None:
        """Call it before the job starts, as its user. It has a container's engine write the container's id."""
        self.has_container = bool(spec.get("container"))
        self._spec, self._container_id, self._folder = spec, "", ""
        self._is_killed, self._ended_clients = False, set[int]()
        self.id_path = b""
        if container := spec.get("container"):
            if not (path := container["cidfile"]):
                path = self._new_id_path(container["engine"], container["engine_program"])
                spec["argv"].insert(container["options_at"], f"--cidfile={path}")
            self.id_path = os.path.abspath(from_wire(path))
            if os.path.exists(self.id_path):  # an older container's, so the engine refuses to start
                self.id_path = b""

    def container_id(self) -> str | None:
        if self.id_path and not self._container_id:
            with contextlib.suppress(OSError), open(self.id_path, errors="replace") as file:
                self._container_id = text if re.fullmatch(r"\w{12,64}", text := file.read(100).strip()) else ""
        return self._container_id or None

    def has_only_outsiders_left(self) -> bool:
        """Whether every process of a container's job has ended. The engine may leave one that is not the job's."""
        if not self.has_container:
            return False
        family = processes.family()
        processes.outsiders |= {each.pid for each in family if savers.describe(each).endswith(PODMAN_PAUSE)}
        return all(each.pid in processes.outsiders for each in family)

    def before_ending(self, targets: list[processes.Process], kill: bool) -> None:
        """End the MPS work of the processes that the signal is about to end at once."""
        doomed = {each.pid for each in targets if kill or not savers.handles(each, signal.SIGTERM)}
        doomed -= self._ended_clients
        if doomed and os.path.exists(from_wire(mps_control.pid_file(self._spec["environment"]))):
            self._ended_clients |= doomed
            mps_control.terminate_clients(doomed, self._run)

    def kill_container(self) -> bool:
        """Kill the job's container, unless that has been done. Return whether it was tried now."""
        if self._is_killed or not (container_id := self.container_id()):
            return False
        self._is_killed = True
        self._run([*self._spec["container"]["engine"], "kill", container_id], b"")
        return True

    def remove_files(self) -> None:
        if self._folder:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder}/id")
            with contextlib.suppress(OSError):
                os.rmdir(self._folder)

    def _new_id_path(self, engine: list[str], program: str) -> str:
        """Return where the engine can write the container's id. A snap has a /tmp of its own."""
        environment, name, parent = self._spec["environment"], f"gpuco-{os.urandom(8).hex()}", "/tmp"
        found = program if "/" in program else Files.find(program, environment)
        if found and os.path.basename(os.path.realpath(found)) == "snap":
            if any(os.path.basename(word) in ("sudo", "doas") for word in engine):
                return f"/var/snap/{os.path.basename(program)}/common/{name}"
            parent = os.path.join(environment.get("HOME", "/"), "snap", os.path.basename(program), "common")
        self._folder = os.path.join(parent, name)
        os.makedirs(self._folder, 0o700)
        return f"{self._folder}/id"

    def _run(self, argv: list[str], stdin: bytes) -> bytes:
        environment = {from_wire(name): from_wire(value) for name, value in self._spec["environment"].items()}
        return run_command(argv, stdin, environment, TIMEOUT_S)
