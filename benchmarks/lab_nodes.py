"""What a lab costs on three nodes with a real Ray: the time of a `submit`, and idle memory by the number of users.

The nodes are the namespaces of `make test-cluster`, so it needs root and the extra `cluster`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import GPUCO, PYTHON_PASS, Result, run

USERS, FIRST_UID, REPEATS = 12, 62_000, 60
SETTLE_S = 10.0


def measure() -> Iterator[Result]:
    if os.geteuid() or not importlib.util.find_spec("ray"):
        print("skipped: a lab of three nodes, which needs root and `pip install '.[cluster]'`")
        return
    machines: Any = importlib.import_module("tests.cluster.transport.lab.machines")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(machines.Lab(Path(folder))) as lab:
        for node in lab.nodes:
            node.env["GPUCO_SPEED"] = "1"
        lab.start()
        users = _add_users(lab)
        with_one = _idle_mib_after(lab, users[:1] * USERS, machines.ACCOUNT)
        with_all = _idle_mib_after(lab, users, machines.ACCOUNT)
        for node in (lab.head, lab.two):
            (agent_mib, account_mib), before_mib = with_all[node.name], sum(with_one[node.name])
            detail = f"agent {agent_mib:.0f} + Ray {account_mib:.0f} MiB, against {before_mib:.0f} in all"
            name = f"idle memory of {'the head' if node is lab.head else 'a node'} with {USERS} users / with one"
            yield Result(name, (agent_mib + account_mib) / before_mib, 1.05, detail)
        for node, where in ((lab.head, "the head"), (lab.two, "another node")):
            argv = [sys.executable, "-m", __name__]
            pairs_s = json.loads(
                node.execute(argv, user="ada", env={"PYTHONPATH": Path(__file__).parent.parent}).stdout
            )
            yield Result.ratio(f"submit in a lab, on {where} / python -c pass", pairs_s, target=8)


def _add_users(lab: Any) -> list[str]:
    uids = {f"student{number}": FIRST_UID + number for number in range(USERS)}
    for name, uid in uids.items():
        (lab.home / name).mkdir()
        os.chown(lab.home / name, uid, uid)
    for node in lab.nodes:
        node.shell("cat >> /etc/passwd", input="".join(f"{n}:x:{u}:{u}::/home/{n}:/bin/sh\n" for n, u in uids.items()))
        node.shell("cat >> /etc/group", input="".join(f"{name}:x:{uid}:\n" for name, uid in uids.items()))
    return list(uids)


def _idle_mib_after(lab: Any, users: list[str], account: str) -> dict[str, tuple[float, float]]:
    """Run a job for each of them on each node. Return, by node, the PSS of root's processes and of the account's."""
    for user in users:
        jobs = [node.submit("--node", node.name, "--", "true", user=user) for node in lab.nodes]
        lab.head.run("wait", *jobs, user=user)
    time.sleep(SETTLE_S)

    def mib(node: Any, user: str) -> float:
        own = (each for each in node.processes(user) if user == account or "gpuco" in " ".join(each.cmdline()[1:]))
        return sum(each.memory_full_info().pss for each in own if "boot.py" not in " ".join(each.cmdline())) / 2**20

    return {node.name: (mib(node, "root"), mib(node, account)) for node in lab.nodes}


if __name__ == "__main__":  # on a node, as a user. The jobs are held, so that running them takes no CPU meanwhile.
    Path("train.py").write_text("print('loss 1')\n")
    submit = (GPUCO, "submit", "--hold", "--", "python", "train.py")
    print(json.dumps([(run(submit), run(PYTHON_PASS)) for _ in range(REPEATS)]))
