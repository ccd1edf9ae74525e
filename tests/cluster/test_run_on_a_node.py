"""`gpuco run --node`."""

import signal
import subprocess

from gpuco.common.paths import host_name
from tests.support.live import GPUCO, is_alive, until
from tests.support.terminal import Terminal


def test_a_shell_on_another_node_has_a_terminal(cluster):
    cluster.head.env |= {"SHELL": "/bin/sh", "PS1": "ready> "}
    terminal = Terminal(cluster.head, GPUCO, "run", "--node", "two")
    terminal.expect("ready> ")
    terminal.type('echo "on $GPUCO_NODE:$CUDA_VISIBLE_DEVICES:$GPUCO_CHANNEL_SECRET."; stty size\n')
    terminal.expect("on two:0:.\r\n24 80")
    terminal.resize(columns=100, lines=30)
    terminal.type(
        "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.02; done; sh -c 'echo as$((0))leep; exec sleep 999'\n"
    )
    terminal.expect("as0leep")
    terminal.type("\x03")
    terminal.expect("^C")
    terminal.type("exit $(($? - 123))\n")
    assert terminal.status() == 7
    job = cluster.show("c1")
    assert (job["state"], job["exit_code"], job["node"], job["command"]) == ("failed", 7, "two", ["/bin/sh"])


def test_it_works_with_pipes_and_ends_when_its_client_goes(cluster):
    head, data = cluster.head, bytes(range(256)) * 8000
    result = head.run("run", "--node", "two", "--shell", "cat; echo error >&2", input=data, text=False)
    assert (result.stdout == data, result.stderr.endswith(b"error\n")) == (True, True)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    client = head.spawn("run", "--node", "two", "--gpus", 2, "--shell", "echo $$; sleep 999", **pipes)
    pid = int(client.stdout.readline())
    waiting = head.spawn("run", "--node", "two", "true", stderr=subprocess.PIPE, **pipes)
    until(lambda: len(cluster.ask("queue")) == 2)
    assert any(b"Ctrl-C gives up" in line for line in iter(waiting.stderr.readline, b""))
    waiting.send_signal(signal.SIGTERM)
    assert waiting.wait() == -signal.SIGTERM
    client.kill()
    until(lambda: not cluster.ask("queue") and not is_alive(pid))
    assert [cluster.show(job)["state"] for job in ("c1", "c2", "c3")] == ["done", "failed", "cancelled"]
    assert "ws9" in head.run("run", "--node", "ws9", "true", status=2).stderr
    assert head.run("run", "--node", host_name(), "--shell", "echo $GPUCO_JOB_ID$GPUCO_NODE").stdout == "1\n"
