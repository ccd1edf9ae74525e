"""Where config and state live."""

from __future__ import annotations

import os

SOCKET_PATH_MAX = 107


SYSTEM_CONFIG_DIR, SYSTEM_STATE_DIR, SYSTEM_RUN_DIR = "/etc/gpuco", "/var/lib/gpuco", "/run/gpuco"
SYSTEM_UNIT = "/etc/systemd/system/gpuco.service"


class Home:
    def __init__(self, folder: str | None = None, system: bool | None = None) -> None:
        """Everything in `folder` or $GPUCO_HOME; otherwise the system agent's places, if there is one, or XDG's."""
        folder = folder or os.environ.get("GPUCO_HOME")
        self.chosen = os.path.abspath(folder) if folder else None
        signs = [os.path.join(self.chosen, "system")] if self.chosen else [SYSTEM_RUN_DIR, SYSTEM_UNIT]
        self.is_system = any(map(os.path.exists, signs)) if system is None else system
        self.is_cluster, self.via = False, ""
        self.own_config_dir = own_config = self.chosen or os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "gpuco")
        # One folder a host, since a lab's machines often share home directories. The socket is there too:
        # XDG_RUNTIME_DIR goes at logout and is unset under cron.
        host = os.uname().nodename.partition(".")[0]
        self.own_dir = self.chosen or os.path.join(_xdg("XDG_STATE_HOME", "~/.local/state"), "gpuco", host)
        self.config_dir, self.state_dir, self._run_dir = self.chosen or own_config, self.own_dir, self.own_dir
        if self.is_system and not self.chosen:
            self.config_dir, self.state_dir, self._run_dir = SYSTEM_CONFIG_DIR, SYSTEM_STATE_DIR, SYSTEM_RUN_DIR
        self.config = os.path.join(self.config_dir, "config.toml")
        config_dirs = [self.config_dir, *[own_config] * bool(self.config_dir == SYSTEM_CONFIG_DIR and os.geteuid())]
        self.profile_dirs = [os.path.join(config_dir, "profiles") for config_dir in config_dirs]
        self.profiles = self.profile_dirs[-1]
        self.user_unit = os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "systemd/user/gpuco.service")
        self.database = os.path.join(self.state_dir, "gpuco.db")
        self.socket = os.path.join(self._run_dir, "agent.sock")
        self.agent_lock = os.path.join(self.state_dir, "agent.lock")
        self.start_lock = os.path.join(self.state_dir, "start.lock")
        self.agent_log = os.path.join(self.state_dir, "agent.log")
        self.logs = os.path.join(self.state_dir, "logs")
        self.running = os.path.join(self.state_dir, "running")
        self.mock = os.path.join(self.state_dir, "mock")

    def cluster(self) -> Home:
        """Where the user's cluster is reached from this node."""
        home = Home(os.path.join(self.own_dir, "cluster"), system=False)
        home.is_cluster = True
        return home

    def through(self, node: str) -> Home:
        """Of a cluster: the agent of that node."""
        home = Home(self.chosen, system=False)
        home.is_cluster, home.via = True, node
        return home

    def make_folders(self) -> None:
        for folder in (self.state_dir, self._run_dir, self.logs, self.running):
            os.makedirs(folder, mode=0o700, exist_ok=True)

    def open_to_all_users(self, is_open: bool, with_mock: bool) -> None:
        """They can then reach the socket and their own logs, and list nothing. Clients also learn to start no agent."""
        marker = os.path.join(self.state_dir, "system")
        if not is_open:
            if os.path.exists(marker):
                os.unlink(marker)
            return
        os.close(os.open(marker, os.O_CREAT | os.O_WRONLY, 0o600))
        for folder in (self.state_dir, self._run_dir, self.logs):
            os.chmod(folder, 0o711 | (os.stat(folder).st_mode & 0o044))
        if with_mock:
            os.makedirs(self.mock, exist_ok=True)
            os.chmod(self.mock, 0o1777)

    def log_of(self, job_id: int, attempt: int) -> str:
        return os.path.join(self.logs, f"{job_id}.{attempt}.log")

    def notify_log_of(self, job_id: int) -> str:
        return os.path.join(self.logs, f"{job_id}.notify.log")


class SocketAddress:
    """A name for a Unix socket that fits the kernel's limit, however deep its folder is."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._folder_fd: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= SOCKET_PATH_MAX:
            return self._path
        folder, name = os.path.split(self._path)
        self._folder_fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._folder_fd}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._folder_fd is not None:
            os.close(self._folder_fd)


def _xdg(variable: str, default: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(default)
