"""Reads the head's address, reaches it, and picks the address by which the other nodes reach this one.

The head takes the address of its default route, or else its only one. The other nodes take the address by which they
reach the head. `--node-ip` chooses another. `start` and `join` remember it, and `--name`.
"""

from __future__ import annotations

import contextlib
import ipaddress
import re
import socket
from pathlib import Path

import psutil

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import print_notice

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_S = 5.0
# Bridges to this machine's own containers and virtual machines
INNER_BRIDGES = re.compile(r"(docker|virbr|podman|cni|cni-podman|lxcbr|lxdbr|incusbr|vboxnet|vmnet)\d+|br-[0-9a-f]{12}")


def with_port(text: str, default_port: int) -> str:
    """Return HOST:PORT, from a host's name or IP address with or without a port."""
    with contextlib.suppress(ValueError):
        return joined(str(ipaddress.ip_address(text)), default_port)
    found = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?", text)
    if not found or not 0 < (port := int(found[2] or default_port)) < 65536:
        raise InputError(f"{text!r} is not an address. Write HOST or HOST:PORT, as `gpuco cluster start` printed it.")
    return f"{found[1]}:{port}"


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def resolve(address: str) -> list[str]:
    """Return the IP addresses of the host in HOST:PORT, with those of IPv4 first."""
    host, port = split(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise GpucoError(f"Cannot find the host {host}. Check its name, or give its IP address.") from None
    return sorted(dict.fromkeys(str(each[4][0]) for each in found), key=lambda ip: ":" in ip)


def reach(address: str, timeout_s: float = CONNECT_TIMEOUT_S) -> str | None:
    """Return the IP:PORT at which HOST:PORT takes connections, if it does.

    Ray must be given that, since a node's certificate has its addresses, but not every name that leads to them.
    """
    with contextlib.suppress(GpucoError):
        port = split(address)[1]
        for ip in resolve(address):
            with contextlib.suppress(OSError, OverflowError), socket.create_connection((ip, port), timeout_s):
                return joined(ip, port)
    return None


def is_own(ip: str) -> bool:
    with contextlib.suppress(OSError, ValueError), _udp_socket(str(ipaddress.ip_address(ip))) as link:
        link.bind((ip, 0))
        return True
    return False


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def node_ip(given: str | None, remembered: str | None, head: str | None = None) -> str:
    """Return this node's address. `head` is the IP:PORT of a head that it joins."""
    if given:
        if not is_own(given):
            raise InputError(
                f"{given} is not an IP address of this machine. Give --node-ip one that `ip address` lists."
            )
        return given
    if remembered and is_own(remembered) and not is_loopback(remembered):
        return remembered
    if head and not is_loopback(source := _source_of_route_to(head)):
        return source
    first, *others = _best_own_ips()
    if others and head:  # which is on this machine, and so reaches each of them
        return LOOPBACK
    if others:
        raise InputError(
            f"This machine has the addresses {', '.join([first, *others])}, and no default route to choose by. "
            "Give --node-ip the one that the other nodes reach."
        )
    if first == LOOPBACK and not head:
        print_notice(f"warning: this machine has no address but {LOOPBACK}, so no other can join it.")
    return first


def _source_of_route_to(address: str) -> str:
    host, port = split(address)
    with _udp_socket(host) as link:
        link.connect((host, port))  # which sends nothing
        return str(link.getsockname()[0])


def _best_own_ips() -> list[str]:
    """Return the IPv4 address of the default route's interface, or else all that are equally likely to be reached."""
    default, states = _default_interface(), psutil.net_if_stats()
    ranks: dict[str, tuple[bool, ...]] = {}
    for label, own in psutil.net_if_addrs().items():
        interface = label.partition(":")[0]
        for ip in (ipaddress.ip_address(each.address) for each in own if each.family == socket.AF_INET):
            if ip.is_loopback or INNER_BRIDGES.fullmatch(interface):
                continue
            if interface == default and not ip.is_link_local:
                return [str(ip)]
            ranks[str(ip)] = (interface in states and states[interface].isup, not ip.is_link_local)
    return [ip for ip, rank in ranks.items() if rank == max(ranks.values())] or [LOOPBACK]


def _default_interface() -> str | None:
    rows = (line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:])
    defaults = [(int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000"]  # by metric
    return min(defaults)[1] if defaults else None


def _udp_socket(ip: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM)
