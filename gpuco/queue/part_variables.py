"""The variables by which the parts of a job find each other."""

from __future__ import annotations

import json
from _blake2 import blake2b  # hashlib would load OpenSSL
from collections.abc import Collection, Sequence

from gpuco.model.job import Request
from gpuco.queue.store.records import PartRecord


def part_variables(
    request: Request, parts: Sequence[PartRecord], index: int, set_by_user: Collection[str]
) -> dict[str, str]:
    """Return them for one part. torchrun takes each of its options from PET_NAME, also when accelerate runs it.

    - `MASTER_ADDR`, `MASTER_PORT`, `PET_MASTER_ADDR`, `PET_MASTER_PORT`, `PET_RDZV_ENDPOINT`: The first node's address,
      and a port that is free there.
    - `GPUCO_NODES`, `NNODES`, `PET_NNODES`: The number of workers.
    - `GPUCO_NODE_RANK`, `NODE_RANK`, `PET_NODE_RANK`: This part's rank, from 0. Servers come after the workers.
    - `GPUCO_NODE_NAMES`: The workers' nodes, in the order of their ranks.
    - `GPUCO_ROLE`: `worker`, or `server` for a part that `--servers` adds.
    - `GPUCO_WORKERS`, `GPUCO_SERVERS`: The `ADDRESS:PORT` of each such part, with commas between them.
    - `GPUCO_GANG_ID`: An id that all parts share. It differs for each attempt.
    - `TF_CONFIG`: The workers and servers, in TensorFlow's format, unless you set it.
    - `PET_NPROC_PER_NODE`, `PET_LOCAL_ADDR`: The number of its cards, and this node's address, unless you set them.
    - `GLOO_SOCKET_IFNAME`, `NCCL_SOCKET_IFNAME`: The interface with this node's address, unless you or `nccl.conf` set
      it. NCCL's is an exact match, such as `=eth0`.
    """
    endpoints = [f"[{p.address}]:{p.port}" if ":" in p.address else f"{p.address}:{p.port}" for p in parts]
    workers, servers, first = endpoints[: request.nodes], endpoints[request.nodes :], parts[0]
    role, rank = ("worker", index) if index < request.nodes else ("server", index - request.nodes)
    variables = {"GPUCO_ROLE": role, "GPUCO_WORKERS": ",".join(workers), "PET_RDZV_ENDPOINT": workers[0]}
    variables |= dict.fromkeys(("GPUCO_NODES", "NNODES", "PET_NNODES"), str(request.nodes))
    variables |= dict.fromkeys(("GPUCO_NODE_RANK", "NODE_RANK", "PET_NODE_RANK"), str(index))
    variables |= dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), first.address)
    variables |= dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(first.port))
    variables["GPUCO_NODE_NAMES"] = ",".join(part.node for part in parts[: request.nodes])
    # It differs for each attempt, so that the parts of one take no connection from those of another.
    variables["GPUCO_GANG_ID"] = blake2b(" ".join(part.token for part in parts).encode(), digest_size=16).hexdigest()
    task = {"type": "worker" if role == "worker" else "ps", "index": rank}
    defaults = {
        "TF_CONFIG": json.dumps({"cluster": {"worker": workers} | ({"ps": servers} if servers else {}), "task": task}),
        "GPUCO_SERVERS": ",".join(servers),
        "PET_NPROC_PER_NODE": str(request.gpus or ""),
        # Otherwise these two go by the host's name, which often resolves to a loopback address.
        "GLOO_SOCKET_IFNAME": parts[index].interface,
        "PET_LOCAL_ADDR": parts[index].address,
        # Otherwise NCCL may pick Docker's bridge or a VPN. Without "=", eth1 would stand for eth10 too.
        "NCCL_SOCKET_IFNAME": parts[index].interface and f"={parts[index].interface}",
    }
    variables |= {name: value for name, value in defaults.items() if value and name not in set_by_user}
    return variables | {"GPUCO_PART_VARIABLES": " ".join([*variables, "GPUCO_PART_VARIABLES"])}
