"""What commands say where a system agent is set up, and does not run."""

import os
from pathlib import Path

import pytest

from gpuco.client import system_unit
from gpuco.common import paths
from tests.world import terminal


@pytest.fixture
def system(tmp_path, monkeypatch):
    for name in ("SYSTEM_CONFIG_DIR", "SYSTEM_STATE_DIR", "SYSTEM_RUN_DIR", "SYSTEM_UNIT"):
        monkeypatch.setattr(paths, name, str(tmp_path / name))
    monkeypatch.setattr(system_unit, "SYSTEM_UNIT", paths.SYSTEM_UNIT)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.delenv("GPUCO_HOME", raising=False)
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return paths.Home(system=True)


def said(line):
    return "".join(terminal.run(line.split())[1:])


def configure(home, text):
    os.makedirs(home.config_dir, exist_ok=True)
    Path(home.config).write_text(text)


@pytest.mark.parametrize(("has_unit", "has_systemd"), [(False, False), (False, True), (True, False), (True, True)])
def test_each_command_names_what_starts_it_on_this_machine(system, monkeypatch, has_unit, has_systemd):
    Path(paths.SYSTEM_UNIT).touch() if has_unit else os.mkdir(paths.SYSTEM_RUN_DIR)
    monkeypatch.setattr(system_unit, "has_systemd", lambda: has_systemd)
    command = "`sudo systemctl start gpuco`" if has_unit and has_systemd else "`sudo gpuco agent --system --detach`"
    for line in ("ping", "agent --detach", "doctor --backend mock"):
        assert command in said(line)


def test_root_checks_the_system_config_before_the_first_start(system):
    configure(system, "[jobs]\ngrace_s = 77")
    assert "grace_s = 77" in said("config")
    assert system.config in said("config --path").splitlines()[0]
    configure(system, 'polcy = "fifo"')
    for has_own in (False, True):
        if has_own:
            configure(paths.Home(), "")
        for line in ("config", "doctor --backend mock"):
            assert f"{system.config}: polcy: unknown key" in said(line)
