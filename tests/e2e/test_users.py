import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.live import Live, is_alive, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as several users")

AS_USER = str(Path(__file__).parents[1] / "support/as_user.py")
ADMINS, LAB = 61_900, 61_901
GATED = ("sh", "-c", "echo $$; until [ -e go ]; do sleep 0.02; done")


class User:
    def __init__(self, node, uid, *groups):
        self.node, self.uid, self.groups = node, uid, (uid + 100, *groups)
        self.work = node.work / str(uid)
        self.work.mkdir(mode=0o700, exist_ok=True)
        os.chown(self.work, uid, uid)

    def run(self, *words, status=0, env=None):
        argv = [sys.executable, AS_USER, str(self.uid), ",".join(map(str, self.groups)), *map(str, words)]
        env = self.node.env | {"PATH": "/usr/bin:/bin"} | (env or {})
        result = subprocess.run(argv, env=env, cwd=self.work, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr * bool(status)

    def submit(self, *words, **options):
        return int(self.run("submit", *words, **options))

    def can_read(self, path):
        return (
            subprocess.run(
                ["cat", path], user=self.uid, group=self.uid, extra_groups=[], capture_output=True
            ).returncode
            == 0
        )


@pytest.fixture
def lab():
    folder = Path(tempfile.mkdtemp(prefix="gpuco-test-"))
    node = Live(folder)
    for path in (folder, node.work):
        path.chmod(0o755)
    node.configure(f'[users]\nadmin_group = "{ADMINS}"\n')
    node.start("--system")
    node.ada, node.bob, node.admin = User(node, 61_001, LAB, 61_902), User(node, 61_002), User(node, 61_003, ADMINS)
    yield node
    node.close()
    shutil.rmtree(folder)


def test_a_job_and_its_notification_run_as_the_submitter(lab):
    job = lab.ada.submit(
        "--notify", "id -u > t; mv t told", "--", "sh", "-c", "id -u; id -G > /dev/stderr; grep CapEff /proc/$$/status"
    )
    lab.ada.run("wait", job)
    assert lab.ada.run("logs", job).split() == ["61001", "61101", "61901", "61902", "CapEff:", "0" * 16]
    until((lab.ada.work / "told").exists)
    assert (lab.ada.work / "told").read_text() == "61001\n"
    assert lab.bob.run("run", "--", "id", "-u") == "61002\n"


def test_a_users_paths_and_environment_get_no_help_from_root(lab):
    job = lab.ada.submit("--hold", "--", "true")
    os.chown(lab.ada.work, 0, 0)
    lab.admin.run("release", job)
    assert "Permission denied" in lab.ended(job)["reason"]
    assert lab.ada.work.name + ":" not in lab.bob.run("why", job) + lab.bob.run("show", job) + lab.bob.run("why")
    lab.bob.submit("--", "true")  # the first would start loginctl too
    loud = lab.bob.submit("--", "true", env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(lab.bob.work / "loaded")})
    lab.ended(loud)
    owners = [path.stat().st_uid for path in lab.bob.work.glob("loaded.*")]
    assert sorted(owners) == [0, lab.bob.uid]  # the first is this test's own start of the client


def test_all_see_the_queue_but_only_the_owner_and_admins_see_inside_a_job(lab):
    words = ("--param", "key=secret1", "--", "echo", "secrettwo", "{key}")
    job = lab.ada.submit(*words, env={"TOKEN": "secret3"})
    lab.ada.run("wait", job)
    views = [("queue", "--all", "--json"), ("show", job), ("why", job), ("history", "--csv"), ("stats",), ("why",)]
    seen = "".join(lab.bob.run(*view) for view in views)
    assert "61001" in seen
    assert "secret" not in seen
    assert "Only its owner" in lab.bob.run("logs", job, status=1)
    log = lab.home / "logs/1.1.log"
    assert (lab.ada.can_read(log), lab.bob.can_read(log), lab.bob.can_read(lab.home / "gpuco.db")) == (
        True,
        False,
        False,
    )
    assert lab.admin.run("logs", job) == "secrettwo secret1\n"
    assert "secret1" in lab.admin.run("show", job)


def test_another_users_log_comes_as_plain_text(lab):
    lab.ended(lab.ada.submit("--", "printf", r"\033]0;title\007"))
    assert lab.admin.run("logs", 1) == "\\x1b]0;title\\x07\n"
    assert lab.ada.run("logs", 1) == "\x1b]0;title\x07"


def test_root_signals_nothing_on_a_users_word(lab):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as victim:
        job = lab.ada.submit("--", *GATED)
        (pid,) = lab.pids(job)
        ticks = int(Path(f"/proc/{victim.pid}/stat").read_text().split()[21])
        lab.kill()
        supervisor = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
        os.kill(supervisor, 9)
        until(lambda: not is_alive(supervisor))
        with (lab.home / "running/1.1.journal").open("a") as journal:
            print(json.dumps({"pid": victim.pid, "started_ticks": ticks, "exit_code": [], "progress": 1}), file=journal)
        lab.start("--system")
        lab.ada.run("cancel", job, "--grace", 0)
        lab.ended(job)
        assert victim.poll() is None


def test_no_client_starts_a_private_agent_beside_a_stopped_system_one(lab):
    lab.admin.run("agent", "--stop")
    lab.process.wait()
    assert (
        f"`sudo GPUCO_HOME={lab.home} gpuco agent --system --detach`"
        in lab.run("submit", "--", "true", status=1).stderr
    )
    assert "--system --detach" in lab.ada.run("agent", "--detach", status=1)
    lab.run("ping", status=1)


def test_what_a_notification_leaves_in_its_temporary_folder_is_removed_with_its_users_rights(lab):
    (lab.ada.work / "results/roots").mkdir(parents=True)
    (lab.ada.work / "results/roots/file").touch()
    os.chown(lab.ada.work / "results", lab.ada.uid, lab.ada.uid)
    line = f"touch draft; mv {lab.ada.work}/results .; pwd > {lab.ada.work}/t; mv {lab.ada.work}/t {lab.ada.work}/told"
    lab.ada.work, own = lab.ada.work / "gone", lab.ada.work
    lab.ada.work.mkdir()
    job = lab.ada.submit("--hold", "--notify", line, "--", "true")
    lab.ada.work.rmdir()
    lab.admin.run("release", job)
    until((own / "told").exists)
    folder = Path((own / "told").read_text().strip())
    until(lambda: not (folder / "draft").exists() and not list((lab.home / "running").iterdir()))
    assert (folder / "results/roots/file").exists()
    shutil.rmtree(folder)


def test_one_users_slow_notifications_delay_nobody_elses(lab):
    lab.ada.run("wait", *(lab.ada.submit("--notify", "touch $GPUCO_JOB_ID; sleep 200", "true") for _ in range(9)))
    lab.bob.submit("--notify", "touch told", "true")
    until((lab.bob.work / "told").exists)
    until(lambda: len(list(lab.ada.work.iterdir())) == 4)


def test_the_groups_of_the_calling_process_decide_who_may_submit_and_administer(lab):
    lab.configure(f'[users]\nadmin_group = "{ADMINS}"\nsubmit_group = "{LAB}"\n')
    assert "Only an administrator" in lab.ada.run("agent", "--reload", status=1)
    lab.admin.run("agent", "--reload")
    assert "Only the group" in lab.bob.run("submit", "--", "true", status=1)
    assert "Not yours" in lab.bob.run("cancel", lab.ada.submit("--hold", "--", "true"), status=1)


def test_a_restored_state_folder_is_private_again_and_each_user_has_their_own_files(lab):
    lab.ada.run("wait", job := lab.ada.submit("--", "echo", "result"))
    lab.kill()
    for path in (store := lab.home / "code/61001/packs", account := lab.home / "lab/cluster"):
        path.mkdir(parents=True, exist_ok=True)
        (path / "file").touch()
    (lab.home / "lab.json").write_text('{"account_uid": 61003}')
    (token := lab.home / "cluster-token").touch()
    subprocess.run(["chown", "-R", str(lab.bob.uid), lab.home], check=True)
    subprocess.run(["chmod", "-R", "a+rX", lab.home], check=True)
    (lab.home / "code").chmod(0o700)
    lab.start("--system")
    owners = dict.fromkeys([*lab.home.glob("gpuco.db*"), token], ())
    assert len(owners) == 4
    owners |= {lab.home / f"logs/{job}.1.log": (lab.ada,), store / "file": (lab.ada,), account / "file": (lab.admin,)}
    users = lab.ada, lab.bob, lab.admin
    assert {path: tuple(user for user in users if user.can_read(path)) for path in owners} == owners


def test_the_command_that_a_refusal_names_ends_the_job_that_a_restored_database_misses(lab):
    lab.run("agent", "--stop")
    lab.process.wait()
    backup = (database := lab.home / "gpuco.db").read_bytes()
    lab.start("--system")
    (pid,) = lab.pids(job := lab.ada.submit("--", *GATED))
    lab.run("agent", "--stop")
    lab.process.wait()
    database.write_bytes(backup)
    said = lab.run("agent", "--system", "--backend", "mock", status=1).stderr
    assert f"job {job} of " in said
    subprocess.run(re.search(r"`(kill [\d ]+)`", said)[1], shell=True)
    until(lambda: not is_alive(pid) and '"cause"' in (lab.home / f"running/{job}.1.journal").read_text())
    lab.start("--system")
    assert lab.ada.submit("--", "true") == job + 1
