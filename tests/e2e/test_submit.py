import ast
import json
import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import until

pytestmark = pytest.mark.usefixtures("real_time")

ADDED = {
    b"PYTHONPATH",
    b"GPUCO_CODE_RUN",
    b"GPUCO_SNAPSHOT",
    b"GPUCO_PORT",
    b"CUDA_DEVICE_ORDER",
    b"CUDA_VISIBLE_DEVICES",
    b"GPUCO_GPU_UUIDS",
    b"GPUCO_JOB_ID",
    b"GPUCO_ATTEMPT",
    b"PYTHONUNBUFFERED",
}
PROBE = """
import os, resource, sys
read = lambda name: open(f"/proc/self/{name}", "rb").read().split(b"\\0")[:-1]
print(repr({"argv": read("cmdline")[3:], "env": read("environ"), "cwd": os.getcwdb(), "umask": os.umask(0),
    "stdin": sys.stdin.read(), "fds": len(os.listdir("/proc/self/fd")),
    "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0]}))
"""


def test_a_job_gets_the_submitters_world_byte_for_byte_and_nothing_of_the_agents(live):
    live.start(env={"AGENT_SECRET": "1"})
    folder = os.fsencode(live.work) + b"/caf\xe9 dir"
    os.mkdir(folder)
    words = [b"a b", b"", b"$HOME;*", b"\xff\xfe", "é".encode(), b"--gpus", b"--", b"line\nbreak"]
    del live.env["LANG"]  # under which Python adds a variable of its own

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (321, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    odd = {"ODD": "a=b\n\udcff", "EMPTY": "", "CUDA_VISIBLE_DEVICES": "7"}
    job_id = live.submit(
        "--", sys.executable, "-c", PROBE, *words, cwd=folder, umask=0o027, env=odd, preexec_fn=limit_files
    )
    live.run("wait", job_id)
    seen = ast.literal_eval(live.log(job_id))
    environment = dict(entry.split(b"=", 1) for entry in seen.pop("env"))
    assert seen == {"argv": words, "cwd": folder, "umask": 0o027, "stdin": "", "fds": 4, "files": 321}
    submitted = {os.fsencode(name): os.fsencode(value) for name, value in (live.env | odd).items()}
    assert environment == submitted | {name: environment[name] for name in ADDED}
    assert [environment[name] for name in (b"CUDA_VISIBLE_DEVICES", b"CUDA_DEVICE_ORDER", b"GPUCO_ATTEMPT")] == [
        b"0",
        b"PCI_BUS_ID",
        b"1",
    ]
    assert "caf\\xe9 dir" in live.run("show", job_id).stdout


def test_a_job_ignores_and_blocks_no_signal(agent):
    agent.run("wait", agent.submit("--", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"))
    settable = sum(1 << (number - 1) for number in signal.valid_signals())  # glibc keeps two for itself
    assert [int(line.split()[1], 16) & settable for line in agent.log(1).splitlines()] == [0, 0]


def test_state_is_readable_by_its_owner_alone(agent):
    agent.run("wait", agent.submit("--", "env", env={"TOKEN": "hunter2"}))
    holders = [path for path in agent.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert len(holders) >= 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}


def test_a_shell_is_used_only_when_asked_for(agent):
    agent.submit("--", "echo", "$GPUCO_JOB_ID", "&&", "true")
    agent.submit("--shell", "--", "echo $GPUCO_JOB_ID && echo two >&2")
    agent.run("wait", "--all")
    assert [agent.run("logs", job_id).stdout for job_id in (1, "@")] == ["$GPUCO_JOB_ID && true\n", "2\ntwo\n"]


def test_a_python_job_fills_its_log_as_it_prints_and_logs_follows_it(agent):
    agent.submit_gated("--gpus", "all", gate="first")
    code = "import os, time\nprint('early')\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('late')"
    job_id = agent.submit("--", sys.executable, "-c", code)
    follower = agent.spawn("logs", "-f", job_id, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    agent.open_gate("first")
    assert follower.stdout.readline() == b"early\n"
    agent.open_gate()
    assert (follower.communicate()[0], follower.returncode) == (b"late\n", 0)


def test_failures_keep_their_true_cause(agent):
    (agent.work / "bare").write_text("echo no shebang\n")
    (agent.work / "bare").chmod(0o755)
    (agent.work / "doomed").mkdir()
    agent.submit_gated("--gpus", "all")
    agent.submit("--name", "three", "--", "sh", "-c", "exit 3")
    agent.submit("--", "sh", "-c", "kill -SEGV $$")
    agent.submit("--", "./bare")
    agent.submit("--", "true", cwd=agent.work / "doomed")
    (agent.work / "doomed").rmdir()
    agent.open_gate()
    assert "Job 2 (three) failed: exited with code 3." in agent.run("wait", "--all", status=1).stderr
    jobs = agent.json("queue", "--all")
    assert [(job["state"], job["exit_code"]) for job in jobs] == [
        ("done", 0),
        ("failed", 3),
        ("failed", 139),
        ("failed", None),
        ("failed", None),
    ]
    for job, words in zip(jobs[2:], ["SIGSEGV", "no #! line", "its directory"], strict=True):
        assert words in job["reason"]


def test_show_gives_the_commit_and_tells_of_an_edit_made_while_a_job_with_live_code_waited(agent):
    git = ["git", "-C", agent.work, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    agent.submit_gated("--gpus", "all")
    for name in ("edited.py", "kept.py"):
        (agent.work / name).write_text("print(1)")
        agent.submit("--live-code", "--", sys.executable, name)
    (agent.work / "edited.py").write_text("print(2)")
    agent.open_gate()
    agent.run("wait", "--all")
    assert [agent.show(job_id)["script_changed"] for job_id in (2, 3)] == [True, False]
    assert agent.show(2)["git_commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert "changed between its submission and its start: edited.py" in agent.run("show", 2).stdout


def test_twenty_submits_at_once_start_one_agent_and_run_once_each(live):
    live.configure('backend = "mock"')
    job = ["sh", "-c", "echo $GPUCO_JOB_ID >> ran"]
    clients = [live.spawn("submit", "--", *job, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(20)]
    answers = [client.communicate() for client in clients]
    assert sorted(int(out) for out, _ in answers) == list(range(1, 21))
    assert sum(b"started an agent" in err for _, err in answers) == 1
    live.run("wait", "--all")
    assert sorted(map(int, (live.work / "ran").read_text().split())) == list(range(1, 21))
    assert (live.home / "agent.log").read_text().count("is ready") == 1
    live.run("agent", "--stop")
    live.run("ping", status=1)
    until(lambda: not live.processes())


def test_without_a_driver_submit_says_so_and_points_to_the_demo(live):
    live.configure('backend = "mock"\n[[mock.cards]]\nerrors = { nvmlInit = 12 }')
    error = live.run("submit", "--", "true", status=1).stderr
    assert "No NVIDIA driver" in error
    assert "gpuco demo" in error
    assert "No NVIDIA driver" in live.run("doctor", status=1).stdout


def test_a_wrong_config_reaches_the_submitter(live):
    live.configure("[jobs]\ngrace = 5")
    assert "Did you mean 'grace_s'?" in live.run("submit", "--", "true", status=2).stderr


def test_a_home_too_deep_for_a_socket_path_works(live):
    live.home = live.home / ("deep" * 40)
    live.env["GPUCO_HOME"] = str(live.home)
    live.start()
    live.run("wait", live.submit("--", "true"))


def test_submit_loads_nothing_heavy(agent):
    agent.submit("--", "true")  # only the first asks logind
    code = (
        "import json, sys; from gpuco.cli.main import main; main(['submit', 'true']); print(json.dumps([*sys.modules]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=agent.env, text=True, cwd=agent.work)
    loaded = set(json.loads(output.splitlines()[-1]))
    assert "gpuco.client.connection" in loaded
    assert not loaded & {"dataclasses", "typing", "rich", "asyncio", "subprocess", "shutil", "gpuco.model"}


def test_the_everyday_commands_load_no_model(agent):
    agent.run("wait", agent.submit("--", "true"))
    commands = "queue", "status", "show 1", "why 1", "logs 1", "wait 1", "results 1", "gpus"
    code = (
        f"import sys; from gpuco.cli.main import main; [main(each.split()) for each in {commands}]; print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=agent.env, text=True, cwd=agent.work)
    loaded = set(output.splitlines()[-1].split())
    assert "gpuco.cli.inspect.gpus" in loaded
    assert not loaded & {"dataclasses", "rich", "asyncio", "gpuco.model"}


def test_an_agent_outside_a_lab_does_not_map_openssl(agent):
    agent.run("wait", agent.submit("--", "true"))
    mapped = Path(f"/proc/{agent.process.pid}/maps").read_text()
    assert "sqlite3" in mapped
    assert "libcrypto" not in mapped


def test_a_job_has_its_submitters_cpus_and_niceness_whoever_started_the_agent(live):
    live.configure('backend = "mock"')
    probe = ["--", sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)), os.nice(0))"]
    cpus, niceness = sorted(os.sched_getaffinity(0)), os.nice(0)
    live.submit(*probe, preexec_fn=lambda: os.sched_setaffinity(0, cpus[:1]))
    live.submit(*probe, preexec_fn=lambda: os.nice(3))
    live.run("wait", "--all")
    assert [live.log(1), live.log(2)] == [f"{cpus[:1]} {niceness}\n", f"{cpus} {min(19, niceness + 3)}\n"]
