"""A stand-in for a lab's coordinator that has been taken over. It has seen every real message, and has no key."""

import base64
import copy
import json
import os
import pwd
from pathlib import Path
from unittest import mock

import pytest

from gpuco.agent.seals.cipher import Seals
from gpuco.client.connection import call
from gpuco.client.submission import capture
from gpuco.cluster.coordinator.views import ClusterViews
from gpuco.cluster.handlers.lab import LabRouter
from gpuco.common.errors import GpucoError
from gpuco.common.lab_keys import transport_secret
from gpuco.protocol import requests
from tests.world.fakes import users
from tests.world.fakes.lab import TOKEN, account_home

SECRET = "opensesame-7f3a9c1d"
REFUSED = "refused, since no node of this lab has signed it"


class StandIn:
    def __init__(self, world):
        self.world, self.messages, self.replies = world, [], []
        for machine in world.nodes.values():
            machine.channel.invoke = self._noting(machine.channel.invoke)

    def _noting(self, invoke):
        async def noted(method, timeout_s, *arguments):
            if method == "call":
                self.messages.append((arguments[1], json.loads(json.dumps(arguments[2]))))
            self.replies.append(reply := await invoke(method, timeout_s, *arguments))
            return reply

        return noted

    def last(self, request):
        return copy.deepcopy(next(arguments for name, arguments in reversed(self.messages) if name == request))

    def ask(self, request, node="ws2", /, **arguments):
        with self.world.logged_in("gpuco", node) as machine:
            return call(machine.home, request, **arguments)

    def hand_over_of(self, line, user="ada"):
        """Return the message by which a job went to ws2, with a token that is yet to be used."""
        job = self.world.submit(f"--cluster --node ws2 {line}", user=user)
        self.world.wait(job)
        message = self.last(requests.HAND_OVER)
        message["facts"]["token"] = f"fresh{len(self.messages)}"
        return message

    def assert_refused(self, message, why=REFUSED, node="ws2"):
        runs = len(self.world.runs)
        message["facts"]["token"] += "again"
        with pytest.raises(GpucoError, match=why):
            self.ask(requests.HAND_OVER, node, **message)
        self.world.timeline.run(3)
        assert len(self.world.runs) == runs


@pytest.fixture
def head(world):
    return StandIn(world.start_lab('users.admin_group = "admins"'))


def with_a_bit_changed(seal):
    data = bytearray(base64.urlsafe_b64decode(seal))
    data[len(data) // 2] ^= 1
    return base64.urlsafe_b64encode(data).decode()


def test_no_request_of_a_users_is_taken_from_the_head(head):
    for request in (
        requests.SUBMIT,
        requests.EDIT,
        requests.RETRY,
        requests.READ_LOG,
        requests.RELOAD,
        requests.SHUTDOWN,
        requests.JOB_TO_COPY,
        requests.REPLACE_LAUNCHER,
    ):
        with pytest.raises(GpucoError, match="a lab's head may not"):
            head.ask(request)


def test_no_user_can_make_a_request_of_the_heads(head):
    message = head.hand_over_of("-- train work=5")
    with head.world.logged_in("eve", "ws2") as machine:
        with pytest.raises(GpucoError, match="only the head"):
            call(machine.home, requests.HAND_OVER, **message)
        with pytest.raises(GpucoError, match="no request"):
            call(machine.home.cluster(), requests.SEALS, jobs=["c1"])
        claim = {"user": {"name": "ada", "uid": users.UIDS["ada"]}, "groups": ["admins"]}
        assert call(machine.home.cluster(), requests.PING, caller=claim)["user"] == "eve"


def test_a_seal_that_is_altered_or_of_another_job_is_refused(head):
    eves, others, own = (
        head.hand_over_of(line, user)
        for line, user in (("-- tune work=5", "eve"), ("--output x -- tune work=5", "ada"), ("-- train work=5", "ada"))
    )
    for name, seal in own["seals"].items():
        head.assert_refused(own | {"seals": own["seals"] | {name: with_a_bit_changed(seal)}})
        head.assert_refused(own | {"seals": own["seals"] | {name: eves["seals"][name]}})
    for name in ("context", "batch", "job"):
        head.assert_refused(own | {"seals": own["seals"] | {name: others["seals"][name]}})
    head.assert_refused(own, node="ws3")  # it is pinned to another


def test_the_secret_that_the_account_has_seals_nothing(head):
    message, real, forged = head.hand_over_of("-- train work=5"), Seals(TOKEN), Seals(transport_secret(TOKEN))
    plain = real.decrypt(base64.urlsafe_b64decode(message["seals"]["job"]), "SealedCommand")
    message["seals"]["job"] = base64.urlsafe_b64encode(forged.encrypt(plain, "SealedCommand")).decode()
    head.assert_refused(message)


def test_a_replayed_hand_over_runs_nothing_also_after_a_restart(head):
    head.hand_over_of("-- train work=5")
    head.world.restart_agent("ws2")
    assert head.ask(requests.HAND_OVER, **head.last(requests.HAND_OVER))["id"] == 1
    head.world.run_for(20)
    assert len(head.world.runs) == 1


def test_what_the_user_asked_for_outweighs_the_heads_word(head):
    message = head.hand_over_of("--time 1m -- train work=5")
    message["resources"] |= {"priority": 9, "time_limit_s": 9000, "time_set_by": "admin", "retries": 5, "gpus": 2}
    message["facts"]["hold"] = True
    request = head.ask(requests.SHOW, job=str(head.ask(requests.HAND_OVER, **message)["id"]))["request"]
    assert [request[key] for key in ("priority", "time_limit_s", "retries", "gpus")] == [0, 60, 0, 1]


def test_code_that_is_altered_on_the_head_is_never_run(head):
    job = head.world.submit("--cluster --node ws2 --hold -- train work=5")
    for pack in Path(head.world.head.own_home.code).glob("*/packs/*"):
        pack.write_bytes(bytes(byte ^ (at == 20) for at, byte in enumerate(pack.read_bytes())))
    head.world.gpuco(f"release {job}")
    assert REFUSED in head.world.wait(job)["reason"]
    assert not head.world.runs


def test_a_user_whose_uid_differs_is_refused(head):
    message = head.hand_over_of("-- train work=5")
    with mock.patch("pwd.getpwnam", lambda name: pwd.struct_passwd((name, "x", 4242, *users.by_name(name)[3:]))):
        head.assert_refused(message, why="ada has the uid 4242 on ws2, and 1001")
        assert "You have the uid 1001" in head.world.gpuco("queue --cluster", status=1).err


def test_nothing_that_passes_the_head_has_a_secret_code_or_a_line_of_a_log(head):
    world, os.environ["UNMARKED"] = head.world, SECRET
    (world.repository.root / "model.py").write_text(f"KEY = '{SECRET}'")
    job = world.submit(f"--cluster --node ws2 --notify 'mail {SECRET}' -- train work=5 exit=1 api_key={SECRET}")
    Path(world.wait(job)["log"]).write_text("ValueError: a private line\n")
    assert "a private line" in world.gpuco(f"logs {job}", node="ws3").out
    assert "a private line" in world.gpuco(f"show {job}", node="ws3").out
    passed = str([head.messages, head.replies, head.ask(requests.SHOW, job="1"), head.ask(requests.ERRORS, jobs=[1])])
    assert "work=5" in passed
    assert SECRET not in passed
    assert "a private line" not in passed


def test_a_ticket_is_taken_once_by_its_own_node_and_only_while_fresh(head):
    world = head.world
    world.gpuco("hold ws2:1", user="ops", node="ws3", status=2)
    ticket = head.last(requests.OPEN_TICKET)
    world.restart_agent("ws2")
    for node, changed, why in (
        ("ws2", ticket, "already had"),
        ("ws1", ticket, REFUSED),
        ("ws2", {"ticket": with_a_bit_changed(ticket["ticket"])}, REFUSED),
    ):
        with pytest.raises(GpucoError, match=why):
            head.ask(requests.OPEN_TICKET, node, **changed)
    world.nodes["ws2"].clock_lead_s = 1000
    with pytest.raises(GpucoError, match="stale"):
        head.ask(requests.OPEN_TICKET, **ticket)


def test_an_earlier_edit_or_another_jobs_is_refused(head):
    world = head.world
    first, second = (world.submit("--cluster --node ws2 --exclusive --time 1h -- train work=900") for _ in range(2))
    world.run_of(second)
    world.gpuco(f"edit {first} --time 2h")
    earlier = head.last(requests.PASS_EDIT_ON)
    world.gpuco(f"edit {first} --time 3h")
    for message in (earlier, head.last(requests.PASS_EDIT_ON) | {"job": 2}):
        with pytest.raises(GpucoError, match=REFUSED):
            head.ask(requests.PASS_EDIT_ON, **message)
    assert [head.ask(requests.SHOW, job=job)["request"]["time_limit_s"] for job in "12"] == [10_800, 3600]


def test_a_notification_takes_no_line_or_variable_of_the_heads(head):
    world = head.world
    for user in ("eve", "ada"):
        world.wait(world.submit(f"--cluster --notify 'mail {user}' -- train work=5", user=user, node="ws2"))
    world.until(lambda: len(world.notifications) == 2)
    eves, own = (arguments for name, arguments in head.messages if name == requests.SEND_NOTICE)
    for change in ({"line": "rm -r ~"}, {"line": eves["line"]}, {"variables": {"BASH_ENV": "/tmp/x"}}):
        with pytest.raises(GpucoError, match=REFUSED):
            head.ask(requests.SEND_NOTICE, **own | change | {"token": "fresh"})
    world.run_for(5)
    world.restart_agent("ws2")
    head.ask(requests.SEND_NOTICE, **own)
    assert len(world.notifications) == 2


def test_a_part_takes_no_variable_and_no_address_of_the_heads(head):
    head.world.run_of(head.world.submit("--cluster --nodes 3 -- train work=900"))
    start = next(each for name, each in head.messages if name == requests.DIRECT_PART and each["order"] == "start")
    asked = {"token": start["token"], "order": "start"}
    node = next(name for name in head.world.nodes if head.ask(requests.JOB_OF_ORIGIN, name, token=start["token"]))
    with pytest.raises(GpucoError, match="variables"):
        head.ask(requests.DIRECT_PART, node, **asked, variables={"LD_PRELOAD": "/tmp/x.so"})
    for endpoints in (start["endpoints"][::-1], start["endpoints"][:2], ["203.0.113.9:1", *start["endpoints"][1:]]):
        with pytest.raises(GpucoError, match=REFUSED):
            head.ask(requests.DIRECT_PART, node, **asked, endpoints=endpoints)


def test_earlier_rules_do_not_come_back(head):
    world = head.world
    for most_s in (9000, 100):
        world.reload(f"jobs.max_time_s = {most_s}")
        world.run_for(3)
    earlier = next(each for name, each in head.messages if name == requests.SYNC_LAB and each.get("sealed_rules"))
    world.head.kill()
    head.ask(requests.SYNC_LAB, **earlier)
    with world.logged_in("ada", "ws2") as machine, pytest.raises(GpucoError, match="at most"):
        call(machine.home, requests.SUBMIT, **capture(["train"], os.environb), resources={"time_limit_s": 200})


def test_the_head_cannot_touch_a_nodes_own_job(head):
    with head.world.logged_in("ada", "ws2") as machine:
        call(machine.home, requests.SUBMIT, **capture(["train"], os.environb), options={"hold": True})
    for request, arguments in ((requests.CANCEL, {"jobs": ["1"]}), (requests.WITHDRAW, {"job": "1"})):
        with pytest.raises(GpucoError, match="did not come from"):
            head.ask(request, **arguments)
    with pytest.raises(GpucoError, match="has not asked to leave"):
        head.ask(requests.RELEASE_NODE)


def test_an_agent_sends_nothing_to_a_socket_that_is_not_the_accounts(head):
    world, taken = head.world, []
    world.sockets.listen(account_home(world.nodes["ws2"]).own_cluster().socket, taken.append, uid=0)
    with world.logged_in("eve", "ws2") as machine, pytest.raises(GpucoError, match="out of reach"):
        call(machine.home.cluster(), requests.CANCEL, jobs=["1"])
    assert [b"".join(end.arrived) for end in taken] == [b""]


def test_a_line_of_a_log_is_opened_only_where_it_cannot_come_back_to_the_head(head):
    world = head.world
    job = world.submit(f"--cluster --node ws2 -- train work=5 exit=1 api_key={SECRET}")
    Path(world.wait(job)["log"]).write_text("ValueError: a private line\n")
    excerpt, asked = head.ask(requests.SHOW, job="1")["error"], []
    real_caller_of, real_of = LabRouter.caller_of, ClusterViews.of

    def caller_of(router, request):
        asked.append(str(request.arguments))
        return real_caller_of(router, request)

    with (
        mock.patch.object(LabRouter, "caller_of", caller_of),
        mock.patch.object(ClusterViews, "of", lambda views, record: real_of(views, record) | {"id": excerpt}),
        world.logged_in("ada", "ws3") as machine,
        pytest.raises(GpucoError),
    ):
        call(machine.home.cluster(), requests.SHOW, job=job)
    assert excerpt in str(asked)
    assert "a private line" not in str(asked)


def test_no_search_tells_the_head_whether_it_has_guessed_a_secret(head):
    world = head.world
    world.gpuco(f"submit --cluster --node ws2 --param api_key={SECRET} --param lr=3 -- train work=5")
    world.wait("c1")

    def rows_with(text):
        return len(head.ask(requests.SNAPSHOT, text=text, most=10, history_s=0)["queue"]["rows"])

    assert (rows_with("lr=3"), rows_with(f"api_key={SECRET[:5]}")) == (1, 0)
    assert len(head.ask(requests.QUEUE, ended_too=True, jobs=["1-1", "lr=3"])) == 1
    with pytest.raises(GpucoError):
        head.ask(requests.QUEUE, ended_too=True, jobs=["1-1", f"api_key={SECRET}"])


def test_a_node_that_is_leaving_takes_no_job_on_an_earlier_bid(head):
    world, message = head.world, head.hand_over_of("-- train work=5")
    world.run_of(world.submit("--cluster --node ws2 -- train work=900"))
    with world.logged_in("root", "ws2") as machine:
        call(machine.home, requests.LEAVE_LAB)
    head.assert_refused(message, why="leaving")


def test_the_heads_own_socket_believes_no_user_even_if_its_folder_is_open(head):
    claim = {"user": {"name": "root", "uid": 0}, "groups": ["root"]}
    with head.world.logged_in("eve"), pytest.raises(GpucoError, match="another user's"):
        call(head.world.head.own_home, requests.PING, caller=claim)
