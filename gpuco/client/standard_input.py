"""Carries what `submit` has on its standard input to the job, as it was then."""

from __future__ import annotations

import os
import stat
import zlib

from gpuco.client.submission import from_wire, to_wire
from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SMALL_BYTES, MAX_KEPT_BYTES = 1 << 20, 8 << 20  # the second for what has no path to find it by
SMALL_IN_ALL_BYTES, MAX_IN_ALL_BYTES = 16 << 20, 64 << 20  # each job of a sweep is stored with a copy
SAMPLE_BYTES = 64 << 10
REMEDY = "Put it in a file, and redirect from that; or give the job none, with `< /dev/null`."


def capture(job_count: int, *own_files: str | None) -> dict[str, str] | None:
    """Return the fields of a `StandardInput`, or None if nothing there is for the job.

    `own_files` are those that the command has read itself, of which one may be /dev/stdin.
    """
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return None
    if any(path in ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0") for path in own_files):
        return None
    if stat.S_ISREG(mode):
        return _of_file(job_count)
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        from gpuco.client.piped_input import read_if_meant_for_us

        return _kept(data, job_count) if (data := read_if_meant_for_us(MAX_KEPT_BYTES + 1)) else None
    return None


def _of_file(job_count: int) -> dict[str, str] | None:
    """Its position is left alone. One that has been read from belongs to a loop or to a shell."""
    size_bytes = os.fstat(0).st_size
    try:
        if os.lseek(0, 0, os.SEEK_CUR) or not os.pread(0, 1, 0):
            return None
    except OSError:  # it is open only for writing
        return None
    is_small = size_bytes <= SMALL_BYTES and size_bytes * job_count <= SMALL_IN_ALL_BYTES
    if not is_small and (path := _path()):
        return {"path": to_wire(path), "digest": _stamp(0)}
    data = b""
    while block := os.pread(0, MAX_KEPT_BYTES + 1 - len(data), len(data)):
        data += block
    return _kept(data, job_count)


def _path() -> str | None:
    try:
        path = os.readlink("/proc/self/fd/0")
        return path if os.path.samestat(os.stat(path), os.fstat(0)) and os.access(path, os.R_OK) else None
    except OSError:
        return None


def _stamp(descriptor: int) -> str:
    """Return what changes when a large file does. Its two ends count too, since some disks keep coarse times."""
    status = os.fstat(descriptor)
    ends = (os.pread(descriptor, SAMPLE_BYTES, at) for at in (0, max(0, status.st_size - SAMPLE_BYTES)))
    return f"{status.st_size}-{status.st_mtime_ns}-{zlib.crc32(b''.join(ends)):08x}"


def _kept(data: bytes, job_count: int) -> dict[str, str]:
    if len(data) > MAX_KEPT_BYTES:
        raise InputError(f"Standard input has over {MAX_KEPT_BYTES >> 20} MiB, too much to keep for the job. {REMEDY}")
    if len(data) * job_count > MAX_IN_ALL_BYTES:
        raise InputError(f"Standard input has too much to keep for each of {job_count:,} jobs. {REMEDY}")
    return {"content": zlib.compress(data, 1).hex(), "digest": f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"}


def reopen(captured: Mapping[str, str]) -> int:
    """Return a descriptor at the start of it. Call it as the job's user. An OSError says what is wrong."""
    if "content" in captured:
        descriptor = _nameless_file()
        with open(descriptor, "wb", closefd=False) as file:
            file.write(zlib.decompress(bytes.fromhex(captured["content"])))
            file.seek(0)
        return descriptor
    descriptor = os.open(from_wire(captured["path"]), os.O_RDONLY | os.O_NONBLOCK)  # a pipe may have taken its place
    if not stat.S_ISREG(os.fstat(descriptor).st_mode) or _stamp(descriptor) != captured["digest"]:
        raise OSError(0, "it has changed since the job was submitted, and was too large to keep. Submit the job again")
    os.set_blocking(descriptor, True)
    return descriptor


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # a Python that was built for an old C library lacks it
        return os.memfd_create("gpuco-stdin")
    return os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
