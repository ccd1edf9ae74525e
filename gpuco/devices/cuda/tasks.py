"""The tasks that need libcuda. Each runs in a child of its own, and gives JSON.

A `site` says which CUDA to use: {} for the system's, a stand-in `library`, or the mock's `folder`.
"""

from __future__ import annotations

import json
import os
import signal
import sys

from gpuco.common.limits import RESTORE_MARGIN_MIB
from gpuco.devices.cuda.driver import (
    DEVICE_BUSY,
    OUT_OF_MEMORY,
    STUB_LIBRARY,
    UNKNOWN,
    CudaError,
    Driver,
)
from gpuco.devices.mock_faults import DriverFault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Result = dict[str, Any]

LOCK_TIMEOUT_MS = 10_000  # for the work that the process has submitted to end
TOUCHED = b" "  # printed before the first call that changes a process, so that it shows after a hang or a crash too
NOT_LOADED = "libcuda.so.1 cannot be loaded"


def probe(site: dict[str, Any], uuid: str | None) -> Result:
    """Try CUDA as a job would: on the host, and then on this card. Return the fields of a `ProbeResult`."""
    try:
        driver = _open(site, uuid)
        if uuid:
            driver.open_first_card()
    except OSError:
        return {"verdict": "unknown", "problem": NOT_LOADED}
    except CudaError as error:
        if error.code in (OUT_OF_MEMORY, DEVICE_BUSY, STUB_LIBRARY):
            return {"verdict": "unknown", "problem": NOT_LOADED if error.code == STUB_LIBRARY else str(error)}
        return {"verdict": "card_fault" if uuid else "host_fault", "problem": str(error)}
    return {"verdict": "works"}


def suspend(site: dict[str, Any], pid: int, uuid: str, held_mib: int) -> Result:
    """Move the process's GPU memory into its RAM. After an error, `restore` puts right what can be."""
    try:
        driver = _open(site)
        driver.state_of(pid)
        os.write(1, TOUCHED)
        driver.step("Lock", pid, LOCK_TIMEOUT_MS)
        free_mib = driver.free_mib(uuid)  # only now has the process stopped growing
        if free_mib is not None and free_mib < RESTORE_MARGIN_MIB:
            driver.step("Unlock", pid)
            return {"state": "refused", "problem": f"its card has only {free_mib} MiB to spare for its return"}
        driver.step("Checkpoint", pid)
        if free_mib is not None and (vacated_mib := driver.free_mib(uuid) or 0) > free_mib:
            # Another process may have taken memory meanwhile, but no more can be asked than the card has now.
            held_mib = max(vacated_mib - free_mib, min(held_mib, vacated_mib - RESTORE_MARGIN_MIB))
    except (OSError, CudaError) as error:
        return {"problem": _problem_of(error)}
    return {"state": "checkpointed", "held_mib": held_mib}


def try_suspension(site: dict[str, Any], uuid: str) -> Result:
    """Suspend and restore a throwaway process on the card. Its state is `untouched` if nothing could be tried."""
    if "folder" in site:  # the mock knows only processes that have a workload
        is_broken = os.path.exists(os.path.join(site["folder"], DriverFault.RESTORES_FAIL))
        return {"state": "unknown", "problem": str(CudaError(UNKNOWN))} if is_broken else {"state": "running"}
    (told_out, told_in), (lifeline_out, lifeline_in) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:  # before CUDA is initialised, which a fork does not survive
        try:
            os.close(1)
            os.close(lifeline_in)
            os.write(told_in, _hold_card(site, uuid).encode())
            os.read(lifeline_out, 1)
        finally:
            os._exit(0)
    os.close(told_in)
    try:
        if (problem := os.read(told_out, 1000).decode() or "CUDA crashed") != "held":
            return {"state": "untouched", "problem": problem}
        if (result := suspend(site, pid, uuid, 0)).get("state") != "checkpointed":
            return result
        result = restore(site, pid, uuid, result["held_mib"])
        return {"problem": "the driver says that the process has failed"} | result
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _hold_card(site: dict[str, Any], uuid: str) -> str:
    try:
        _open(site, uuid).open_first_card()
    except (OSError, CudaError) as error:
        return _problem_of(error)
    return "held"


def restore(site: dict[str, Any], pid: int, uuid: str, held_mib: int) -> Result:
    """Bring the process back from whatever state it is in."""
    try:
        driver = _open(site)
        if driver.state_of(pid) == "checkpointed":
            free_mib, need_mib = driver.free_mib(uuid), held_mib + RESTORE_MARGIN_MIB
            if free_mib is not None and free_mib < need_mib:
                problem = f"it needs {need_mib} MiB with a margin, and its card has {free_mib} MiB free"
                return {"state": "untouched", "problem": problem}
            os.write(1, TOUCHED)
            driver.step("Restore", pid)
        if driver.state_of(pid) == "locked":
            os.write(1, TOUCHED)
            driver.step("Unlock", pid)
        return {"state": driver.state_of(pid)}
    except (OSError, CudaError) as error:
        is_full = isinstance(error, CudaError) and error.code == OUT_OF_MEMORY
        return {"problem": str(error)} | ({"state": "untouched"} if is_full else {})


def result_of(output: bytes) -> Result:
    """Read what a move or a trial printed. Without a state of its own, it is `untouched` or `unknown`."""
    result: Result = {"state": "unknown" if output.startswith(TOUCHED) else "untouched"}
    try:
        return result | dict(json.loads(output))
    except ValueError:
        return result | {"problem": "the driver did not answer in time"}


def command_for(task: str, *arguments: object) -> list[str]:
    """Return the command that runs a task, for a process that has threads and so cannot fork."""
    program = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main(*sys.argv[2:])"
    package_folder = __file__.rsplit("/", __name__.count(".") + 1)[0]
    return [sys.executable, "-I", "-S", "-c", program, package_folder, task, json.dumps(arguments)]


def main(task: str, arguments: str) -> None:
    print(json.dumps((probe if task == "probe" else restore)(*json.loads(arguments))))


def _problem_of(error: OSError | CudaError) -> str:
    return NOT_LOADED if isinstance(error, OSError) else str(error)


def _open(site: dict[str, Any], uuid: str | None = None) -> Driver:
    """Initialise CUDA with this card or with all, whatever cards the agent was started with."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    if "folder" in site:
        from gpuco.devices.cuda.mock import MockDriver

        driver: Driver = MockDriver(**site)
    else:
        driver = Driver(site["library"], site["library"]) if site else Driver()
    driver.initialise()
    return driver
