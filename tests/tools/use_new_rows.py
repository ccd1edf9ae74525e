"""Uses --warm-up and --ticket, which only a copy of gpuco has. As a script, it runs the copy's coordinator."""

import contextlib
import os
import sys
from pathlib import Path

import gpuco
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.keys import hider
from tests.support.cluster import Cluster
from tests.support.live import Live


def new_options(view):
    return view["request"]["warm_up_s"], view["request"]["ticket"]


def use_on_one_node(node):
    assert "--warm-up DURATION" in node.run("submit", "--help-all").stdout
    assert "is not a duration" in node.run("submit", "--warm-up", "soon", "--", "true", status=2).stderr
    job = node.submit("--hold", "--warm-up", "2m", "--ticket", "T-1", "--", "true")
    view = node.json("show", job)
    assert new_options(view) == (120, "T-1")
    hider(JobView)(view)
    assert new_options(view) == (120, None)

    node.run("edit", job, "--warm-up", "3m")
    node.kill()
    node.start()
    assert new_options(node.show(job)) == (180, "T-1")
    node.run("edit", job, "--unset", "warm-up")
    assert new_options(node.show(job)) == (None, "T-1")

    (node.work / "job.sh").write_text("#gpuco --warm-up 4m --ticket T-2\n")
    assert new_options(node.show(node.submit("--hold", "--", "sh", "job.sh"))) == (240, "T-2")

    (node.work / "p.toml").write_text('[steps.a]\ncommand = "true"\nhold = true\nwarm-up = "5m"\nticket = "T-3"\n')
    (job,) = node.json("pipeline", "run", "--no-wait", "p.toml")["ids"]
    assert new_options(node.show(job)) == (300, "T-3")

    client = gpuco.Client()
    assert new_options(client.wait(client.submit("true", warm_up=360, ticket="T-4")).details) == (360, "T-4")
    with gpuco.Executor(1, gpus=0, warm_up="7m", ticket="T-5") as executor:
        worker = executor.submit(os.getenv, "GPUCO_JOB_ID").result()
    assert new_options(node.show(worker)) == (420, "T-5")


def use_in_a_cluster(node):
    with Cluster({"one": node}) as cluster:
        (job,) = cluster.submit("--warm-up", "8m", "--ticket", "T-6", "--", "true")
        node.run("wait", job)
        view = cluster.show(job)
        assert new_options(view) == new_options(node.show(view["remote_id"])) == (480, "T-6")


if __name__ == "__main__":
    copy = Path(sys.argv[1])
    assert Path(gpuco.__file__).is_relative_to(copy)
    with contextlib.closing(Live(copy.parent)) as live:
        live.env["PYTHONPATH"] = os.environ["PYTHONPATH"]
        live.env["GPUCO_SPEED"] = "1"
        os.environ.update(live.env)
        os.chdir(live.work)
        live.start()
        use_on_one_node(live)
        use_in_a_cluster(live)
