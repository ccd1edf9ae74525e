import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuco.cli.admin import unit
from gpuco.client.system_unit import is_for_home
from gpuco.common.paths import Home
from tests.support.live import until

pytestmark = pytest.mark.usefixtures("real_time")


@pytest.fixture
def manager(live):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.bind(f"\0{live.home}"[:100])
        link.settimeout(120)
        live.as_a_service = {"NOTIFY_SOCKET": f"@{live.home}"[:100], "WATCHDOG_USEC": "300000"}
        yield lambda words: until(lambda: words in link.recv(4096).decode())


def test_it_tells_systemd_that_it_is_ready_alive_reloading_and_stopping(live, manager):
    live.start(env=live.as_a_service)
    manager("READY=1")
    manager("WATCHDOG=1")
    live.process.send_signal(signal.SIGHUP)
    manager("RELOADING=1")
    manager("READY=1")
    live.process.terminate()
    manager("STOPPING=1")


def test_a_service_waits_for_a_driver_that_loads_late(agent, manager):
    running, waiting = agent.submit_gated("--gpus", 2), agent.submit("--", "true")
    agent.kill()
    (agent.home / "mock").mkdir(exist_ok=True)
    (agent.home / "mock/driver-error-9").touch()
    assert "not loaded" in agent.run("agent", "--backend", "mock", status=1).stderr
    agent.start(env=agent.as_a_service)
    manager("STATUS=Waiting for the driver")
    assert "not loaded" in agent.run("submit", "--", "true", status=1).stderr
    assert "waiting for the driver" in agent.show(waiting)["reason"]
    (agent.home / "mock/driver-error-9").unlink()
    until(lambda: [card["jobs"] for card in agent.ask("gpus")] == [[running]] * 2)
    agent.open_gate()
    agent.run("wait", "--all")


def test_sighup_reads_the_config_again_and_a_bad_file_keeps_the_old(agent):
    agent.configure('policy = "cool"\n[gpus]\nexclude = [0]\n')
    agent.process.send_signal(signal.SIGHUP)
    until(lambda: agent.ask("ping")["policy"] == "cool")
    agent.configure('polcy = "fifo"\n')
    agent.process.send_signal(signal.SIGHUP)
    until(lambda: "The old settings stay" in (agent.work.parent / "agent.out").read_text())
    assert "Did you mean 'policy'" in agent.run("agent", "--reload", status=2).stderr
    assert agent.ended(agent.submit("--", "true"))["gpus"] == [1]
    agent.configure("sample_interval_s = 2\n")
    assert "at the next restart" in agent.run("agent", "--reload").stdout


def test_under_the_journal_lines_have_a_priority_and_no_time(live):
    (path := live.work.parent / "agent.out").touch()
    live.start(env={"JOURNAL_STREAM": f"{path.stat().st_dev}:{path.stat().st_ino}"})
    assert until(path.read_text).startswith("<6>Agent ")


def test_metrics_parse_leave_out_missing_sensors_and_are_kept_in_a_file(live):
    cards = '[[mock.cards]]\n[[mock.cards]]\nlacks = ["power"]\n'
    live.configure(f'[metrics]\nfile = "{live.work}/gpuco.prom"\ninterval_s = 1\n{cards}')
    live.start()
    live.submit("--hold", "--", "true")
    families = {family.name: family.samples for family in text_string_to_metric_families(live.run("metrics").stdout)}
    assert {s.labels["state"]: s.value for s in families["gpuco_jobs"]} == {"queued": 0, "held": 1, "running": 0}
    assert [sample.labels["gpu"] for sample in families["gpuco_gpu_power_watts"]] == ["0"]
    assert 20 < families["gpuco_gpu_temperature_celsius"][0].value < 60
    until(lambda: 'gpuco_jobs{state="held"} 1\n' in (live.work / "gpuco.prom").read_text())


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("for_user", [False, True])
def test_the_units_pass_systemd_analyze(tmp_path, for_user):
    (python := tmp_path / "odd 100% $place/python").parent.mkdir()
    python.symlink_to(sys.executable)
    (tmp_path / "installed.service").write_text(unit.unit_text(for_user, {"GPUCO_HOME": '/a "b" %h'}, str(python)))
    shipped = unit.UNITS / ("gpuco-user.service" if for_user else "gpuco.service")
    argv = ["systemd-analyze", *["--user"] * for_user, "verify", tmp_path / "installed.service", shipped]
    result = subprocess.run(argv, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}, capture_output=True, text=True)
    complaints = [line for line in result.stderr.splitlines() if "installed." in line or "gpuco" in line]
    assert (result.returncode, complaints) == (0, [])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("folder", ['/srv/a "b" %h', "/tmp/gpuco"])
def test_the_labs_unit_passes_systemd_analyze(tmp_path, folder):
    (tmp_path / "installed.service").write_text(text := unit.lab_unit_text(Home(folder, system=True), "daemon"))
    argv = ["systemd-analyze", "verify", tmp_path / "installed.service", unit.UNITS / "gpuco-lab.service"]
    result = subprocess.run(argv, capture_output=True, text=True)
    complaints = [line for line in result.stderr.splitlines() if "installed." in line or "gpuco" in line]
    assert (result.returncode, complaints) == (0, [])
    assert "=/var/lib/gpuco" not in text
    assert "\nUser=daemon\n" in text
    assert ("PrivateTmp=yes" in text) == folder.startswith("/srv")


def test_the_system_service_is_the_agent_of_its_own_home_alone(monkeypatch):
    monkeypatch.delenv("GPUCO_HOME")
    folders = [None, "/srv/gpuco", "/srv/gpuco2"]
    for own in folders:
        text = unit.unit_text(False, {"GPUCO_HOME": own})
        assert [folder for folder in folders if is_for_home(text, Home(folder))] == [own]


def test_a_dry_run_prints_the_unit_explains_lingering_and_changes_nothing(live):
    text = live.run("service", "install", "--user", "--dry-run", env={"HOME": str(live.work), "USER": "nobody"}).stdout
    for words in (f'ExecStart="{sys.executable[:-1]}', "systemctl --user enable gpuco", "loginctl enable-linger"):
        assert words in text
    assert not list(live.work.iterdir())
    assert "install --user" in live.run("service", "status", "--user", status=1, env={"HOME": str(live.work)}).stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files that only root can change")
@pytest.mark.parametrize("spoil", ["file", "owner", "parent", "link"])
def test_code_that_another_user_could_change_is_found(tmp_path, spoil):
    (module := tmp_path / "parent/site/package/module.py").parent.mkdir(parents=True)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    module.touch()
    module.with_name("link.py").symlink_to(elsewhere / "target.py")
    (elsewhere / "target.py").touch()
    assert unit.writable_by_others([tmp_path / "parent/site"]) is None
    weak = {"parent": tmp_path / "parent", "link": elsewhere}.get(spoil, module)
    os.chown(weak, 61_001, 0) if spoil == "owner" else weak.chmod(0o777)
    assert unit.writable_by_others([tmp_path / "parent/site"]) == weak
