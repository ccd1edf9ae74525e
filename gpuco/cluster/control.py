"""Starts and stops this node's part in a cluster.

- Every node needs the same gpuco and Python, 3.11 or newer.
- Your own cluster's token is in `~/.config/gpuco/cluster-token`. To change it, stop the cluster, delete that file and
  start again.
- Its log is `cluster/cluster.log` in the state folder, or `journalctl --user -u gpuco-cluster` under the service. That
  service comes back even after a `stop`, until `service uninstall --cluster`.
- With `--attach`, your Ray needs token authentication, and its encryption is yours to set up.
- `cluster forget NAME` drops a node that will never be back, and fails the jobs that were there.
"""

from __future__ import annotations

import importlib.util
import os
import secrets
import subprocess
import sys
from dataclasses import dataclass, replace

from gpuco.client.autostart import ensure_agent
from gpuco.client.connection import call
from gpuco.client.logout import survive_logout
from gpuco.cluster import addresses
from gpuco.cluster.admission import await_admission
from gpuco.cluster.membership import Membership, folder_of, log_path, ray_environment, token_path
from gpuco.cluster.problem import Problem
from gpuco.cluster.transport import ray_supervisor, tls
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.protocol import requests

PROBE_TIMEOUT_S = 60.0
MIN_TOKEN_LENGTH = 16
SUPERVISOR_ARGV = (sys.executable, "-m", ray_supervisor.__name__)


@dataclass(frozen=True)
class _Started:
    home: Home
    child: subprocess.Popen[bytes]

    @property
    def log(self) -> str:
        return str(log_path(self.home))

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def problem(self) -> Problem | None:
        return Problem.load(self.home)


def require_packages() -> None:
    if sys.version_info < (3, 11):
        raise GpucoError(
            "A cluster needs Python 3.11 or newer, since its Ray has no build for an older one. "
            "With a newer Python, in gpuco's clone, run: pip install '.[cluster]'"
        )
    if not all(map(importlib.util.find_spec, ("ray", "cryptography"))):
        raise GpucoError("A cluster needs Ray and cryptography. In gpuco's clone, run: pip install '.[cluster]'")


def require_stopped(home: Home) -> None:
    if ray_supervisor.is_running(home):
        raise GpucoError("This node is in a cluster already. `gpuco cluster stop` takes it out; its jobs go on.")


def require_free_port(address: str) -> None:
    if addresses.reach(address):
        raise GpucoError(f"{address} is in use. Give another with --port.")


def checked_token(token: str | None, makes_cluster: bool) -> str:
    """Return the token that was given or stored. A head that has none makes one."""
    if not (token or makes_cluster):
        raise InputError("There is no token. Copy cluster-token from the head, and give it with --token-file.")
    if token and makes_cluster and len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"A token needs at least {MIN_TOKEN_LENGTH} characters. Leave it out, and gpuco makes one.")
    return token or secrets.token_hex(32)


def start(home: Home, wanted: Membership, token: str) -> Membership:
    home.own_cluster().make_folders()
    require_stopped(home)
    ray_supervisor.end_all(home)  # what a crash has left
    require_free_port(wanted.address) if wanted.runs_rays_head else check_head(home, wanted, token)
    ensure_agent(home)  # here, so that neither it nor its jobs are among the cluster's processes
    call(home, requests.PING)  # it may be of another version
    membership = prepare(home, wanted, token)
    with open(log_path(home), "wb") as log:
        child = subprocess.Popen(
            SUPERVISOR_ARGV,
            env=ray_environment(home),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    try:
        survive_logout(home, [child.pid])
        await_admission(home.own_cluster(), membership.member_id, _Started(home, child))
    except BaseException:
        ray_supervisor.end_all(home)
        raise
    return membership


def prepare(home: Home, wanted: Membership, token: str) -> Membership:
    """Write what the supervisor of Ray reads. A node keeps the id that it first had."""
    (path := token_path(home)).parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(token)
    before = Membership.load(home)
    (membership := replace(wanted, member_id=before.member_id if before else secrets.token_hex(8))).save(home)
    Problem.clear(home)
    return membership


def check_head(home: Home, membership: Membership, token: str) -> None:
    """Raise an error unless the head takes this token and no other."""
    address, environment = membership.address, ray_environment(home)
    if not (reached := addresses.reach(address)):
        raise GpucoError(f"{address} does not answer. Check the head and its firewall.")
    refused = "refused the token. Give the head's with --token-file"
    if not membership.is_attached:
        if (security := tls.handshake(reached, token)) == "stranger":
            raise GpucoError(f"{address} {refused}.")
        if security == "plain":
            raise GpucoError(
                f"{address} does not speak TLS. Check the address. If it is a head that an older gpuco started, "
                "upgrade and restart that first. For a Ray of your own, add --attach."
            )
        environment |= tls.issue(folder_of(home) / "tls", token)
    if (answer := _probe(reached, environment, token)) != "ok":
        raise GpucoError(f"{address} {refused if answer == 'refused' else 'is no Ray head'}.")
    if membership.is_attached and _probe(reached, environment, secrets.token_hex(32)) == "ok":
        raise GpucoError(f"The Ray at {address} takes any token. Restart it with RAY_AUTH_MODE=token.")


def _probe(address: str, environment: dict[str, str], token: str) -> str:
    argv = [sys.executable, "-m", "gpuco.cluster.transport.probe", address]
    try:
        result = subprocess.run(
            argv, env=environment | {"RAY_AUTH_TOKEN": token}, capture_output=True, text=True, timeout=PROBE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return "unreachable"
    return (result.stdout.split() or ["unreachable"])[-1]
