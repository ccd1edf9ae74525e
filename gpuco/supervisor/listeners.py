"""Reads from /proc which TCP sockets there are, and which of them a process holds."""

from __future__ import annotations

import contextlib
import os
import socket
import sys

LISTENING, ESTABLISHED = "0A", "01"
USUAL_RANDOM_PORTS = range(32768, 61000)


class TcpSocket:
    def __init__(self, line: str) -> None:
        fields = line.split()
        self._address, port = fields[1].split(":")
        self.port, self.peer_port = int(port, 16), int(fields[2].split(":")[1], 16)
        self.is_listening, self.inode = fields[3] == LISTENING, int(fields[9])

    @property
    def address(self) -> str:
        """The address that it is bound to. The kernel prints each four bytes as a number."""
        words = (int(self._address[at : at + 8], 16) for at in range(0, len(self._address), 8))
        packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
        return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)

    @property
    def is_on_loopback(self) -> bool:
        return self.address == "::1" or self.address.removeprefix("::ffff:").startswith("127.")


def tcp_sockets(pid: int) -> list[TcpSocket]:
    """Return the listening and the connected sockets in the process's network, whoever holds them."""
    found: list[TcpSocket] = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as file:
            found += (TcpSocket(line) for line in file if line.split(None, 4)[3] in (LISTENING, ESTABLISHED))
    return found


def socket_inodes(pid: int) -> set[int]:
    inodes = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("socket:["):
                    inodes.add(int(target[8:-1]))
    return inodes


def has_another_network(pid: int) -> bool:
    """Whether it is in another network namespace. Unlike the namespace's own link, its tables are open to all users."""
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}/net/tcp").st_ino != os.stat("/proc/self/net/tcp").st_ino
    return False


def random_ports() -> range:
    """Return those from which the kernel picks for a program that asks for any."""
    with contextlib.suppress(OSError, ValueError), open("/proc/sys/net/ipv4/ip_local_port_range") as file:
        lowest, highest = map(int, file.read().split())
        return range(lowest, highest + 1)
    return USUAL_RANDOM_PORTS
