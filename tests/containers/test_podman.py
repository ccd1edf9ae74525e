"""A real podman, with the mock's cards as CDI devices. It needs root, runc and a static busybox, and no network."""

import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from gpuco.agent.gpus.tracer import Tracer
from gpuco.model.gpu import GpuProcess, GpuSample
from gpuco.supervisor import processes
from tests.support.live import is_alive, until

OPTIONS = ["--rm", "--network", "none", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]


@pytest.fixture
def podman(agent, tmp_path):
    """The words of podman with a store of its own, and of a `run` up to the container's command."""
    (tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tmp_path / "root/bin/sh")
    store = Path(f"/tmp/gpuco-test-{tmp_path.name[-8:]}{agent.process.pid}")  # podman refuses long paths
    engine = ["podman", "--runtime", "runc", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs"]
    engine += ["--events-backend", "none", "--root", f"{store}/root", "--runroot", f"{store}/run"]
    yield engine, [*OPTIONS, "--rootfs", str(tmp_path / "root"), "/bin/sh", "-c"]
    subprocess.run([*engine, "rm", "--all", "--force", "--time", "0"], capture_output=True)
    shutil.rmtree(store, ignore_errors=True)


@pytest.fixture
def cdi_devices(agent):
    """A CDI device for each mock card, and one for all, each of which sets a variable."""
    uuids = [card["uuid"] for card in agent.ask("gpus")]
    devices = [{"name": uuid, "containerEdits": {"env": [f"CARD{n}=1"]}} for n, uuid in enumerate(uuids)]
    devices.append({"name": "all", "containerEdits": {"env": ["CARD0=1", "CARD1=1"]}})
    (spec := Path(f"/var/run/cdi/gpuco-test-{agent.process.pid}.json")).parent.mkdir(exist_ok=True)
    spec.write_text(json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}))
    yield
    spec.unlink()


def containers(engine):
    return subprocess.check_output([*engine, "ps", "--all", "--quiet", "--no-trunc"], text=True).split()


def test_a_container_that_asks_for_all_cards_gets_its_own_and_the_job_gets_its_exit_code(agent, podman, cdi_devices):
    engine, run = podman
    agent.submit("--on", 1, "--", *engine, "run", "--device", "nvidia.com/gpu=all", *run, "echo $CARD0,$CARD1; exit 3")
    job = agent.ended(1)
    assert (job["exit_code"], agent.log(1), job["warnings"]) == (3, ",1\n", [])


@pytest.mark.parametrize(("handler", "printed"), [("echo saved; exit", "up\nsaved\n"), ("", "up\n")])
def test_cancel_lets_a_container_save_and_then_leaves_nothing_of_it(agent, podman, handler, printed):
    engine, run = podman
    agent.submit("--", *engine, "run", *run, f"trap '{handler}' TERM; echo up; while :; do sleep 0.1; done")
    until(lambda: agent.log(1))
    (container_id,) = containers(engine)
    pid = int(subprocess.check_output([*engine, "inspect", "--format", "{{.State.Pid}}", container_id]))
    journal = agent.home / "running/1.1.journal"
    until(lambda: container_id in journal.read_text())
    sample = GpuSample("", 0.0, processes=(GpuProcess(pid), GpuProcess(psutil.Process().pid)))
    assert [each.job_id for each in Tracer(processes).trace(sample, {container_id: 1}).processes] == [1, None]
    agent.run("cancel", "--grace", "1h" if handler else "20s", 1)
    assert agent.ended(1)["state"] == "cancelled"
    assert (agent.log(1), is_alive(pid), containers(engine)) == (printed, False, [])
