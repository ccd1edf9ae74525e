import socket
import subprocess
import sys

import pytest

from gpuco.cluster import addresses
from gpuco.common.errors import GpucoError, InputError

PICK = """
import sys
from gpuco.cluster.addresses import node_ip
from gpuco.common.errors import InputError
try:
    print(node_ip(*(word or None for word in sys.argv[1:])))
except InputError as error:
    print(error)
"""
LAN, STORAGE, DOCKER = ("lan", "10.1.0.5/24"), ("storage", "10.2.0.5/24"), ("docker0", "172.17.0.1/16")


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("ws1", "ws1:7"),
        ("ws-1.lab.example:21000", "ws-1.lab.example:21000"),
        ("10.0.0.5", "10.0.0.5:7"),
        ("fd00::5", "[fd00::5]:7"),
        ("[fd00::5]:21000", "[fd00::5]:21000"),
    ],
)
def test_the_port_is_optional(text, address):
    assert addresses.with_port(text, 7) == address


@pytest.mark.parametrize("text", ["", "ws1:", ":7", "ws1:0", "ws1:65536", "http://ws1:7", "ws 1", "ws1:7\n"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="is not an address"):
        addresses.with_port(text, 7)


def test_a_name_is_reached_by_its_ip_address():
    with socket.create_server(("127.0.0.1", 0)) as head:
        port = head.getsockname()[1]
        assert addresses.reach(f"localhost:{port}") == f"127.0.0.1:{port}"
    with pytest.raises(GpucoError, match="Cannot find the host"):
        addresses.resolve("ws..1:7")


@pytest.mark.parametrize(
    ("interfaces", "default", "given", "remembered", "head", "expected"),
    [
        ([LAN], "", "", "", "", "10.1.0.5\n"),
        ([DOCKER, LAN, ("usb", "169.254.3.4/16")], "", "", "", "", "10.1.0.5\n"),
        ([LAN, STORAGE], "storage", "", "", "", "10.2.0.5\n"),
        ([LAN, STORAGE], "", "", "", "", "10.1.0.5, 10.2.0.5, and no default route to choose by. Give --node-ip"),
        ([LAN, STORAGE], "lan", "", "", "10.2.0.1:7", "10.2.0.5\n"),
        ([LAN, STORAGE], "lan", "", "10.2.0.5", "", "10.2.0.5\n"),
        ([LAN], "", "", "10.9.9.9", "", "10.1.0.5\n"),
        ([LAN], "", "", "127.0.0.1", "", "10.1.0.5\n"),
        ([LAN], "", "", "", "127.0.0.1:7", "10.1.0.5\n"),
        ([LAN], "", "127.0.0.1", "", "", "127.0.0.1\n"),
        ([LAN], "", "10.1.0.6", "", "", "not an IP address of this machine"),
        ([LAN], "", "ws1", "", "", "not an IP address of this machine"),
        ([], "", "", "", "", "no other can join it"),
    ],
)
def test_a_node_picks_an_address_that_others_reach(interfaces, default, given, remembered, head, expected):
    steps = ["ip link set lo up"]
    for name, address in interfaces:
        steps += [f"ip link add {name} type veth peer name to-{name}", f"ip address add {address} dev {name}"]
        steps += [f"ip link set {name} up", f"ip link set to-{name} up"]
    steps += [f"ip route add default dev {default}"] * bool(default)
    steps += ["while ip -o link show | grep -v lo: | grep -qv 'state UP'; do sleep 0.01; done"]
    argv = ["unshare", "--map-root-user", "--net", "sh", "-ec", "; ".join([*steps, 'exec "$@" 2>&1']), "-"]
    said = subprocess.check_output([*argv, sys.executable, "-c", PICK, given, remembered, head], text=True)
    assert expected in said
