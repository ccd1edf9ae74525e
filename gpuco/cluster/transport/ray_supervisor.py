"""Keeps Ray and the link running on this node, and restarts both when either ends, as when the head was lost."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gpuco.cluster import addresses
from gpuco.cluster.membership import MARK, Membership, folder_of, ray_environment, token_path
from gpuco.cluster.problem import Problem, head_away
from gpuco.cluster.transport import tls
from gpuco.common.paths import Home

POLL_S, RESTART_AFTER_S = 0.2, 2.0
OBJECT_STORE_BYTES = 80_000_000  # Ray's minimum
GIVE_UP = 2  # the link's exit status when trying again cannot help


def main() -> None:
    home = Home()
    membership = Membership.load(home)
    assert membership is not None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.umask(0o077)
    end_all(home)  # as a service: what was started by hand, or was left by a reboot
    while not _has_left(membership):
        if membership.node_ip and not addresses.is_own(membership.node_ip):
            command = f"gpuco cluster {'start' if membership.is_head else 'join'}{' --system' * membership.is_lab}"
            Problem(f"This node lacks its address {membership.node_ip}. `{command}` finds a new one.").save(home)
        elif not (head := membership.address if membership.runs_rays_head else addresses.reach(membership.address)):
            head_away(membership.address).save(home)
        elif _run_once(home, membership, head) == GIVE_UP:
            return
        time.sleep(RESTART_AFTER_S)
    token_path(home).unlink(missing_ok=True)
    shutil.rmtree(folder_of(home) / "tls", ignore_errors=True)


def _has_left(membership: Membership) -> bool:
    return membership.lab_file is not None and not os.path.exists(membership.lab_file)


def processes_of(home: Home) -> list[psutil.Process]:
    """Find the processes that have this member's mark. Children count too, since Ray's actors overwrite theirs."""
    found: dict[int, psutil.Process] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.uids().real == os.getuid() and process.environ().get(MARK) == str(folder_of(home)):
                found |= {each.pid: each for each in (process, *process.children(recursive=True))}
    found.pop(os.getpid(), None)
    return list(found.values())


def is_running(home: Home) -> bool:
    for process in processes_of(home):
        with contextlib.suppress(psutil.Error):
            if __spec__.name in process.cmdline():
                return True
    return False


def end_all(home: Home) -> None:
    """Kill this member's processes. Ray keeps nothing that gpuco needs, and the database survives a kill."""
    for _ in range(100):
        alive = []
        for process in processes_of(home):
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
                process.kill()
        if not alive:
            break
        time.sleep(0.05)
    Path(home.own_cluster().socket).unlink(missing_ok=True)
    link = folder_of(home) / "ray"
    if link.is_symlink():
        # Not resolved, since after a reboot any user can give that name to a link, which rmtree does not follow.
        shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()


def _run_once(home: Home, membership: Membership, head: str) -> int | None:
    """Run Ray and the link until either ends, and return the link's exit status. `head` is an IP:PORT."""
    children, environment = list[subprocess.Popen[bytes]](), ray_environment(home)
    try:
        link_argv = [sys.executable, "-m", "gpuco.cluster.transport.link", head]
        if not membership.is_attached:
            environment |= tls.issue(folder_of(home) / "tls", token_path(home).read_text().strip())
            # Its sockets are there, so the path must be short. Ray opens its folder to all, so that is inside another.
            private = tempfile.mkdtemp(prefix="gpuco-ray-", dir="/tmp")
            (folder_of(home) / "ray").symlink_to(private)
            scratch, environment["RAY_TMPDIR"] = f"{private}/ray", private
            children.append(subprocess.Popen(_ray_argv(membership, head, scratch), env=environment))
            link_argv += [scratch]
        children.append(subprocess.Popen(link_argv, env=environment))
        while all(child.poll() is None for child in children) and not _has_left(membership):
            time.sleep(POLL_S)
        if children[-1].returncode is None:
            _why_ray_ended(membership).save(home)
        return children[-1].returncode
    except OSError as error:
        with contextlib.suppress(OSError):
            Problem(f"Cannot start Ray: {error.filename or 'this machine'}: {error.strerror}.").save(home)
        return None
    finally:
        end_all(home)
        for child in children:
            child.wait()


def _why_ray_ended(membership: Membership) -> Problem:
    if membership.is_head:
        return Problem("Ray has ended on this node.")
    if not addresses.reach(membership.address):
        return head_away(membership.address)
    return Problem("Ray has ended on this node. It needs the head's version of Ray, and of Python.")


def _ray_argv(membership: Membership, head: str, scratch: str) -> list[str]:
    """Return Ray's command. It gets no CPUs or GPUs to hand out, and free ports, so that each user can run one."""
    argv = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    argv += ["--num-cpus=0", "--num-gpus=0", f"--object-store-memory={OBJECT_STORE_BYTES}", f"--temp-dir={scratch}"]
    argv += [
        "--min-worker-port=0",
        "--max-worker-port=0",
        "--dashboard-agent-listen-port=0",
        "--include-log-monitor=false",
    ]
    argv += [f"--node-ip-address={membership.node_ip}"] if membership.node_ip else []
    if membership.is_head:
        if importlib.util.find_spec("grpc"):  # then it always serves Ray Client, by default on one port for all heads
            with socket.create_server((addresses.LOOPBACK, 0)) as free:
                argv += [f"--ray-client-server-port={free.getsockname()[1]}"]
        return [*argv, "--head", f"--port={addresses.split(head)[1]}", "--include-dashboard=false", "--no-monitor"]
    return [*argv, f"--address={head}"]


if __name__ == "__main__":
    main()
