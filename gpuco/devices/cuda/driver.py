"""Calls libcuda. Use it only in a short-lived process: once CUDA is initialised, it holds on to the driver."""

from __future__ import annotations

import ctypes

LIBRARY, NVML_LIBRARY = "libcuda.so.1", "libnvidia-ml.so.1"
OUT_OF_MEMORY, STUB_LIBRARY, DEVICE_BUSY, NOT_FOUND, UNKNOWN = 2, 34, 46, 500, 999
STATES = ("running", "locked", "checkpointed", "failed")

MEANINGS = {
    OUT_OF_MEMORY: "out of memory",
    100: "it finds no device. Check the access to /dev/nvidia*",
    214: "an uncorrectable ECC error",
    304: "a call to the operating system failed",
    401: "the process is in the wrong state",
    NOT_FOUND: "this driver lacks the call",
    600: "the process's work did not end in time",
    801: "not supported",
    802: "the system is not ready. With NVSwitch, start nvidia-fabricmanager.service",
    803: "the CUDA library and the kernel driver differ, as after an upgrade. Reboot",
    804: "these cards do not support the compatibility package. Take it out of LD_LIBRARY_PATH",
    805: "the MPS daemon cannot be reached. Restart or stop it",
    807: "the MPS server is not ready. Restart the MPS daemon",
    999: "an unknown error. After a suspend of the machine, reload the nvidia_uvm module",
}


class CudaError(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(f"CUDA error {code}" + (f": {MEANINGS[code]}" if code in MEANINGS else ""))
        self.code = code


def open_in_nvml(uuid: str, library: str) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """Return NVML and the card's handle. Raise OSError, or AttributeError for a library that lacks a call."""
    nvml, handle = ctypes.CDLL(library), ctypes.c_void_p()
    if nvml.nvmlInitWithFlags(0) or nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(handle)):
        raise OSError(f"NVML cannot open {uuid}")
    return nvml, handle


class Driver:
    def __init__(self, library: str = LIBRARY, nvml_library: str = NVML_LIBRARY) -> None:
        """Load the library, or raise OSError."""
        self._library, self._nvml_library = ctypes.CDLL(library), nvml_library

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name, None)
        if code := function(*arguments) if function else NOT_FOUND:
            raise CudaError(code)

    def initialise(self) -> None:
        self.call("cuInit", 0)

    def open_first_card(self) -> None:
        """Make a context on the first visible card, as a job would."""
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuDeviceGet", ctypes.byref(device), 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)

    def state_of(self, pid: int) -> str:
        state = ctypes.c_int()
        self.call("cuCheckpointProcessGetState", pid, ctypes.byref(state))
        return STATES[state.value] if 0 <= state.value < len(STATES) else "failed"

    def step(self, name: str, pid: int, timeout_ms: int = 0) -> None:
        """Lock, Checkpoint, Restore or Unlock a process. Each takes 64 bytes, all zero but for Lock's timeout."""
        self.call(f"cuCheckpointProcess{name}", pid, (ctypes.c_uint64 * 8)(timeout_ms))

    def free_mib(self, uuid: str) -> int | None:
        """Return the card's free memory. It asks NVML, since CUDA would take some of it to answer."""
        total_free_used = (ctypes.c_uint64 * 3)()
        try:
            nvml, handle = open_in_nvml(uuid, self._nvml_library)
            failed = nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used)
        except (OSError, AttributeError):
            return None
        return None if failed else total_free_used[1] >> 20
