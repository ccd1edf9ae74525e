"""What only real processes show of secrets. Each one here has "hush" in it."""

import os
import subprocess

from gpuco.devices.owners import describe_in_full
from gpuco.model.gpu import GpuProcess


def test_neither_leftovers_nor_errors_name_a_secret(agent):
    (agent.work / "run.sh").write_text('sh -c "sleep 1000; :" --token hush1 "$MY_TOKEN" "$2" & exit')
    left = agent.submit("--", "sh", "run.sh", "--api-key", "hush3", env={"MY_TOKEN": "hush2"})
    (agent.work / "hush4").mkdir()
    blocked = agent.submit("--hold", "--output", "hush4/out", "--", "true", "--password", "hush4")
    (agent.work / "hush4/out").mkdir()
    agent.run("release", blocked)

    views = agent.json("wait", left, blocked, status=1)
    assert "--token *** *** ***" in str(views[0]["warnings"])
    assert "***/out" in views[1]["reason"]
    assert "hush" not in str(views) + agent.run("why", blocked).stdout
    agent.run("clean")
    assert not [path for path in agent.home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_a_process_on_a_card_is_listed_without_its_secrets():
    words = ["sh", "-c", "echo; read line", "--token", "hush1", "hush2"]
    with subprocess.Popen(
        words, env=os.environ | {"MY_TOKEN": "hush2"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as outside:
        outside.stdout.readline()
        assert (
            describe_in_full(GpuProcess(outside.pid, 100), None)["command"] == "sh -c echo; read line --token *** ***"
        )
