import asyncio
import contextlib
import json
import shlex
import signal
import sqlite3
import subprocess
import sys
import tempfile

import psutil

from gpuco.cluster.addresses import reach
from gpuco.common.paths import Home
from gpuco.tui.app import Top
from gpuco.tui.sources.live import LiveSource
from tests.cluster.transport.conftest import ADDRESS, HERE, THERE
from tests.support.live import GPUCO, Live, until
from tests.support.releases import start_released_agent, upgrade
from tests.tui.conftest import Viewer

GATED = "touch began; until [ -e go ]; do sleep 0.05; done; exit 3"
BERT = ("--", GPUCO, "mock-job", "bert", "--setup", 1, "--work")


def test_two_memory_intensive_jobs_land_on_different_nodes_by_a_shared_profile(lab):
    lab.one.run("wait", lab.submit("--node", "one", *BERT, 30))
    until(lambda: "memory" in [kind["class"] for kind in lab.two.json("profiles")["jobs"]])
    lab.submit_gated("never", "--node", "two", "--class", "light")  # so that the emptier node is not the answer
    first = lab.running(lab.submit("--node", "one", *BERT, 9000))
    second = lab.running(lab.submit(*BERT, 9000))
    assert (first["node"], second["node"]) == ("one", "two")
    assert "away from memory-intensive work on one" in lab.two.run("why", second["id"]).stdout
    cards = lab.two.json("gpus", "--cluster")
    assert [(card["node"], card["index"]) for card in cards] == [("one", 0), ("one", 1), ("two", 0), ("two", 1)]
    assert ([second["id"]], f"running job {second['id']}") in [(card["jobs"], card["reason"]) for card in cards]


def test_a_sweep_its_logs_and_its_cancellation_from_the_other_node(lab):
    script = "echo {i} on $GPUCO_NODE; until [ -e end{i} ]; do sleep 0.05; done; echo bye"
    ids = lab.submit("--array", "1-7", "--group", "wide", "--", "sh", "-c", script, on=lab.two).split()
    views = [lab.running(job) for job in ids[:4]]
    assert sorted(view["node"] for view in views) == ["one", "one", "two", "two"]
    assert [job["node"] for job in lab.two.json("queue", "wide")[4:]] == [None] * 3
    follower = lab.two.spawn("logs", "-f", ids[4], stdout=subprocess.PIPE, text=True)
    freed = next(view for view in views if view["node"] == "one")
    for number in (freed["parameters"]["i"], 5):
        (lab.work / f"end{number}").touch()
    assert follower.communicate()[0] == "5 on one\nbye\n"
    lab.two.run("cancel", "@")
    assert "cancelled" in lab.one.run("wait", "wide", status=1).stderr
    assert sorted(job["state"] for job in lab.one.json("queue", "--all", "wide")) == ["cancelled"] * 5 + ["done"] * 2
    assert lab.one.json("queue") == lab.two.json("queue") == []


def test_local_jobs_go_on_and_a_job_that_stands_by_moves_to_the_node_that_comes_free(lab):
    local = {name: getattr(lab, name).submit_gated("--gpus", 2, gate=f"free-{name}") for name in ("one", "two")}
    job = lab.submit_gated("moved", "--gpus", 2)
    waits_on = until(lambda: (view := lab.show(job))["remote_id"] and view["node"])
    lab.one.run("hold", job)
    assert (lab.show(job)["state"], lab.show(job)["node"]) == ("held", None)
    lab.one.run("release", job)
    waits_on = until(lambda: (view := lab.show(job))["remote_id"] and view["node"])
    other = {"one": "two", "two": "one"}[waits_on]
    assert {job, f"one:{local['one']}", f"two:{local['two']}"} == {v["id"] for v in lab.two.json("queue", "--cluster")}
    lab.one.run("cancel", f"{other}:{local[other]}")
    assert lab.running(job)["node"] == other
    assert lab.two.run("logs", f"{waits_on}:{local[waits_on]}").stdout.strip().isdecimal()
    assert until(lab.runs) == ["moved"]


def test_only_a_node_that_has_the_directory_and_the_program_is_chosen(lab):
    folder = lab.work / "only-on-one/project"
    ids = lab.submit("--array", "1-4", "--", "true", cwd=folder).split()
    assert {job["node"] for job in lab.one.json("wait", *ids)} == {"one"}
    assert "two: no directory" in lab.one.run("submit", "--node", "two", "--", "true", cwd=folder, status=2).stderr
    refusal = lab.one.run("submit", "--cluster", "--", "no-such-program", status=2).stderr
    assert "one, two: no program no-such-program" in refusal
    assert "this node has 2" in lab.one.run("submit", "--cluster", "--gpus", 3, "--", "true", status=2).stderr
    assert "no node 'tow'" in lab.one.run("submit", "--node", "tow", "--", "true", status=2).stderr


def test_a_job_takes_its_code_to_another_node_and_a_retry_from_there_the_mended_code(lab):
    (script := lab.work / "typo.py").write_text("print('first'); raise SystemExit(1)")
    job = lab.submit("--node", "two", "--hold", "--", sys.executable, script.name)
    local = f"two:{lab.two.submit('--hold', '--', sys.executable, script.name)}"
    script.write_text("print('mended')")
    for each in (job, local):
        lab.one.run("release", each)
        lab.one.run("wait", each, status=1)
        assert lab.one.run("logs", each).stdout == "first\n"
    assert "+print('first')" in lab.two.run("show", job, "--diff", "now").stdout
    for each in (job, local):
        lab.one.run("retry", each)
        lab.one.run("wait", each)
        assert lab.one.run("logs", each).stdout.endswith("mended\n")


def test_a_wrong_token_root_and_a_taken_name_are_refused(lab, tmp_path):
    (tmp_path / "third").mkdir()
    third, join = Live(tmp_path / "third"), ("cluster", "join", ADDRESS, "--name", "two", "--token-file")
    assert "--allow-root" in third.run(*join, lab.token, status=1).stderr
    mistyped = third.run("cluster", "join", "127.0.0..1:1", "--token-file", lab.token, *HERE, status=1)
    assert "Cannot find the host" in mistyped.stderr
    assert "refused the token" in third.run(*join, "-", *HERE, input="wrong" * 8, status=1).stderr
    assert not third.processes()
    third.start()
    assert "another node named two" in third.run(*join, lab.token, *HERE, status=1).stderr
    assert not lab.cluster_processes(third)
    third.close()
    assert lab.states() == ["up", "up"]


def test_a_pipeline_spreads_over_both_nodes_and_keeps_heavy_edges_on_one(lab):
    steps = '[steps.begin]\ncommand = "true"\nestimate = "1s"\n'
    for branch in "ab":
        meet = f"touch {branch}; until [ -e a -a -e b ]; do sleep 0.05; done"
        steps += (
            f'[steps.make-{branch}]\ncommand = "{meet}"\nneeds = "begin"\ngpus = 2\nestimate = "60s"\noutput = "500G"\n'
        )
        steps += f'[steps.use-{branch}]\ncommand = "test -e {branch}"\nneeds = "make-{branch}"\nestimate = "60s"\n'
    (lab.work / "both.toml").write_text(steps + '[steps.end]\ncommand = "test -e mended"\nneeds = ["use-a", "use-b"]\n')
    nodes = {s["name"]: s["node"] for s in lab.two.json("pipeline", "run", "both.toml", "--cluster", status=1)["steps"]}
    assert nodes["make-a"] == nodes["use-a"] != nodes["make-b"] == nodes["use-b"]
    (lab.work / "mended").touch()
    assert "queued 1 job for 1 of 6 steps" in lab.one.run("pipeline", "run", "--resume", "both.toml").stderr


def test_top_shows_and_steers_the_whole_cluster(lab):
    job = lab.submit(
        "--node", "one", "--name", "far", "--class", "compute", "--", "sh", "-c", "echo hello; exec sleep 999"
    )
    local = lab.two.submit_gated("--name", "near", "--class", "light")

    async def scenario():
        async with Top(LiveSource(Home(str(lab.two.home)).cluster(), 0.3)).run_test(size=(120, 40)) as pilot:
            viewer = Viewer(pilot)
            await viewer.sees("GPU one:0", "GPU two:1", f"{job}:C far", f"two:{local}:L near", "sent to one")
            await viewer.choose(job)
            await viewer.press("enter", "1")
            await viewer.sees("hello")
            await viewer.press("escape")
            await viewer.choose(f"two:{local}")
            await viewer.press("c")
            await viewer.sees("Cancel job two:")
            await viewer.press("y")
            await viewer.until(lambda: lab.two.show(local)["state"] == "cancelled")

    asyncio.run(scenario())


def test_a_hand_over_that_is_sent_again_makes_one_job(lab):
    lab.two.submit_gated("--gpus", 2, gate="unblock")
    before = len(lab.two.states())
    job = lab.submit_gated("once", "--node", "two", "--gpus", 2)
    until(lambda: lab.show(job)["remote_id"])
    lab.kill(lab.one)
    database = lab.one.home / "cluster/gpuco.db"
    with contextlib.closing(sqlite3.connect(database)) as store, store:  # as if the reply had never come
        store.execute(
            "UPDATE attempts SET attempt = json_remove(attempt, '$.handover.remote_id') WHERE job_id = ?", (job[1:],)
        )
    lab.start_head()
    for gate in ("unblock", "once"):
        lab.two.open_gate(gate)
    lab.one.run("wait", job)
    assert (lab.runs(), len(lab.two.states())) == (["once"], before + 1)


def test_a_killed_head_stops_no_job_and_loses_none(lab):
    jobs = [lab.submit_gated(f"head{number}", status=number) for number in range(6)]
    until(lambda: len(lab.runs()) == 4)
    waiter = lab.two.spawn("wait", "--json", *jobs, stdout=subprocess.PIPE)
    lab.kill(lab.one)
    lab.one.kill()
    for number in range(6):
        lab.one.open_gate(f"head{number}")
    until(lambda: not lab.two.json("queue"))
    lab.two.run("wait", own := lab.two.submit("--", "true"))
    cleaned = lab.two.json("clean")
    assert own in cleaned["removed"]
    assert cleaned["kept"]
    lab.one.start()
    lab.start_head()
    assert [job["exit_code"] for job in json.loads(waiter.communicate()[0])] == list(range(6))
    assert sorted(lab.runs()) == [f"head{number}" for number in range(6)]


def test_a_killed_node_is_reported_and_its_jobs_move_only_if_allowed(lab):
    lab.one.run("drain")
    stays, moves = lab.submit_gated("stays", status=7), lab.submit_gated("moves", "--move-after", "1m")
    until(lambda: len(lab.runs()) == 2)
    lab.running(stays), lab.running(moves)
    stands_by = lab.submit("--gpus", 2, "--", "true")
    until(lambda: lab.show(stands_by)["reason"].startswith("on two"))
    lab.kill(lab.two)
    lab.two.process.send_signal(signal.SIGKILL)
    until(lambda: lab.states() == ["up", "unreachable"])
    lab.one.run("resume")
    assert "two is out of reach" in lab.show(stays)["reason"]
    until(lambda: lab.runs().count("moves") == 2)
    lab.two.open_gate("stays")
    lab.two.start()
    renamed = lab.two.run("cluster", "join", ADDRESS, "--name", "other", *THERE, status=1)
    assert "This node is two there" in renamed.stderr
    lab.join()
    assert lab.one.json("wait", stays, status=1)[0]["exit_code"] == 7
    until(lambda: not lab.two.json("queue"))  # the copy that it had is cancelled
    lab.one.open_gate("moves")
    lab.one.run("wait", moves)
    assert sorted(lab.runs()) == ["moves", "moves", "stays"]
    assert [attempt["node"] for attempt in lab.show(moves)["attempts"]] == ["two", "one"]


def test_it_attaches_to_a_ray_that_exists_and_leaves_that_running(lab, tmp_path):
    (tmp_path / "third").mkdir()
    third, address, token = Live(tmp_path / "third"), "127.0.0.1:21001", {"RAY_AUTH_TOKEN": "their-own-token"}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        argv = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--head", "--port=21001"]
        argv += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=0"]
        argv += [f"--temp-dir={scratch}", "--object-store-memory=80000000", "--dashboard-agent-listen-port=0"]
        ray = psutil.Popen(argv, env=token | {"HOME": scratch, "RAY_AUTH_MODE": "token"}, stdout=subprocess.DEVNULL)
        try:
            third.start()
            until(lambda: reach(address))
            third.run(
                "cluster", "start", "--attach", address, "--allow-root", "--node-ip", "127.0.0.1", env=third.env | token
            )
            job = third.run("submit", "--cluster", "--", "echo", "attached").stdout.strip()
            assert third.run("logs", "-f", job).stdout == "attached\n"
            third.run("cluster", "stop")
            assert reach(address)
        finally:
            for process in (*ray.children(recursive=True), ray):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            ray.wait()
            third.close()


def test_the_services_command_brings_a_node_back(lab):
    text = lab.two.run("service", "install", "--cluster", "--dry-run", env={"HOME": str(lab.work)}).stdout
    lines = [line.partition("=") for line in text.partition("gpuco-cluster.service\n")[2].splitlines()]
    variables = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    (argv,) = (shlex.split(value) for key, _, value in lines if key == "ExecStart")
    lab.kill(lab.two)
    until(lambda: lab.states() == ["up", "unreachable"])
    service = subprocess.Popen([*lab.there, *argv], env=variables | {"PATH": lab.two.env["PATH"]}, cwd="/")
    until(lambda: lab.states() == ["up", "up"])
    lab.one.run("wait", lab.submit("--node", "two", "--", "true"))
    lab.two.run("cluster", "stop")
    service.wait()
    lab.join()


def test_a_released_head_refuses_this_version_until_it_is_upgraded(lab, tmp_path, old_python):
    for name in ("head", "node"):
        (tmp_path / name).mkdir()
    with contextlib.closing(Live(tmp_path / "head")) as head, contextlib.closing(Live(tmp_path / "node")) as node:
        join = ("cluster", "join", "10.77.0.1:21002", "--name", "node", "--token-file", head.home / "cluster-token")
        try:
            start_released_agent(head, old_python), node.start()
            head.run("cluster", "start", "--name", "first", "--port", 21002, *HERE)
            job = head.run("submit", "--cluster", "--", "sh", "-c", GATED).stdout.strip()
            until((head.work / "began").exists)
            refusal = node.run(*join, *HERE, status=1).stderr
            has_tls = head.json("cluster", "status").get("encrypted")
            assert ("The cluster's head runs gpuco 0.2.0" if has_tls else "upgrade and restart that first") in refusal

            upgrade(head)
            head.run("cluster", "stop")
            about = head.json("cluster", "start", *HERE)
            assert (about["name"], about["address"], about["encrypted"]) == ("first", "10.77.0.1:21002", True)
            node.run(*join, *HERE)
            head.open_gate()
            assert [each["exit_code"] for each in node.json("wait", job, status=1)] == [3]
        finally:
            node.run("cluster", "stop"), head.run("cluster", "stop")


def test_a_node_of_another_version_is_told_to_upgrade(lab, tmp_path):
    with contextlib.closing(Live(tmp_path)) as node:
        (tmp_path / "sitecustomize.py").write_text("import gpuco; gpuco.__version__ = '0.0.9'")
        node.env["PYTHONPATH"] = str(tmp_path)
        node.start()
        refusal = node.run("cluster", "join", ADDRESS, "--name", "old", "--token-file", lab.token, *HERE, status=1)
    assert "This node runs gpuco 0.0.9, and the cluster's head runs" in refusal.stderr
    assert lab.states() == ["up", "up"]
