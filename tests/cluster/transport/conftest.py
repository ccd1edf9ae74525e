"""Two nodes, each with an agent on the mock and a real Ray. The second cannot see the folder `only-on-one`.

The first is in the tests' own network namespace, and the second in another. Only a veth pair joins them.
"""

import contextlib
import os
import socket
import subprocess

import psutil
import pytest

from tests.support.live import Live, until
from tests.support.releases import old_python  # noqa: F401

ADDRESS = "10.77.0.1:21000"
HERE, THERE = ("--allow-root", "--node-ip", "10.77.0.1"), ("--allow-root",)


def namespace_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


class Lab:
    def __init__(self, folder):
        self.far_end = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        until(lambda: namespace_of(self.far_end.pid) != namespace_of("self"))
        self.there = ["nsenter", f"--net=/proc/{self.far_end.pid}/ns/net"]
        self.ip([], f"link add near type veth peer name far netns {self.far_end.pid}")
        self.ip([], "address add 10.77.0.1/24 dev near", "link set near up")
        self.ip(self.there, "link set lo up", "address add 10.77.0.2/24 dev far", "link set far up")
        self.one, self.two = self._node(folder, "one", []), self._node(folder, "two", self.there)
        self.work = self.two.work = self.one.work
        (self.work / "only-on-one/project").mkdir(parents=True)
        self.token = self.one.home / "cluster-token"

    def ip(self, prefix, *commands):
        for command in commands:
            subprocess.run([*prefix, "ip", *command.split()], check=True)

    def _node(self, folder, name, prefix):
        (folder / name).mkdir()
        node = Live(folder / name)
        node.prefix = prefix
        node.start()
        return node

    def start_head(self):
        self.one.run("cluster", "start", "--name", "one", "--port", 21000, "--allow-root")  # with no default route

    def join(self):
        hiding = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none only-on-one && exec "$@"', "-"]
        self.two.prefix = [*self.there, *hiding]
        self.two.run("cluster", "join", ADDRESS, "--name", "two", "--token-file", self.token, *THERE)
        self.two.prefix = self.there

    def states(self):
        return [node["state"] for node in self.one.json("cluster", "status")["nodes"]]

    def submit(self, *words, on=None, **options):
        return (on or self.one).run("submit", "--cluster", *words, **options).stdout.strip()

    def submit_gated(self, gate, *flags, status=0):
        """It notes each of its runs in the file `ran`."""
        script = f"echo {gate} >> ran; until [ -e {gate} ]; do sleep 0.05; done; exit {status}"
        return self.submit(*flags, "--", "sh", "-c", script)

    def show(self, job):
        return self.one.json("show", job)

    def running(self, job):
        return until(lambda: (view := self.show(job))["state"] == "running" and view["started_at"] and view)

    def runs(self):
        return (self.work / "ran").read_text().split() if (self.work / "ran").exists() else []

    def cluster_processes(self, node):
        found = []
        for process in node.processes():
            with contextlib.suppress(psutil.Error):
                found += [process, *process.children(recursive=True)] * ("GPUCO_CLUSTER_FOLDER" in process.environ())
        return found

    def kill(self, node):
        for process in self.cluster_processes(node):
            with contextlib.suppress(psutil.Error):
                process.kill()


def in_namespaces(*pids):
    own, wanted, found = psutil.Process(), set(map(namespace_of, pids)), set()
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if namespace_of(process.pid) in wanted and process != own and process.pid not in pids:
                found.add(process)
    return found


@pytest.fixture(scope="session")
def _whole_lab(tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Ray probes outside addresses. Run `make test-cluster`, which leaves it nothing but loopback.", 1)
    before, lab = in_namespaces("self"), Lab(tmp_path_factory.mktemp("lab"))
    try:
        lab.start_head()
        lab.join()
        yield lab
        for node in (lab.two, lab.one):
            node.run("cluster", "stop")
            node.run("agent", "--stop")
            node.process.wait()
        until(lambda: not in_namespaces("self", lab.far_end.pid) - before)
    finally:
        for node in (lab.two, lab.one):
            lab.kill(node)
            node.close()
        lab.far_end.kill()
        lab.far_end.wait()


@pytest.fixture
def lab(_whole_lab):
    lab = _whole_lab
    until(lambda: lab.states() == ["up", "up"])
    (lab.work / "ran").unlink(missing_ok=True)
    yield lab
    for node, where in ((lab.one, ["--cluster"]), (lab.one, []), (lab.two, [])):
        node.run("cancel", "--all", "--grace", 0, *where)
    until(lambda: lab.one.json("queue", "--cluster") == [])
