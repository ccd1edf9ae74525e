"""What a cluster does on a node itself, as its user, and not through the agent: the network, and jobs' files."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess

import psutil

from gpuco.client.submission import from_wire
from gpuco.cluster import speed_test
from gpuco.common.masking import Secrets
from gpuco.common.threads import run_in_thread

ARCHIVE = "/snapshot.tar.gz"  # in its folder
FILES_TIMEOUT_S = 5.0


class Host:
    def __init__(self, address: str) -> None:
        self._address = address

    async def interface(self) -> tuple[str, str, float]:
        """Return this node's address in the cluster, the interface that has it, and the MiB sent through that."""
        owners = (name for name, own in psutil.net_if_addrs().items() if self._address in {a.address for a in own})
        name = next(owners, "").partition(":")[0]
        counters = psutil.net_io_counters(pernic=True).get(name)
        return self._address, name, counters.bytes_sent / 2**20 if counters else 0.0

    async def open_sink(self) -> tuple[str, int]:
        return self._address, await speed_test.open_sink(self._address)

    async def measure_to(self, address: str, port: int) -> float | None:
        return await run_in_thread(lambda: speed_test.send_mib_s(address, port))

    async def has_folder(self, folder: str) -> bool:
        return os.path.isdir(from_wire(folder))

    async def write_archive(self, folder: str, offset: int, data: bytes) -> str | None:
        """Write a piece of a snapshot's archive. Return what went wrong, if anything did."""
        try:
            with open(os.open(from_wire(folder + ARCHIVE), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(offset)
                file.write(data)
        except OSError as error:
            return error.strerror
        return None

    async def unpack_archive(self, folder: str) -> str | None:
        """Unpack it with tar, since Python's tarfile refuses the links that a snapshot has to ignored files."""
        if not os.path.exists(archive := from_wire(folder + ARCHIVE)):  # the request has been repeated
            return None
        argv = [b"tar", b"-xzpmf", archive, b"--no-same-owner", b"--no-overwrite-dir", b"-C", from_wire(folder)]
        result = await run_in_thread(lambda: subprocess.run(argv, capture_output=True, text=True, errors="replace"))
        os.unlink(archive)
        with contextlib.suppress(OSError):  # a file that is newer than this one counts as the job's output
            os.utime(from_wire(f"{folder}/site/sitecustomize.py"))
        return result.stderr.strip()[:300] if result.returncode else None

    async def lacks(self, wanted: list[tuple[str, str, str, str]]) -> list[str | None]:
        """Return, for each directory, program, PATH and script, which of them is missing on this node."""
        try:
            return await asyncio.wait_for(run_in_thread(lambda: [_lack(*each) for each in wanted]), FILES_TIMEOUT_S)
        except asyncio.TimeoutError:
            return ["its files do not answer"] * len(wanted)


def _lack(directory: str, program: str, search_path: str, script: str) -> str | None:
    def there(*parts: str) -> bytes:
        return os.path.join(*map(from_wire, (directory, *parts)))

    if not (os.path.isdir(there()) and os.access(there(), os.X_OK)):
        return f"no directory {directory}"
    places = [there(program)] if "/" in program else [there(folder, program) for folder in search_path.split(":")]
    if not any(os.path.isfile(place) and os.access(place, os.X_OK) for place in places):
        return f"no program {Secrets().mask_words([program])[0]}"
    return f"no file {script}" if script and not os.path.exists(there(script)) else None
