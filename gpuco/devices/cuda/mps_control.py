"""Ends the GPU work of MPS clients. A signal alone can leave the server, and so its other clients, hanging."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

CONTROL = "nvidia-cuda-mps-control"
PIPES_VARIABLE, DEFAULT_PIPES = "CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"


def pid_file(environment: Mapping[str, str]) -> str:
    return os.path.join(environment.get(PIPES_VARIABLE, DEFAULT_PIPES), f"{CONTROL}.pid")


def terminate_clients(pids: Collection[int], run: Callable[[list[str], bytes], bytes | None]) -> None:
    """Do it for those of the processes that are clients. `run` gives a command its input, and returns its output."""

    def ask(command: str) -> list[int]:
        return [int(word) for word in (run([CONTROL], f"{command}\n".encode()) or b"").split() if word.isdigit()]

    for server in ask("get_server_list"):
        for client in set(ask(f"get_client_list {server}")).intersection(pids):
            ask(f"terminate_client {server} {client}")
