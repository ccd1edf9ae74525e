"""Starts and stops this node's part in a cluster."""

from __future__ import annotations

import importlib.util
import os
import secrets
import subprocess
import sys
import time
from dataclasses import replace

from gpuco.client.autostart import ensure_agent
from gpuco.client.connection import call
from gpuco.client.logout import survive_logout
from gpuco.cluster.membership import Membership, folder_of, log_path, problem_path, ray_environment, token_path
from gpuco.cluster.transport import ray_supervisor, tls
from gpuco.common.errors import GpucoError, InputError, NoAgentError
from gpuco.common.paths import Home
from gpuco.protocol import requests

START_TIMEOUT_S, PROBE_TIMEOUT_S = 180.0, 60.0
MIN_TOKEN_LENGTH = 16


def start(home: Home, wanted: Membership, token: str | None) -> Membership:
    if not all(map(importlib.util.find_spec, ("ray", "cryptography"))):
        raise GpucoError("A cluster needs Ray and cryptography. In gpuco's clone, run: pip install '.[cluster]'")
    home.own_cluster().make_folders()
    if ray_supervisor.is_running(home):
        raise GpucoError("This node is in a cluster already. `gpuco cluster stop` takes it out; its jobs go on.")
    ray_supervisor.end_all(home)  # what a crash has left
    _check_access(home, wanted, token)
    ensure_agent(home)  # here, so that neither it nor its jobs are among the cluster's processes
    call(home, requests.PING)  # it may be of another version
    before = Membership.load(home)
    (membership := replace(wanted, member_id=before.member_id if before else secrets.token_hex(8))).save(home)
    problem_path(home).unlink(missing_ok=True)
    with open(log_path(home), "wb") as log:
        argv, environment = [sys.executable, "-m", "gpuco.cluster.transport.ray_supervisor"], ray_environment(home)
        child = subprocess.Popen(
            argv, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True
        )
    try:
        survive_logout(home, [child.pid])
        _await_admission(home, membership, child)
    except BaseException:
        ray_supervisor.end_all(home)
        raise
    return membership


def _check_access(home: Home, membership: Membership, token: str | None) -> None:
    """Check the address and the token, and save the token only if it is accepted."""
    path, makes_ray = token_path(home), membership.runs_rays_head
    new_token = secrets.token_hex(32) if makes_ray else ""
    token = (token or (path.read_text() if path.exists() else new_token)).strip()
    if not token:
        raise InputError(f"There is no token. Copy {path.name} from the head, and give it with --token-file.")
    if makes_ray and len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"A token needs at least {MIN_TOKEN_LENGTH} characters. Leave it out, and gpuco makes one.")
    if makes_ray == ray_supervisor.is_listening(membership.address):
        problem = (
            "is in use. Give another with --port" if makes_ray else "does not answer. Check the head and its firewall"
        )
        raise GpucoError(f"{membership.address} {problem}.")
    if not makes_ray:
        _check_head(home, membership, token)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(token)


def _check_head(home: Home, membership: Membership, token: str) -> None:
    """Raise an error unless the head takes this token and no other."""
    address, environment = membership.address, ray_environment(home)
    refused = "refused the token. Give the head's with --token-file"
    if not membership.is_attached:
        if (security := tls.handshake(address, token)) == "stranger":
            raise GpucoError(f"{address} {refused}.")
        if security == "plain":
            raise GpucoError(
                f"{address} does not speak TLS. Check the address. If it is a head that an older gpuco started, "
                "upgrade and restart that first. For a Ray of your own, add --attach."
            )
        environment |= tls.issue(folder_of(home) / "tls", token)
    if (answer := _probe(address, environment, token)) != "ok":
        raise GpucoError(f"{address} {refused if answer == 'refused' else 'is no Ray head'}.")
    if membership.is_attached and _probe(address, environment, secrets.token_hex(32)) == "ok":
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


def _await_admission(home: Home, membership: Membership, child: subprocess.Popen[bytes]) -> None:
    deadline, see_log = time.monotonic() + START_TIMEOUT_S, f"See {log_path(home)}"
    while not _is_up(home, membership):
        if problem := problem_of(home):
            raise GpucoError(problem if child.poll() is not None else f"{problem} {see_log}")
        if child.poll() is not None or time.monotonic() > deadline:
            raise GpucoError(f"The cluster did not start. {see_log}")
        time.sleep(0.1)


def _is_up(home: Home, membership: Membership) -> bool:
    try:
        return any(
            (node["id"], node["state"]) == (membership.member_id, "up")
            for node in call(home.own_cluster(), requests.NODES)
        )
    except NoAgentError:
        return False


def problem_of(home: Home) -> str:
    try:
        return problem_path(home).read_text()
    except OSError:
        return ""
