"""Where config and state live."""

from __future__ import annotations

import _socket  # `socket` would add a fifth to the time of a submit
import os

from gpuco.common.errors import GpucoError

SOCKET_PATH_MAX = 107


SYSTEM_CONFIG_DIR, SYSTEM_STATE_DIR, SYSTEM_RUN_DIR = "/etc/gpuco", "/var/lib/gpuco", "/run/gpuco"
SYSTEM_UNIT = "/etc/systemd/system/gpuco.service"


class Home:
    """The files of one queue.

    - `GPUCO_HOME`: One folder for both the config and the state. Each such folder is a queue of its own.
    - `XDG_CONFIG_HOME`, `XDG_STATE_HOME`: Without `GPUCO_HOME`, they take the place of `~/.config` and
      `~/.local/state`. A system agent does not use them.
    """

    def __init__(self, folder: str | None = None, system: bool | None = None) -> None:
        """Use `folder` or $GPUCO_HOME for everything; otherwise the system agent's folders, if any, or XDG's."""
        folder = folder or os.environ.get("GPUCO_HOME")
        self.chosen = os.path.abspath(folder) if folder else None
        signs = [os.path.join(self.chosen, "system")] if self.chosen else [SYSTEM_RUN_DIR, SYSTEM_UNIT]
        self.is_system = any(map(os.path.exists, signs)) if system is None else system
        self.is_cluster, self.is_lab, self.via = False, False, ""
        self.is_asked_for = False  # of a cluster: an option chose it, so its nodes need only have the same paths
        self.named_as = ""  # of a lab's node: the name that its ids are to get in front
        self.node = self  # of a cluster: the home of this machine's own agent
        self.own_config_dir = own_config = self.chosen or os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "gpuco")
        # One folder a host, since a lab's machines often share home directories. The socket is there too:
        # XDG_RUNTIME_DIR goes at logout and is unset under cron.
        self.own_dir = self.chosen or os.path.join(_xdg("XDG_STATE_HOME", "~/.local/state"), "gpuco", host_name())
        self.config_dir, self.state_dir, self._run_dir = self.chosen or own_config, self.own_dir, self.own_dir
        if self.is_system and not self.chosen:
            self.config_dir, self.state_dir, self._run_dir = SYSTEM_CONFIG_DIR, SYSTEM_STATE_DIR, SYSTEM_RUN_DIR
        self.config = os.path.join(self.config_dir, "config.toml")
        has_own_profiles = self.config_dir == SYSTEM_CONFIG_DIR and os.geteuid()
        config_dirs = [self.config_dir, own_config] if has_own_profiles else [self.config_dir]
        self.profile_dirs = [os.path.join(config_dir, "profiles") for config_dir in config_dirs]
        self.profiles = self.profile_dirs[-1]
        self.user_unit = os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "systemd/user/gpuco.service")
        self.database = os.path.join(self.state_dir, "gpuco.db")
        self.socket = os.path.join(self._run_dir, "agent.sock")
        self.agent_lock = os.path.join(self.state_dir, "agent.lock")
        self.start_lock = os.path.join(self.state_dir, "start.lock")
        self.host_file = os.path.join(self.state_dir, "host")
        self.launcher_pid = os.path.join(self.state_dir, "launcher.pid")
        self.agent_log = os.path.join(self.state_dir, "agent.log")
        self.logs = os.path.join(self.state_dir, "logs")
        self.running = os.path.join(self.state_dir, "running")
        self.code = os.path.join(self.state_dir, "code")
        self.live_code_marker = os.path.join(self.state_dir, "live-code")  # since `submit` does not read the config
        self.mock = os.path.join(self.state_dir, "mock")
        # These are of a system agent whose node is in a lab.
        self.lab_file = os.path.join(self.state_dir, "lab.json")
        self.lab_token = os.path.join(self.config_dir, "cluster-token")
        self.lab_socket = os.path.join(self._run_dir, "lab.sock")
        self.works_alone_marker = os.path.join(self.state_dir, "works-alone")
        self.lab_account_dir = os.path.join(self.state_dir, "lab")

    def cluster(self) -> Home:
        """Where the cluster that commands mean is reached from this node: the lab, or else the user's own."""
        home = self.own_cluster()
        if self.is_in_lab():
            home.is_lab, home.socket = True, self.lab_socket
        return home

    def is_in_lab(self) -> bool:
        """Whether this node is in a lab. For a user whose own cluster still runs here, it is not."""
        return self.is_system and os.path.exists(self.lab_file) and not _is_listening(self.own_cluster().socket)

    def default_queue(self) -> Home:
        """The queue of a plain command: the lab's, unless this node takes work by itself."""
        return self.cluster() if self.is_in_lab() and not os.path.exists(self.works_alone_marker) else self

    def own_cluster(self) -> Home:
        """Where the cluster that this user runs is reached from this node."""
        home = Home(os.path.join(self.own_dir, "cluster"), system=False)
        home.is_cluster, home.node = True, self
        return home

    def through(self, node: str) -> Home:
        """Of a cluster: the agent of that node."""
        home = Home(self.chosen, system=False)
        home.is_cluster, home.via, home.node = True, node, self.node
        home.is_lab, home.socket = self.is_lab, self.socket
        return home

    def require_this_host(self) -> None:
        """Refuse a GPUCO_HOME that is another host's, whose jobs would all look dead from here."""
        if self.chosen and (owner := self.owning_host()) not in (None, host_name()):
            raise GpucoError(
                f"{self.state_dir} holds the queue of the host {owner}, and this is {host_name()}. Set GPUCO_HOME to "
                f"a folder for this host. If {owner} was only renamed, or is gone, run `gpuco agent --take-over`."
            )

    def owning_host(self) -> str | None:
        """Return the name of the host whose agent last used the state folder."""
        try:
            with open(self.host_file, "rb") as file:
                return os.fsdecode(file.read(256)).strip() or None
        except OSError:
            return None

    def make_folders(self) -> None:
        for folder in (self.state_dir, self._run_dir, self.logs, self.running):
            os.makedirs(folder, mode=0o700, exist_ok=True)

    def open_to_all_users(self, is_open: bool, with_mock: bool) -> None:
        """Let all users reach the socket and their own logs, but list nothing. Their clients then start no agent."""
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

    def code_of(self, uid: int) -> str:
        """Return the folder that holds a user's submitted code."""
        return os.path.join(self.code, str(uid))

    def log_of(self, job_id: int, attempt: int) -> str:
        return os.path.join(self.logs, f"{job_id}.{attempt}.log")

    def diff_of(self, job_id: int, attempt: int) -> str:
        return os.path.join(self.logs, f"{job_id}.{attempt}.diff")

    def notify_log_of(self, job_id: int | str) -> str:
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


def _is_listening(path: str) -> bool:
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        with SocketAddress(path) as address:
            link.connect(address)
    except OSError:
        return False
    finally:
        link.close()
    return True


def _xdg(variable: str, default: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(default)


def file_identity(path: str) -> tuple[int, int] | None:
    """Return what tells this file from any later one of its name, or None if there is none."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]
