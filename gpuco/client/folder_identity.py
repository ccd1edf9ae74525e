"""Tells whether two machines see one folder, and not merely one path. Cloned disks have equal inodes."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time

from gpuco.client.submission import to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Facts = dict[str, Any]

BOOT_ID, MOUNTS = "/proc/sys/kernel/random/boot_id", "/proc/self/mountinfo"
IPV4_ROUTES, IPV6_ADDRESSES = "/proc/net/fib_trie", "/proc/net/if_inet6"
SHARED_FILE_SYSTEMS = (
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "panfs", "gfs2", "ocfs2"),
    *("glusterfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs", "fuse.mfs"),
)
LAST_ROOT_INODE = 256  # up to here are the numbers that every disk gives its top folder


class Machine:
    """This one, as it is now."""

    @functools.cached_property
    def kernel(self) -> str:
        return f"{_read(BOOT_ID).strip()} {booted_at_ms()}"

    @functools.cached_property
    def addresses(self) -> list[str]:
        """Those by which another machine could have mounted its disks. IPv6's are 32 hexadecimal digits."""
        ipv4 = re.findall(r"(\S+)\n\s+/32 host LOCAL", _read(IPV4_ROUTES))
        ipv6 = [line.split()[0] for line in _read(IPV6_ADDRESSES).splitlines() if line.split()[3] == "00"]
        return sorted({address for address in ipv4 + ipv6 if not address.startswith("127.")})

    def facts_of(self, folders: list[str]) -> list[Facts | None]:
        """Return what identifies each folder, or None where there is none that this user may enter."""
        statuses = list(map(_status, folders))  # first, since it makes an automounter mount them
        mounts = {_unescaped(words[4]): words for words in map(str.split, _read(MOUNTS).splitlines())}
        return [
            status and {"inode": status.st_ino, "device": status.st_dev} | _source(os.path.realpath(folder), mounts)
            for folder, status in zip(folders, statuses, strict=True)
        ]

    def sees(self, own: Facts, theirs: Facts, their_kernel: str, their_addresses: list[str]) -> bool:
        """Whether a folder of this machine is the one that another has described."""
        if own["inode"] != theirs["inode"]:
            return False
        if own["device"] == theirs["device"] and _is_same_kernel(self.kernel, their_kernel):
            return True
        shorter, longer = sorted((own["path"], theirs["path"]), key=len)
        if own["inode"] <= LAST_ROOT_INODE and not longer.endswith(shorter):  # two disks of one server
            return False
        if "servers" in own and "servers" in theirs:
            if own["servers"] or theirs["servers"]:
                return not set(own["servers"]).isdisjoint(theirs["servers"])
            return bool(own["export"] == theirs["export"])
        if "servers" in own:
            return not set(own["servers"]).isdisjoint(their_addresses)
        return "servers" in theirs and not set(theirs["servers"]).isdisjoint(self.addresses)


def booted_at_ms() -> int:
    """Return when the kernel booted. A reading that was interrupted comes out too early."""
    return max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) for _ in range(3)) // 1_000_000


def _is_same_kernel(one: str, other: str) -> bool:
    """Containers on one machine may each have a boot id of their own, and a step of the clock moves the boot."""
    (boot_id, at_ms), (other_id, other_ms) = one.split(" "), other.split(" ")
    return bool(boot_id and boot_id == other_id) or abs(int(at_ms) - int(other_ms)) <= 1


def _status(folder: str) -> os.stat_result | None:
    try:
        return os.stat(os.path.join(folder, "."))
    except (OSError, ValueError):
        return None


def _source(folder: str, mounts: dict[str, list[str]]) -> Facts:
    """Return the folder's path on the machine that has it, and for a shared file system its servers and export."""
    point = folder
    while point not in mounts and point != "/":
        point = os.path.dirname(point)
    words = mounts.get(point, ["-", "", "", ""])
    kind, source, options = [*words[words.index("-") + 1 :], "", ""][:3]
    if kind not in SHARED_FILE_SYSTEMS:
        return {"path": to_wire(folder)}
    found = re.fullmatch(r"//([^/]+)(/.*)|(.+?):(/.*|[^:]+)", source := _unescaped(source))
    names, export = (found[1] or found[3], found[2] or found[4]) if found else ("", source)
    servers = [*re.findall(r"(?:^|,)addr=([^,]+)", options), *filter(None, names.split(","))]
    path = os.path.normpath(os.path.join("/", export, os.path.relpath(folder, point)))
    return {"path": to_wire(path), "export": to_wire(export), "servers": sorted(filter(None, {*map(_host, servers)}))}


def _host(server: str) -> str:
    """Return the name or the address in the form of `Machine.addresses`. Each machine's loopback is another server."""
    if (server := server.strip("[]").lower()) in ("localhost", "::1") or server.startswith("127."):
        return f"loopback of {_read(BOOT_ID).strip()}"
    if server.count(":") > 1:
        import _socket

        with contextlib.suppress(OSError):
            return _socket.inet_pton(_socket.AF_INET6, server).hex()
    return to_wire(server)


def _unescaped(word: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), word) if "\\" in word else word


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
