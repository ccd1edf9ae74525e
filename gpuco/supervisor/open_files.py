"""Reads from /proc what a job's processes have open, and from its cgroup what its container writes."""

from __future__ import annotations

import contextlib
import os
import re
import stat

from gpuco.supervisor import processes, scope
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


def written_by_container(container_id: str) -> int:
    """Return the bytes that a container has written, or 0. Its processes are the daemon's, and closed to the user."""
    groups = (
        re.search(rf"^0::(.*{container_id}.*)", processes.cgroup_of(each.pid), re.M)
        for each in processes.all_processes()
    )
    if not (group := next(filter(None, groups), None)):
        return 0
    total = 0
    # The first counts a page only once it goes to the disk, which may be half a minute later.
    for name, pattern in (("io.stat", r"\bwbytes=(\d+)"), ("memory.stat", r"\bfile_dirty (\d+)")):
        with contextlib.suppress(OSError), open(f"{scope.CGROUPS}{group[1]}/{name}") as file:
            total += sum(map(int, re.findall(pattern, file.read())))
    return total


def has_cuda(process: Process) -> bool:
    for link in _links(process):
        with contextlib.suppress(OSError):
            if os.readlink(link) in CUDA_DEVICES:
                return True
    return False


def _links(process: Process) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(f"/proc/{process.pid}/fd")]
    except OSError:
        return []
