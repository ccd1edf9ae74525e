"""How a node gets into a lab, and stays there."""

import re
import signal
import sys

import pytest

from gpuco.common.lab_keys import transport_secret
from tests.cluster.transport.lab.machines import ACCOUNT, ACCOUNT_DIR, LAB_FILE, TOKEN, TOKEN_FILE
from tests.support.live import until

WITH_TOKEN = ("--token-file", "/etc/token-from-the-head")
KNOCK = """
import contextlib, socket, ssl, sys

def answer(target):
    if target.startswith("/"):
        return socket.socket(socket.AF_UNIX).connect(target) or "open"
    host, port = target.split(":")
    with socket.create_connection((host, port)) as link, contextlib.suppress(ConnectionError):
        link.sendall(b"POST /get_runtime_envs_info HTTP/1.0\\r\\n\\r\\n")
        if (said := link.recv(99)).startswith(b"HTTP"):
            return said.split()[1].decode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection((host, port))) as link:
        return "open" if link.recv(99) else "refused"  # a server of HTTP/2 speaks first

for target in sys.argv[1:]:
    try:
        print(answer(target))
    except (PermissionError, ConnectionResetError, ssl.SSLError):
        print("refused")
"""


@pytest.fixture
def spare(lab):
    lab.spare.power_on()
    yield lab.spare
    lab.spare.env.pop("GPUCO_HOME", None)
    lab.spare.power_off()


def link_of(node):
    return next(each for each in node.processes(ACCOUNT) if "gpuco.cluster.transport.link" in each.cmdline())


def test_every_user_sees_the_lab_and_each_node_has_found_its_address(lab):
    status = lab.two.json("cluster", "status", user="eve")
    assert (status["name"], status["address"], status["lab"]) == ("two", "one.lab.test:7737", True)
    assert sorted(node["name"] for node in status["nodes"]) == ["one", "three", "two"]
    for node in lab.nodes:
        assert f'"address": "{node.address}"' in node.shell(f"cat {LAB_FILE}", user="eve")
    assert "needs root" in lab.two.run("cluster", "stop", "--system", user="admin", status=1).stderr


def test_only_root_has_the_token(lab):
    for node in (lab.one, lab.two):
        modes = node.shell(f"stat -c '%a %U' {TOKEN_FILE} {LAB_FILE} {ACCOUNT_DIR}")
        assert modes == f"600 root\n644 root\n700 {ACCOUNT}\n"
        assert node.shell(f"grep -rl {TOKEN} {ACCOUNT_DIR}", status=None) == ""
        assert not [each for each in node.processes("root") if "ray" in " ".join(each.cmdline())]
        for process in node.processes(ACCOUNT):
            seen = str((process.cmdline(), process.environ()))
            assert [secret for secret in (TOKEN, transport_secret(TOKEN)) if secret in seen] == []


def test_no_user_gets_in_at_any_of_rays_ports_and_sockets(lab):
    for node in (lab.one, lab.two):
        listeners = [line.split() for line in node.shell("ss --no-header --listening --numeric -tux").splitlines()]
        targets = [
            re.sub(r"^(\*|0.0.0.0)", node.address, words[4]) for words in listeners if "/run/gpuco/" not in words[4]
        ]
        targets = [target for target in targets if not target.startswith("@gpuco/")]  # the agent's locks of its cards
        assert len(targets) >= 8
        answers = node.execute([sys.executable, "-c", KNOCK, *targets], user="eve").stdout.split()
        assert {t: a for t, a in zip(targets, answers, strict=True) if a not in ("refused", "401")} == {}


def test_a_join_that_fails_or_is_interrupted_leaves_the_node_as_it_was(lab, spare):
    def is_as_it_was():
        return not (spare.path(LAB_FILE).exists() or spare.path(TOKEN_FILE).exists() or spare.processes(ACCOUNT))

    join = ("cluster", "join", "--system", "one.lab.test")
    assert "system agent, and none is running" in spare.run(*join, *WITH_TOKEN, status=1).stderr
    spare.start_agent()
    waiting = spare.spawn(*join, "--port", 7738, *WITH_TOKEN)
    assert "Waiting for the head" in waiting.stderr.readline()
    spare.signal(waiting, signal.SIGINT)
    assert (waiting.wait(), is_as_it_was()) == (130, True)

    assert "refused the token" in spare.run(*join, "--token-file", "-", input="wrong" * 8, status=1).stderr
    assert is_as_it_was()

    starting = spare.spawn(*join, *WITH_TOKEN, "--name", "two")
    until(spare.path(LAB_FILE).exists)
    spare.signal(starting, signal.SIGTERM)
    assert (starting.wait(), is_as_it_was()) == (130, True)

    assert "another node named two" in spare.run(*join, *WITH_TOKEN, "--name", "two", status=1).stderr
    assert is_as_it_was()
    spare.run("wait", spare.submit("--", "true"), user="ada")


def test_a_node_with_its_own_folder_and_account_joins_and_leaves(lab, spare):
    spare.env["GPUCO_HOME"] = "/var/lib/elsewhere"
    spare.start_agent("--backend", "mock")
    joined = spare.run("cluster", "join", "--system", lab.one.address, *WITH_TOKEN, "--account", "daemon")
    assert "Run `gpuco cluster restart --system` then" in joined.stdout
    assert lab.states()["spare"] == "up"
    assert spare.processes("daemon")
    assert "spare has left the lab" in spare.run("cluster", "leave", "--system").stdout
    until(lambda: not spare.processes("daemon"))
    assert not spare.path("/var/lib/elsewhere/lab/cluster-token").exists()
    until(lambda: "spare" not in lab.states())  # the head may still be waiting for its last reply
    assert "in no cluster" in spare.run("cluster", "status", user="ada", status=1).stdout


def test_a_stopped_node_stays_a_member_and_root_follows_no_link_of_the_accounts(lab):
    node, folder = lab.three, f"{ACCOUNT_DIR}/cluster"
    node.run("cluster", "stop", "--system")
    assert not node.processes(ACCOUNT)
    assert "out of reach" in node.run("cluster", "status", user="ada", status=1).stdout
    for name, target in (("problem", TOKEN_FILE), ("cluster.log", TOKEN_FILE), ("ray", "/etc/gpuco")):
        node.shell(f"ln -sf {target} {folder}/{name}", user=ACCOUNT, cwd="/")
    assert "`gpuco cluster join --system` connects it" in node.run("cluster", "status", status=1).stdout
    assert "did not start" in node.run("cluster", "join", "--system", status=1).stderr
    assert node.path(TOKEN_FILE).read_text() == TOKEN
    node.shell(f"rm {folder}/cluster.log")
    assert "three has joined" in node.run("cluster", "join", "--system").stdout
    link = link_of(node)
    node.run("cluster", "join", "--system", "one.lab.test", *WITH_TOKEN)
    assert link.is_running()


def test_nodes_are_upgraded_one_by_one_under_a_running_job(lab):
    script = "echo ran >> upgraded; until [ -e upgrade-done ]; do sleep 0.1; done"
    job = lab.two.submit("--node", "two", "--", "sh", "-c", script)
    until((lab.home / "ada/upgraded").exists)
    lab.two.install_version("9.0.0")
    try:
        assert "keeps trying. The lab's head runs gpuco" in lab.two.restart().stdout
        assert "and this node runs 9.0.0" in lab.two.run("cluster", "status", status=1).stdout
        lab.one.install_version("9.0.0")
        assert "one is connected" in lab.one.restart().stdout
        until(lambda: lab.states().get("two") == "up")
        until(lambda: "This node runs gpuco" in lab.three.run("cluster", "status", status=None).stdout)
        (lab.home / "ada/upgrade-done").touch()
        lab.one.run("wait", job, user="ada")
        assert (lab.home / "ada/upgraded").read_text() == "ran\n"
    finally:
        for node in (lab.one, lab.two):
            node.power_off()  # a reboot ends the other version
        lab.mend()


def test_a_slow_head_does_not_restart_itself(lab):
    links = [link_of(lab.one), link_of(lab.two)]
    (relay,) = (each for each in lab.one.processes(ACCOUNT) if each.name().startswith("ray::Relay"))
    relay.suspend()
    try:
        until(lambda: not links[1].is_running())  # the other nodes give up on it, and start again
        until(lambda: any(each.name() == "raylet" for each in lab.two.processes(ACCOUNT)))
    finally:
        relay.resume()
    lab.await_all_up()
    assert links[0].is_running()
