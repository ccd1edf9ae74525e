"""Reads from /proc what a job's processes have open."""

from __future__ import annotations

import contextlib
import os
import stat

from gpuco.supervisor.processes import Process

CUDA_DEVICES = ("/dev/nvidia-uvm", "/dev/dxg")  # the second is WSL2's


def being_written(family: list[Process]) -> dict[object, tuple[int, int, bool]]:
    """Return the size and time of each file that they have open to write, and whether they wait for a disk."""
    files: dict[object, tuple[int, int, bool]] = {}
    for process in family:
        for link in _links(process):
            with contextlib.suppress(OSError):
                # The link's own mode is that in which the file is open. Shared memory has no name left.
                if (
                    os.lstat(link).st_mode & stat.S_IWUSR
                    and (file := os.stat(link)).st_nlink
                    and stat.S_ISREG(file.st_mode)
                ):
                    files[file.st_dev, file.st_ino] = file.st_size, file.st_mtime_ns, process.waits_for_disk
    return files


def have_cuda(family: list[Process]) -> bool:
    for link in (link for process in family for link in _links(process)):
        with contextlib.suppress(OSError):
            if os.readlink(link) in CUDA_DEVICES:
                return True
    return False


def _links(process: Process) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(f"/proc/{process.pid}/fd")]
    except OSError:
        return []
