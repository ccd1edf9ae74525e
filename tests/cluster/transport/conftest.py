"""Two nodes, each with an agent on the mock and a real Ray. The second cannot see the folder `only-on-one`."""

import contextlib
import os
import socket

import psutil
import pytest

from tests.support.live import Live, until

ADDRESS = "127.0.0.1:21000"
HERE = ("--allow-root", "--node-ip", "127.0.0.1")


class Lab:
    def __init__(self, folder):
        self.one, self.two = (self._node(folder, name) for name in ("one", "two"))
        self.work = self.two.work = self.one.work
        (self.work / "only-on-one/project").mkdir(parents=True)
        self.token = self.one.home / "cluster-token"

    def _node(self, folder, name):
        (folder / name).mkdir()
        node = Live(folder / name)
        node.start()
        return node

    def start_head(self):
        self.one.run("cluster", "start", "--name", "one", "--port", 21000, *HERE)

    def join(self):
        self.two.prefix = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none only-on-one && exec "$@"', "-"]
        self.two.run("cluster", "join", ADDRESS, "--name", "two", "--token-file", self.token, *HERE)
        self.two.prefix = []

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


def in_this_namespace():
    own, found = psutil.Process(), set()
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net") and process != own:
                found.add(process)
    return found


@pytest.fixture(scope="session")
def _whole_lab(tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Ray probes outside addresses. Run `make test-cluster`, which leaves it nothing but loopback.", 1)
    before, lab = in_this_namespace(), Lab(tmp_path_factory.mktemp("lab"))
    try:
        lab.start_head()
        lab.join()
        yield lab
        for node in (lab.two, lab.one):
            node.run("cluster", "stop")
            node.run("agent", "--stop")
            node.process.wait()
        until(lambda: not in_this_namespace() - before)
    finally:
        for node in (lab.two, lab.one):
            lab.kill(node)
            node.close()


@pytest.fixture
def lab(_whole_lab):
    lab = _whole_lab
    until(lambda: lab.states() == ["up", "up"])
    (lab.work / "ran").unlink(missing_ok=True)
    yield lab
    for node, where in ((lab.one, ["--cluster"]), (lab.one, []), (lab.two, [])):
        node.run("cancel", "--all", "--grace", 0, *where)
    until(lambda: lab.one.json("queue", "--cluster") == [])
