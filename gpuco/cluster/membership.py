"""This node's place in a cluster, its files, and the environment that Ray runs in."""

from __future__ import annotations

import json
import os
import site
from dataclasses import dataclass
from pathlib import Path

from gpuco.common.paths import Home
from gpuco.model.plain import from_plain, to_plain
from gpuco.settings.migration import migrated

MARK = "GPUCO_CLUSTER_FOLDER"  # in the environment of all that is run for one member


@dataclass(frozen=True)
class Membership:
    name: str
    member_id: str  # tells two machines of one name apart
    address: str  # of Ray's head, as HOST:PORT
    is_head: bool
    node_ip: str | None = None
    is_attached: bool = False  # someone else runs Ray, and sees to its encryption
    is_lab: bool = False  # it serves every user, and runs under the lab's account
    agent_socket: str | None = None  # in a lab: the system agent's
    lab_file: str | None = None  # in a lab: the node is a member for as long as this exists

    @property
    def runs_rays_head(self) -> bool:
        return self.is_head and not self.is_attached

    def save(self, home: Home) -> None:
        _path(home).write_text(json.dumps(to_plain(self)))

    @staticmethod
    def load(home: Home) -> Membership | None:
        try:
            return from_plain(Membership, migrated(Membership, json.loads(_path(home).read_text())))
        except (OSError, ValueError):
            return None


def folder_of(home: Home) -> Path:
    return Path(home.own_cluster().state_dir)


def token_path(home: Home) -> Path:
    """Return where the token is. It is beside the config, so that machines which share a home directory share it."""
    return Path(home.own_config_dir, "cluster-token")


def log_path(home: Home) -> Path:
    return folder_of(home) / "cluster.log"


def ray_environment(home: Home) -> dict[str, str]:
    """Return the environment for Ray's processes.

    With usage statistics off, Ray still asks cloud metadata addresses which cloud it is in, and sends one report
    to say that they are off. A config in its home stops the first, and an invalid address the second.
    """
    ray_home = folder_of(home) / "ray-home"
    ray_home.mkdir(exist_ok=True)
    (ray_home / "ray_bootstrap_config.yaml").write_text("{}\n")
    places = {
        "XDG_CONFIG_HOME": str(Path(home.own_config_dir).parent),
        "XDG_STATE_HOME": str(Path(home.own_dir).parent.parent),
    }
    return {name: value for name, value in os.environ.items() if name not in ("RAY_AUTH_TOKEN", "RAY_ADDRESS")} | {
        **({"GPUCO_HOME": home.chosen} if home.chosen else places),
        MARK: str(folder_of(home)),
        "HOME": str(ray_home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token_path(home)),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
        "RAY_memory_monitor_refresh_ms": "0",  # or a job that fills the RAM would get Ray's actors killed
        "OPENBLAS_NUM_THREADS": "1",
    }


def _path(home: Home) -> Path:
    return folder_of(home) / "membership.json"
