"""The tasks that need libcuda: a probe, a suspension and a restore. Each runs in a child of its own, and gives JSON.

A `site` says which CUDA to use: {} for the system's, or the mock's `folder`, with a stand-in `library` if it has one.
"""

from __future__ import annotations

import json
import os
import sys

from gpuco.devices.cuda.driver import DEVICE_BUSY, OUT_OF_MEMORY, STUB_LIBRARY, CudaError, Driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Result = dict[str, str]

LOCK_TIMEOUT_MS = 10_000  # for the work that the process has submitted to end
NOT_LOADED = "libcuda.so.1 cannot be loaded"


def probe(site: dict[str, Any], uuid: str | None) -> Result:
    """Try CUDA as a job would: on the host, and then on this card. Return the fields of a `ProbeResult`."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    try:
        driver = _open(site)
        driver.initialise()
        if uuid:
            driver.open_first_card()
    except OSError:
        return {"verdict": "unknown", "problem": NOT_LOADED}
    except CudaError as error:
        if error.code in (OUT_OF_MEMORY, DEVICE_BUSY, STUB_LIBRARY):
            return {"verdict": "unknown", "problem": NOT_LOADED if error.code == STUB_LIBRARY else str(error)}
        return {"verdict": "card_fault" if uuid else "host_fault", "problem": str(error)}
    return {"verdict": "works"}


def suspend(site: dict[str, Any], pid: int) -> Result:
    """Move the process's GPU memory into its RAM. After an error, `restore` puts right what can be."""
    try:
        driver = _open(site)
        driver.initialise()
        driver.state_of(pid)
    except (OSError, CudaError) as error:
        return {"state": "untouched", "problem": NOT_LOADED if isinstance(error, OSError) else str(error)}
    try:
        driver.step("Lock", pid, LOCK_TIMEOUT_MS)
        driver.step("Checkpoint", pid)
    except CudaError as error:
        return {"state": "unknown", "problem": str(error)}
    return {"state": "checkpointed"}


def restore(site: dict[str, Any], pid: int, uuid: str, need_mib: int) -> Result:
    """Bring the process back from whatever state it is in. Its state is `no_room` while the card is too full."""
    try:
        driver = _open(site)
        driver.initialise()
        if driver.state_of(pid) == "checkpointed":
            if (free_mib := driver.free_mib(uuid)) is not None and free_mib < need_mib:
                return {"state": "no_room"}
            driver.step("Restore", pid)
        if driver.state_of(pid) == "locked":
            driver.step("Unlock", pid)
        return {"state": driver.state_of(pid)}
    except (OSError, CudaError) as error:
        is_full = isinstance(error, CudaError) and error.code == OUT_OF_MEMORY
        return {"state": "no_room" if is_full else "unknown", "problem": str(error)}


def command_for(task: str, *arguments: object) -> list[str]:
    """Return the command that runs a task, for a process that has threads and so cannot fork."""
    program = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main(*sys.argv[2:])"
    package_folder = __file__.rsplit("/", __name__.count(".") + 1)[0]
    return [sys.executable, "-I", "-S", "-c", program, package_folder, task, json.dumps(arguments)]


def main(task: str, arguments: str) -> None:
    print(json.dumps((probe if task == "probe" else restore)(*json.loads(arguments))))


def _open(site: dict[str, Any]) -> Driver:
    if library := site.get("library"):
        return Driver(library, library)
    if "folder" in site:
        from gpuco.devices.cuda.mock import MockDriver

        return MockDriver(**site)
    return Driver()
