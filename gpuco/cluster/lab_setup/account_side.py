"""The steps that root has done as the lab's account. Each reads its arguments, and prints its result, as JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from gpuco.cluster import control
from gpuco.cluster.membership import Membership, log_path, ray_environment
from gpuco.cluster.problem import Problem
from gpuco.cluster.transport import ray_supervisor
from gpuco.common.errors import GpucoError
from gpuco.common.paths import Home
from gpuco.model.plain import from_plain, to_plain

MAX_PROBLEM_LENGTH = 1000


def check_head(home: Home, membership: object, secret: str) -> None:
    control.check_head(home, from_plain(Membership, membership), secret)


def prepare(home: Home, membership: object, secret: str) -> str:
    return control.prepare(home, from_plain(Membership, membership), secret).member_id


def state(home: Home) -> dict[str, Any]:
    membership, problem = Membership.load(home), Problem.load(home)
    return {
        "is_running": ray_supervisor.is_running(home),
        "member_id": membership.member_id if membership else "",
        "problem": problem and to_plain(Problem(problem.text[:MAX_PROBLEM_LENGTH], problem.is_head_away)),
    }


def supervise(home: Home) -> None:
    """Become the supervisor of Ray."""
    with open(log_path(home), "wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.execve(sys.executable, control.SUPERVISOR_ARGV, ray_environment(home))


STEPS: dict[str, Callable[..., object]] = {
    "check_head": check_head,
    "prepare": prepare,
    "state": state,
    "supervise": supervise,
    "stop": ray_supervisor.end_all,
}


def main(step: str) -> None:
    home = Home(system=False)
    try:
        home.own_cluster().make_folders()
        reply = {"result": STEPS[step](home, **json.loads(sys.stdin.read() or "{}"))}
    except GpucoError as error:
        reply = {"error": str(error)}
    except OSError as error:
        remedy = "Check the disk, and that every user can enter the folders above it."
        reply = {
            "error": f"The lab's account cannot use {error.filename or home.state_dir}: {error.strerror}. {remedy}"
        }
    print(json.dumps(reply))


if __name__ == "__main__":
    main(sys.argv[1])
