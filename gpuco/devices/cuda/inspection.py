"""Reads from a process's memory map which framework it uses, and whether it has managed memory."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.model.job import Framework

MAX_DRIVER_MAPPING_MIB = 32  # every CUDA process maps a little of the device that managed memory comes from
# The package's own compiled modules, such as vllm/_C.abi3.so. A folder or an environment may have its name too.
VLLM_EXTENSION = re.compile(rb"/vllm/(?:\w*_C\w*|cumem_allocator|vllm_flash_attn/\w+)\.[\w.-]*so\b")


def preallocating_framework(pids: list[int]) -> Framework | None:
    """Return the framework in these processes that takes a share of whatever card it gets, if there is one."""
    for maps in map(_maps, pids):
        if VLLM_EXTENSION.search(maps):
            return "vllm"
        if b"xla_cuda_plugin" in maps:
            return "jax"
        if b"libtensorflow_framework" in maps and b"libtorch_cuda" not in maps:  # TensorBoard loads it too
            return "tensorflow"
    return None


def has_managed_memory(pid: int) -> bool:
    spans = (line.split()[0].split(b"-") for line in _maps(pid).splitlines() if line.endswith(b"/dev/nvidia-uvm"))
    return sum(int(end, 16) - int(start, 16) for start, end in spans) > MAX_DRIVER_MAPPING_MIB << 20


def _maps(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            return file.read()
    except OSError:
        return b""
