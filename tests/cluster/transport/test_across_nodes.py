"""Real PyTorch jobs across two network namespaces, and what happens to them when things fail."""

import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from gpuco.cluster.transport import tls
from tests.cluster.transport.conftest import ADDRESS
from tests.support.live import until

FRAMEWORKS = Path(__file__).parents[3] / ".venv-frameworks/bin"
TRAIN = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
total = torch.tensor([rank + 1.0])
dist.all_reduce(total)
print(f"rank {rank} of {dist.get_world_size()} has {total.item():g}", flush=True)
if sys.argv[1:] == [str(rank)]:
    raise ValueError("a bad batch")
dist.barrier()
dist.destroy_process_group()  # or a thread of gloo's may abort the exit
"""
GATED = ("--", "sh", "-c", "echo $NODE_RANK >> ran; until [ -e $0 ]; do sleep 0.05; done")


def submit(lab, *words, settings=""):
    lab.one.configure(f"[cluster]\n{settings}")
    (lab.work / "train.py").write_text(TRAIN)
    return lab.submit("--nodes", 2, *words)


def no_card_is_held(lab):
    return until(lambda: not (lab.one.json("queue") or lab.two.json("queue")))


def kept(node):
    return any("kept" in path.read_text() for path in (node.home / "running").glob("*.journal"))


@pytest.mark.parametrize("launcher", [["torchrun"], ["accelerate", "launch", "--multi_gpu", "--num_processes", "2"]])
def test_ranks_on_two_nodes_all_reduce(lab, launcher):
    job = submit(
        lab, "--gpus", 2, "--env", "HF_HUB_OFFLINE=1", "--", FRAMEWORKS / launcher[0], *launcher[1:], "train.py"
    )
    lines = lab.two.run("logs", "-f", job).stdout
    assert lab.show(job)["state"] == "done", lines
    for rank, node in enumerate(("one", "one", "two", "two")):
        assert f"rank {rank} of 4 has 10" in lab.one.run("logs", "--node", node, job).stdout


def test_a_rank_that_fails_ends_the_job_and_is_named(lab):
    job = submit(lab, "--", FRAMEWORKS / "torchrun", "train.py", 1)
    view = until(lambda: (view := lab.show(job))["ended_at"] and view)
    assert view["reason"].startswith("on two: ")
    assert "a bad batch" in view["error"]
    no_card_is_held(lab)


@pytest.mark.parametrize("victim", ["one", "two"])
def test_the_head_or_a_node_is_killed_while_the_job_starts(lab, victim):
    gates = {node: node.submit_gated("--gpus", 2, gate=f"{victim}-{id(node)}") for node in (lab.one, lab.two)}
    job = submit(lab, "--gpus", 2, *GATED, "train.py", settings="lease_s = 3")
    lead = getattr(lab, until(lambda: (view := lab.show(job))["remote_id"] and view["node"]))
    lead.run("cancel", gates.pop(lead))
    until(lambda: any("holding" in path.read_text() for path in (lead.home / "running").glob("*.journal")))
    lab.kill(getattr(lab, victim))
    for node, local in gates.items():
        node.run("cancel", local)
    no_card_is_held(lab)
    assert not lab.runs()
    lab.start_head() if victim == "one" else lab.join()
    lab.one.run("wait", job)
    assert sorted(lab.runs()) == ["0", "1"]


def test_the_head_is_killed_while_the_job_runs(lab):
    job = submit(lab, *GATED, "headless")
    until(lambda: kept(lab.one) and kept(lab.two))
    lab.kill(lab.one)
    lab.one.open_gate("headless")
    no_card_is_held(lab)
    lab.start_head()
    lab.one.run("wait", job)
    assert sorted(lab.runs()) == ["0", "1"]


def test_a_job_outlives_a_nodes_ray_and_its_parts_end_once_they_are_cut_off(lab):
    job = submit(lab, *GATED, "never", settings="lost_after_s = 3")
    until(lambda: kept(lab.one) and kept(lab.two))
    lab.kill(lab.two)
    until(lambda: lab.show(job)["reason_code"] == "out_of_reach")
    lab.join()
    until(lambda: lab.show(job)["reason_code"] == "on_nodes")
    lab.ip(lab.there, "link set far down")
    lab.one.run("wait", job, status=1)
    assert "two has been out of reach" in lab.show(job)["reason"]
    no_card_is_held(lab)
    lab.ip(lab.there, "link set far up")
    until(lambda: lab.states() == ["up", "up"])
    assert sorted(lab.runs()) == ["0", "1"]


def test_a_link_is_measured(lab):
    subprocess.run(
        ["tc", "qdisc", "add", "dev", "near", "root", "tbf", "rate", "200mbit", "burst", "256k", "latency", "20ms"],
        check=True,
    )
    try:
        (link,) = lab.two.json("cluster", "measure")
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "near", "root"], check=True)
    assert 0 < link["gbit_s"] < 0.25


@pytest.mark.parametrize("token", ["the cluster's", "another", None])
def test_only_a_peer_with_the_clusters_certificate_gets_an_answer(lab, tmp_path, token):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if token:
        files = tls.issue(tmp_path, lab.token.read_text() if token == "the cluster's" else token)
        context.load_cert_chain(files["RAY_TLS_SERVER_CERT"], files["RAY_TLS_SERVER_KEY"])
    try:
        with context.wrap_socket(socket.create_connection(ADDRESS.split(":"), 30)) as link:
            link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            answer = link.recv(9)
    except (ssl.SSLError, ConnectionError):
        answer = b""
    assert bool(answer) == (token == "the cluster's")
    assert lab.two.json("cluster", "status")["encrypted"]
