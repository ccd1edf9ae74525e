"""Machines for a lab, on one bridge with no route out. Each has its own network, mounts, host name and processes.

They share /home and the users. Their own /etc, /var/lib, /run and /tmp keep all changes from the real machine.
"""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import gpuco
from gpuco.cluster.lab_setup.account import DEFAULT_NAME as ACCOUNT
from tests.support.live import GPUCO, TIMEOUT_S, until

USERS = {"ada": 61_001, "bob": 61_002, "eve": 61_003, "admin": 61_004}
ADMIN_GROUP, ADMIN_GID = "gpu-admins", 61_100
ADDRESSES = {"one": "10.78.0.1", "two": "10.78.0.2", "three": "10.78.0.3", "spare": "10.78.0.4"}
CONFIG = f'backend = "mock"\n[users]\nadmin_group = "{ADMIN_GROUP}"\n'
TOKEN = "the-token-of-the-lab-under-test"
TOKEN_FILE, LAB_FILE, ACCOUNT_DIR = "/etc/gpuco/cluster-token", "/var/lib/gpuco/lab.json", "/var/lib/gpuco/lab"
PATH = f"{Path(GPUCO).parent}:/usr/sbin:/usr/bin:/sbin:/bin"


def at_once(action, items):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(action, items))


def installation():
    """The folders that gpuco and its Python are in."""
    places = [sys.prefix, sys.base_prefix, Path(gpuco.__file__).parent.parent, Path(psutil.__file__).parent.parent]
    paths = {Path(place).resolve() for place in places if os.path.isdir(place)}
    return [path for path in paths if not any(parent in paths for parent in path.parents)]


class Machine:
    def __init__(self, name, folder, home, switch):
        self.name, self.address, self._disk, self._home, self._switch = name, ADDRESSES[name], folder, home, switch
        self.env = {"PATH": PATH, "LANG": "C.UTF-8", "GPUCO_SPEED": "20"}  # of every command
        self._unshare = self._pid = None
        self._children = []

    # Power and cable

    def power_on(self):
        is_new = not self._disk.exists()
        argv = [
            "unshare",
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--mount-proc",
            "--kill-child",
            sys.executable,
        ]
        argv += [Path(__file__).with_name("boot.py"), self.name, self._disk, self._home, *installation()]
        self._unshare = psutil.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._unshare.stdout.readline() == b"up\n"
        self._pid = self._unshare.children()[0].pid
        self._switch.plug_in(self.name, self._pid, self.address)
        self.shell(f"ip link set lo up && ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        if is_new:
            self._install()

    def power_off(self):
        """Kill every process of the machine, jobs too."""
        if self.is_on:
            self._switch.ip(f"link delete to-{self.name}")
            for child in self._children:  # or the namespace would wait for them to be reaped
                with contextlib.suppress(psutil.Error):
                    for process in psutil.Process(child.pid).children():
                        process.kill()
                child.wait()
            self._unshare.communicate()
            self._unshare, self._children = None, []

    @property
    def is_on(self):
        return self._unshare is not None

    def reboot(self):
        """Bring the machine, its agent and its connection back. It returns before a head that is down is back."""
        self.power_off()
        self.power_on()
        self.restart()

    def restart(self):
        return self.run("cluster", "restart", "--system")

    def cut_off(self):
        self._switch.ip(f"link set to-{self.name} nomaster")

    def reconnect(self):
        self._switch.ip(f"link set to-{self.name} master bridge")

    def _install(self):
        def without_ours(path):
            lines = self.path(path).read_text().splitlines(keepends=True)
            return "".join(line for line in lines if line.split(":")[0] not in (*USERS, ADMIN_GROUP, ACCOUNT))

        users = "".join(f"{user}:x:{uid}:{uid}::/home/{user}:/bin/sh\n" for user, uid in USERS.items())
        groups = "".join(f"{user}:x:{uid}:\n" for user, uid in USERS.items()) + f"{ADMIN_GROUP}:x:{ADMIN_GID}:admin\n"
        hosts = "".join(f"{address} {name}.lab.test\n" for name, address in ADDRESSES.items())
        self.shell("rm -rf /etc/gpuco /var/lib/gpuco /etc/systemd/system/gpuco* /etc/hosts /etc/resolv.conf")
        self.write("/etc/passwd", without_ours("/etc/passwd") + users)
        self.write("/etc/group", without_ours("/etc/group") + groups)
        self.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n{hosts}")
        self.write("/etc/machine-id", f"{uuid.uuid4().hex}\n")
        self.write("/etc/gpuco/config.toml", CONFIG)
        self.write("/etc/token-from-the-head", TOKEN, 0o600)

    # Files

    def path(self, path):
        """Where this process finds a file of the machine."""
        return Path(f"/proc/{self._pid}/root{path}")

    def write(self, path, text, mode=0o644):
        self.shell(f"umask 022; mkdir -p {Path(path).parent} && cat >{path} && chmod {mode:o} {path}", input=text)

    def configure(self, text=CONFIG):
        self.write("/etc/gpuco/config.toml", text)
        self.run("agent", "--reload")

    def install_version(self, version):
        """Until the next boot, give what starts from now on another version. None is the true one."""
        source = Path(gpuco.__file__).resolve()
        if version is None:
            self.shell(f"umount {source}")
        else:
            self.write("/run/version.py", source.read_text().replace(gpuco.__version__, version))
            self.shell(f"mount --no-mtab --bind /run/version.py {source}")

    # Commands

    def argv(self, words, user="root", cwd=None, env=None):
        """The command that runs any program on the machine. By default it runs in its user's home."""
        home = "/" if user == "root" else f"/home/{user}"
        variables = self.env | {"HOME": home, "USER": user} | (env or {})
        argv = ["nsenter", f"--target={self._pid}", "--net", "--mount", "--uts", "--ipc", "--pid"]
        if user != "root":
            argv += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        argv += ["env", "-i", "-C", cwd or home, *(f"{name}={value}" for name, value in variables.items())]
        return [*map(str, argv), *map(str, words)]

    def execute(self, words, status=0, user="root", cwd=None, env=None, input=""):
        """Run a program, and check its exit status unless that is None."""
        argv = self.argv(words, user, cwd, env)
        result = subprocess.run(argv, input=input, capture_output=True, text=True, timeout=3 * TIMEOUT_S)
        assert status in (None, result.returncode), (self.name, words, result.stdout, result.stderr)
        return result

    def shell(self, script, **options):
        return self.execute(["sh", "-c", script], **options).stdout

    def run(self, *words, **options):
        result = self.execute([GPUCO, *words], **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def json(self, *words, **options):
        return json.loads(self.run(words[0], "--json", *words[1:], **options).stdout)

    def submit(self, *words, user="ada", **options):
        return self.run("submit", *words, user=user, **options).stdout.strip()

    def spawn(self, *words, user="root", cwd=None, env=None):
        """Start gpuco, with pipes for its output. `signal` reaches it."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._children.append(child := subprocess.Popen(self.argv([GPUCO, *words], user, cwd, env), text=True, **pipes))
        return child

    def signal(self, spawned, number):
        until(psutil.Process(spawned.pid).children)[0].send_signal(number)

    # Processes

    def processes(self, user=None):
        """Its live processes, or one user's, with the pids that they have outside it."""
        uids = {line.split(":")[0]: line.split(":")[2] for line in self.path("/etc/passwd").read_text().splitlines()}
        found, own = [], os.readlink(f"/proc/{self._pid}/ns/pid")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                is_here = os.readlink(f"/proc/{process.pid}/ns/pid") == own and process.status() != "zombie"
                found += [process] * (is_here and (user is None or str(process.uids().real) == uids.get(user)))
        return found

    def kill_link(self):
        """Kill Ray and the link, and on the head the coordinator. The agent and the jobs go on."""
        while processes := self.processes(ACCOUNT):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def kill_agent(self):
        self.shell(f"kill -9 {self.json('ping')['pid']}")

    def start_agent(self, *options):
        self.run("agent", "--system", "--detach", *options)


class Switch:
    def __init__(self):
        argv = ["unshare", "--net", "sh", "-c", "echo up; exec cat"]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        self.ip("link add name bridge type bridge", "link set dev bridge up")

    def ip(self, *commands):
        for command in commands:
            subprocess.run(["nsenter", f"--target={self._holder.pid}", "--net", "ip", *command.split()], check=True)

    def plug_in(self, name, pid, address):
        # The same after a reboot, since the other machines remember it.
        hardware_address = f"02:00:00:00:00:0{address[-1]}"
        self.ip(f"link add to-{name} type veth peer name eth0 address {hardware_address} netns {pid}")
        self.ip(f"link set to-{name} master bridge up")

    def close(self):
        self._holder.communicate()


class Lab:
    """`one` is the head, and `two` and `three` have joined. `spare` is off, and in no lab."""

    def __init__(self, folder):
        self.home = folder / "home"  # /home on every machine
        for user, uid in USERS.items():
            (self.home / user).mkdir(0o700, parents=True)
            os.chown(self.home / user, uid, uid)
        self.home.chmod(0o755)
        self._switch = Switch()
        machines = [Machine(name, folder / name, self.home, self._switch) for name in ADDRESSES]
        self.one, self.two, self.three, self.spare = machines
        self.head, self.nodes = self.one, machines[:3]

    def start(self):
        def set_up(node):
            node.power_on()
            node.start_agent()
            action = ["start"] if node is self.head else ["join", "one.lab.test"]
            node.run("cluster", action[0], "--system", *action[1:], "--token-file", "/etc/token-from-the-head")

        with ThreadPoolExecutor() as pool:
            head, *others = (pool.submit(set_up, node) for node in self.nodes)
            if head.exception():  # the others would wait for it
                for node in self.nodes[1:]:
                    node.power_off()
            for each in (head, *others):
                each.result()

    def states(self, on=None):
        """Each node's state by its name; or nothing while the head is out of reach."""
        return {n["name"]: n["state"] for n in (on or self.head).json("cluster", "status", status=None)["nodes"]}

    def await_all_up(self):
        for node in self.nodes:
            until(lambda node=node: self.states(node) == {each.name: "up" for each in self.nodes})

    def mend(self):
        """Undo what a test did to the nodes' power, cables and processes."""

        def mend(node):
            if not node.is_on:
                node.power_on()
            node.reconnect()
            if node.run("ping", status=None).returncode or not node.processes(ACCOUNT):
                node.restart()

        at_once(mend, self.nodes)
        self.await_all_up()

    def close(self):
        for machine in (*self.nodes, self.spare):
            machine.power_off()
        self._switch.close()
