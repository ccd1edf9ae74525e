import asyncio
import os
import shutil
import sys

import psutil

from gpuco.agent.ops import admin_notifier
from gpuco.queue.supervision import supervisors
from tests.support.live import is_alive, until

# It leaves a child in a session of its own, which does nothing until it is let go.
FORKING_MAILER = "setsid sh -c 'echo $$ > {0}/pid; read go < {0}/gate; echo \"$GPUCO_MESSAGE\" > {0}/told' & exit 0"


def forking_mailer(folder):
    os.mkfifo(folder / "gate")
    return FORKING_MAILER.format(folder)


def text_of(path):
    return path.read_text() if path.exists() else ""


def test_a_mailer_delivers_from_an_idle_child_though_the_jobs_folder_is_gone(agent):
    (folder := agent.work / "gone").mkdir()
    line = f"touch draft; (ls; pwd) > {agent.work}/place; {forking_mailer(agent.work)}"
    job = agent.submit("--hold", "--notify", line, "--", "true", cwd=folder)
    shutil.rmtree(folder)
    agent.run("release", job)
    until(lambda: text_of(agent.work / "pid"))
    agent.run("wait", agent.submit("--", "sh", "-c", "sleep 1000 & exit"))  # whose idle child is ended meanwhile
    assert is_alive(int(text_of(agent.work / "pid")))
    (agent.work / "gate").write_text("go\n")
    until(lambda: text_of(agent.work / "told").startswith(f"Job {job} (true): could not start"))
    files, place = text_of(agent.work / "place").splitlines()
    assert files == "draft"
    until(lambda: not os.path.exists(place))
    assert "--notify" not in agent.run("why", job).stdout


def test_why_says_that_a_mailers_child_was_ended_at_the_limit(live):
    impatient = f"import runpy, {supervisors.__name__} as s; s.TASK_LIMIT_S = 2"
    live.program = [sys.executable, "-c", f"{impatient}; runpy.run_module('gpuco', run_name='__main__')"]
    live.start()
    job = live.submit("--notify", forking_mailer(live.work), "--", "true")
    until(lambda: "what it had started still ran after 2 s, and was ended" in str(live.ask("why", job=str(job))))
    assert not is_alive(int(text_of(live.work / "pid")))


def test_the_administrators_mailer_may_fork_and_has_its_time_and_no_more(tmp_path, monkeypatch):
    async def notify(folder, limit_s):
        folder.mkdir()
        monkeypatch.setattr(admin_notifier, "TIMEOUT_REAL_S", limit_s)
        return await admin_notifier.run_shell(forking_mailer(folder), {"GPUCO_MESSAGE": "GPU 0 is lost"})

    async def both():
        assert await notify(tmp_path / "in-time", supervisors.TASK_LIMIT_S) is None
        await notify(tmp_path / "late", 0.5)
        await asyncio.to_thread(until, lambda: str(tmp_path / "late") not in commands())
        (tmp_path / "in-time/gate").write_text("go\n")

    def commands():
        return " ".join(str(each.info["cmdline"]) for each in psutil.process_iter(["cmdline"]))

    asyncio.run(both())
    until(lambda: text_of(tmp_path / "in-time/told") == "GPU 0 is lost\n")
    until(lambda: str(tmp_path / "late") not in commands())
