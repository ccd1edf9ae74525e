"""Tells the ports that a service's clients want from those by which its own processes talk to each other."""

from __future__ import annotations

import contextlib
import os
import re

from gpuco.supervisor import listeners, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence, Set

    from gpuco.client.programs.containers import ContainerRun
    from gpuco.supervisor.listeners import TcpSocket
    from gpuco.supervisor.processes import Process

INTERNAL_PORTS = (28028, 29400, 29500)  # NCCL's diagnostics, and the two rendezvous of PyTorch
NO_PORT = "it listens on no port that is meant for clients"
# Each serves HTTP from its first process, and has /health.
MODEL_SERVERS = ("llama-server", "llamafile", "vllm", "sglang", "trtllm-serve")
_OWN_PORT = re.compile(r"(?:^|\0)--(?:port|(?:server|http)[-_.]port|\w+App\.port)[=\0]([1-9]\d{0,4})(?=\0|$)")
_ANY_PORT = re.compile(r"\0--port[=\0]0(?=\0|$)")
_INTERNAL_PORT = re.compile(
    r"(?:(?:master|main.process|nccl|rpc|vllm).port|rdzv.endpoint|dist.init.addr)[=\0](?:[^\0]*:)?(\d{1,5})(?=\0|$)",
    re.I,
)


class Ports:
    """What one look at a service has found."""

    def __init__(self, numbers: Sequence[int] = (), lack: str | None = None) -> None:
        self.numbers, self.lack = sorted(set(numbers)), lack  # the second says why it cannot be ready
        self.holders: dict[TcpSocket, int] = {}  # the pids that hold those sockets whose port is the job's alone
        self.is_guess = False


def of_processes(family: list[Process]) -> Ports:
    """Look at a job's processes, of which parents must come first.

    The first of these that applies gives its ports:

    1. Those that a process names with `--port` or the like. It must listen on all of them.
    2. Those outside the kernel's range of random ports, or that its command or a variable names, but no internal one. A
       known model server must listen itself, whatever its workers do.
    3. One random port, if it has no other and has not connected to that itself. That is only a guess.
    """
    inodes = {each.pid: listeners.socket_inodes(each.pid) for each in family}
    holder_of = {inode: pid for pid in reversed(inodes) for inode in inodes[pid]}
    sockets = listeners.tcp_sockets(os.getpid()) if holder_of else []
    own = [each for each in sockets if each.is_listening and each.inode in holder_of]
    taken = {each.port for each in sockets if each.is_listening and each.inode not in holder_of}
    internal = {*INTERNAL_PORTS, *(port for pid in {holder_of[each.inode] for each in own} for port in _internal(pid))}
    random, listening = listeners.random_ports(), {each.port for each in own}
    named, chosen, servers, silent_server = set[int](), set[int](), set[int](), None
    for process in family:
        if process.parent in servers:  # a server's children are its kernels, runners and workers
            servers.add(process.pid)
            continue
        words = words_of(process.pid)
        its = {each.port for each in own if each.inode in inodes[process.pid]} - internal
        its = {port for port in its if port not in random or _is_mentioned(port, words, process.pid)}
        its_named = named_ports(words) - (taken - listening)  # Jupyter moves on from a port that is taken
        named, chosen = named | its_named, chosen | its
        if (server := model_server(words)) and not (its or its_named or _ANY_PORT.search("\0".join(words))):
            silent_server = server
        if its or its_named or server:
            servers.add(process.pid)
    if awaited := named - listening:
        return Ports(sorted(named & listening or chosen), f"it does not listen on its --port {min(awaited)}")
    if silent_server:
        return Ports((), f"{silent_server} does not listen yet")
    ports = Ports(sorted(named or chosen))
    used_by_itself = {each.peer_port for each in sockets if each.inode in holder_of}
    if not ports.numbers and len(listening) == 1 and listening.isdisjoint(internal | used_by_itself):
        ports.numbers, ports.is_guess = list(listening), True
    ports.lack = None if ports.numbers else NO_PORT
    ports.holders = {each: holder_of[each.inode] for each in own if each.port in set(ports.numbers) - taken}
    return ports


def listening_inodes() -> set[int]:
    return {each.inode for each in listeners.tcp_sockets(os.getpid()) if each.is_listening}


def of_container(run: ContainerRun, container_id: str | None, family: list[Process], older: Set[int]) -> Ports:
    """Look into a container's network. Its ports on the host are the engine's, which listens there from the start.

    `older` are the inodes of the sockets that listened before it began, and so are another program's.
    """
    named = named_ports(run.rest)
    if "host" in (run.value_of("--network"), run.value_of("--net")):
        published, pid = {port: port for port in named}, os.getpid() if container_id else None
    else:
        published, pid = _published(run), _process_inside(container_id, family) if container_id else None
    if not published:
        return Ports((), "its container has neither -p HOST:PORT, nor --network host and a --port")
    tcp_sockets = listeners.tcp_sockets(pid) if pid else ()
    sockets = (each for each in tcp_sockets if each.is_listening and each.inode not in older)
    listening = {each.port for each in sockets if pid == os.getpid() or not each.is_on_loopback}
    wanted = named & published.keys() or set(published)
    numbers = [published[port] for port in wanted & listening]
    return Ports(numbers, None if numbers else f"nothing in its container listens on port {min(wanted)} for the host")


def words_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def named_ports(words: Sequence[str]) -> set[int]:
    return {port for port in map(int, _OWN_PORT.findall("\0".join(words))) if port < 1 << 16}


def model_server(words: Sequence[str]) -> str | None:
    """Return the server's name, if the command is a known one's, as a program, a Python script or a module."""
    is_python = os.path.basename(words[0]).startswith("python")
    program = next((word for word in words[is_python:] if not word.startswith("-")), "")
    name = os.path.basename(program)
    name = name.partition(".")[0] if is_python and not name.endswith(".py") else name
    return name if name in MODEL_SERVERS else None


def _is_mentioned(port: int, words: Sequence[str], pid: int) -> bool:
    """Whether the command has this number, or a variable such as PORT or OLLAMA_HOST."""
    in_variable = re.search(rf"(?:PORT=|HOST=[^\0]*:){port}\0", _read(pid, "environ"))
    return bool(in_variable or re.search(rf"(?<![\w.]){port}(?![\w.])", " ".join(words)))


def _internal(pid: int) -> list[int]:
    return list(map(int, _INTERNAL_PORT.findall(_read(pid, "cmdline") + _read(pid, "environ"))))


def _read(pid: int, name: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read())
    return ""


def _published(run: ContainerRun) -> dict[int, int]:
    """Map the container's TCP ports to the host's, where the command fixes those."""
    published: dict[int, int] = {}
    for option in run.options:
        spans = re.fullmatch(r"(?:.*:)?(\d{1,5})(?:-\d+)?:(\d{1,5})(?:-(\d{1,5}))?(?:/tcp)?", option.value or "")
        if option.name in ("-p", "--publish") and spans and (outer := int(spans[1])):
            inner = range(int(spans[2]), int(spans[3] or spans[2]) + 1)
            published |= {port: outer + offset for offset, port in enumerate(inner)}
    return published


def _process_inside(container_id: str, family: list[Process]) -> int | None:
    """Find it by its cgroup. Rootless podman may make none, but its containers descend from the job."""
    apart = [each.pid for each in processes.all_processes() if listeners.has_another_network(each.pid)]
    by_cgroup = (pid for pid in apart if container_id in processes.cgroup_of(pid))
    return next(by_cgroup, None) or next((each.pid for each in reversed(family) if each.pid in apart), None)
