"""What gpuco does about a logout, with stand-ins for systemd's commands. `make test-systemd` has real logouts."""

import os
from pathlib import Path

import pytest

from gpuco.client import login_session, logind, logout
from gpuco.common.paths import Home
from gpuco.common.users import user_name
from tests.support.stand_in_logind import StandInLogind

AGENT, LAUNCHER, JOB, OLD_SUPERVISOR, CONTAINER, SHELL = range(101, 107)
USER = "/user.slice/user-1000.slice"
SESSION, MANAGER = f"{USER}/session-4.scope", f"{USER}/user@1000.service"
KILLS = {"KillUserProcesses": "yes", "RemoveIPC": "no"}


@pytest.fixture
def systemd(tmp_path):
    return StandInLogind(tmp_path / "systemd")


class Login:
    """A user's commands, beside an agent that only answers the question about a logout."""

    def __init__(self, systemd, capsys):
        self.systemd, self._capsys, self.home = systemd, capsys, Home()
        self.uid, self.facts = 1000, {"may_prevent": True, "pids": [AGENT]}
        Path(self.home.socket).parent.mkdir(exist_ok=True)
        Path(self.home.socket).touch()

    def start_agent(self, cgroup):
        for pid, parent in ((AGENT, 1), (LAUNCHER, AGENT), (JOB, LAUNCHER), (SHELL, 1)):
            self.systemd.add_process(pid, cgroup, parent)

    def submit(self, **options):
        """Return what a new process says."""
        logout._tried.clear()
        logout.survive_logout(self.home, **options)
        return self._capsys.readouterr().err


@pytest.fixture
def login(systemd, monkeypatch, capsys):
    login = Login(systemd, capsys)
    monkeypatch.setenv("PATH", systemd.path)
    monkeypatch.delenv("GPUCO_JOB_ID", raising=False)
    monkeypatch.setattr(os, "getuid", lambda: login.uid)
    monkeypatch.setattr(logind, "user_name", lambda uid: {0: "root", 1000: "ada"}.get(uid, "bob"))
    monkeypatch.setattr(login_session, "PROC", str(systemd.proc))
    monkeypatch.setattr(login_session, "await_user_manager", lambda: None)
    monkeypatch.setattr(logout, "call", lambda *_: login.facts)
    return login


@pytest.mark.parametrize(
    ("settings", "cgroup", "lingers", "moves"),
    [
        (KILLS, SESSION, True, True),
        (KILLS, f"4:memory:/user.slice\n1:name=systemd:{SESSION}\n", True, True),
        (KILLS | {"KillOnlyUsers": "bob"}, SESSION, False, False),
        (KILLS | {"KillExcludeUsers": "bob ada"}, SESSION, False, False),
        ({"KillOnlyUsers": "bob ada", "RemoveIPC": "no"}, SESSION, True, True),
        (KILLS | {"KillOnlyUsers": "bob"}, "/user.slice/user-1001.slice/session-c2.scope", True, True),  # after `su`
        (KILLS, "/system.slice/slurmstepd.scope/job_7", False, False),
        (KILLS, "/", True, False),
        ({}, SESSION, True, False),
        ({}, "/system.slice/cron.service", True, False),
        ({"RemoveIPC": "no"}, SESSION, False, False),
        ({"RemoveIPC": "no"}, f"{MANAGER}/app.slice/vte-spawn-1f.scope", True, True),
        ({"RemoveIPC": "no"}, f"{MANAGER}/app.slice/gpuco.service", True, False),
        ({"RemoveIPC": "no"}, f"{MANAGER}/app.slice/my-queue.service", True, False),
    ],
)
def test_it_does_what_is_needed_and_no_more_and_says_so_once(login, systemd, settings, cgroup, lingers, moves):
    systemd.configure(**settings)
    login.start_agent(cgroup)
    said = login.submit()
    assert (systemd.lingers, systemd.has_moved(AGENT), systemd.has_moved(JOB)) == (lingers, moves, moves)
    assert (said.count("\n"), "turned on lingering" in said, "moved the agent" in said) == (lingers, lingers, moves)
    assert not systemd.has_moved(SHELL)
    calls = systemd.calls
    assert (login.submit(), systemd.calls, logout.logout_warnings(login.home, True)) == ("", calls, [])


@pytest.mark.parametrize(("uid", "settings"), [(999, {}), (0, {"KillUserProcesses": "yes"})])
def test_logind_spares_the_memory_of_system_users_and_the_processes_of_root(login, systemd, uid, settings):
    login.uid = uid
    systemd.configure(**settings)
    login.start_agent(f"/user.slice/user-{uid}.slice/session-4.scope")
    assert (login.submit(), systemd.lingers) == ("", False)


@pytest.mark.parametrize("faults", [(), ("old",)])
def test_the_jobs_of_an_earlier_agent_and_the_cluster_move_too_but_no_container(login, systemd, faults):
    systemd.configure("lingers", *faults, **KILLS)
    login.start_agent(f"{MANAGER}/app.slice/gpuco.service")
    systemd.add_process(OLD_SUPERVISOR, SESSION)
    systemd.add_process(CONTAINER, f"{MANAGER}/user.slice/libpod-1.scope", OLD_SUPERVISOR)
    login.facts["pids"] += [OLD_SUPERVISOR, 999]  # the last has just ended
    assert "lingering" not in login.submit()
    assert [pid for pid in range(AGENT, SHELL + 1) if systemd.has_moved(pid)] == [OLD_SUPERVISOR]
    systemd.add_process(200, SESSION)
    assert "moved" in login.submit(other_pids=[200])
    assert systemd.has_moved(200)


def test_a_launcher_that_a_submitter_has_replaced_is_moved(login, systemd):
    systemd.configure(**KILLS)
    login.start_agent(SESSION)
    login.submit()
    systemd.add_process(200, SESSION)
    Path(login.home.launcher_pid).write_text("200\n")
    login.submit()
    assert systemd.has_moved(200)


def test_a_system_agent_in_a_users_session_moves_to_the_systems_manager(login, systemd):
    login.uid, login.home.is_system = 0, True
    systemd.configure(**KILLS)
    login.start_agent(SESSION)
    login.submit()
    assert (systemd.proc / f"{AGENT}/cgroup").read_text().startswith("0::/gpuco.slice/gpuco-agent-")
    assert not systemd.lingers


def test_the_user_of_a_system_agent_gets_lingering_for_their_shared_memory(login, systemd):
    login.home.is_system, login.facts["pids"] = True, []
    assert "turned on lingering" in login.submit()


@pytest.mark.parametrize(
    ("fault", "settings", "cgroup", "words"),
    [
        ("polkit-refuses", KILLS, SESSION, ("would end the agent", "Access denied", "an administrator run")),
        ("polkit-refuses", {}, "/system.slice/cron.service", ("shared memory", "Access denied")),
        ("no-bus", KILLS, SESSION, ("would end the agent", "connect to bus", "service install --user")),
    ],
)
def test_a_failure_is_said_at_every_submit_until_it_is_mended(login, systemd, fault, settings, cgroup, words):
    systemd.configure(fault, **settings)
    login.start_agent(cgroup)
    for said in (login.submit(), login.submit()):
        assert [word for word in ("warning", *words) if word not in said] == []
        assert said.count("\n") == 1
    assert words[0] in logout.logout_warnings(login.home, True)[0]
    (systemd.folder / fault).unlink()
    assert "does not harm" in login.submit()
    assert login.submit() == ""


def test_a_refusal_is_no_alarm_while_the_agents_own_session_keeps_the_shared_memory(login, systemd):
    systemd.configure("polkit-refuses")
    login.start_agent(SESSION)
    assert login.submit() == ""


def test_without_a_bus_a_new_agent_is_started_again_in_a_scope_unless_it_has_jobs(login, systemd):
    systemd.configure("no-bus", **KILLS)
    login.start_agent(SESSION)
    prefixes, login.facts["pids"] = [], [AGENT, JOB]
    assert "warning" in login.submit(restart=prefixes.append)
    login.facts["pids"] = [AGENT]
    assert "warning" not in login.submit(restart=prefixes.append)
    assert [prefix[:3] for prefix in prefixes] == [["systemd-run", "--user", "--scope"]]


def test_the_config_forbids_both_until_it_is_read_again(login, systemd):
    systemd.configure(**KILLS)
    login.start_agent(SESSION)
    login.facts["may_prevent"] = False
    assert "enable_linger = false" in login.submit()
    assert (login.submit(), systemd.lingers, systemd.has_moved(AGENT)) == ("", False, False)
    login.facts["may_prevent"] = True
    assert "turned on lingering" in login.submit()


@pytest.mark.parametrize("is_a_link", [False, True])
def test_a_user_without_a_state_folder_is_remembered_but_through_no_link(login, systemd, monkeypatch, is_a_link):
    monkeypatch.setattr(logout, "SHARED_FOLDER", str(systemd.folder))
    login.home.own_dir = str(systemd.folder / "missing")
    (precious := systemd.folder / "precious").write_text("kept")
    if is_a_link:
        (systemd.folder / f"gpuco-logout-{os.geteuid()}").symlink_to(precious)
    login.start_agent(SESSION)
    login.submit()
    calls = systemd.calls
    login.submit()
    assert (systemd.calls != calls, precious.read_text()) == (is_a_link, "kept")


def test_a_new_login_looks_again(login, systemd, monkeypatch):
    login.start_agent(SESSION)
    login.submit()
    (systemd.folder / "lingers").unlink()
    monkeypatch.setenv("XDG_SESSION_ID", "another")
    assert "turned on lingering" in login.submit()


@pytest.fixture
def hidden(live, systemd, tmp_path):
    """Real commands, for which no cgroup can be seen, under a logind that kills."""
    code = "from gpuco.client import login_session as it; it._cgroup_of = lambda pid: '/'; import runpy; "
    live.program = [live.python, "-c", code + "runpy.run_module('gpuco', run_name='__main__')"]
    live.env["PATH"] = systemd.path
    live.configure('backend = "mock"')
    systemd.configure(KillOnlyUsers=user_name(os.getuid()), KillExcludeUsers="other")
    return live


def test_the_first_submit_turns_on_lingering_and_starts_the_agent_in_a_scope(hidden, systemd):
    first, second = (hidden.run("submit", "--", "true") for _ in range(2))
    assert (first.stderr.count("turned on lingering"), second.stderr, systemd.lingers) == (1, "", True)
    assert hidden.ask("ping")["pid"] == int((systemd.folder / "in-scope").read_text())
    assert hidden.ended(int(first.stdout))["state"] == "done"


def test_a_running_agent_follows_its_config_and_doctor_changes_nothing(hidden, systemd):
    hidden.configure('backend = "mock"\nenable_linger = false')
    assert "enable_linger = false" in hidden.run("agent", "--detach").stderr
    hidden.configure('backend = "mock"')
    hidden.run("agent", "--reload")
    assert "would end the agent" in str(hidden.json("doctor")["warnings"])
    assert not systemd.lingers
    assert "turned on lingering" in hidden.run("submit", "--", "true").stderr
