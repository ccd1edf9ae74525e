"""One queue for all the users of several nodes."""

import contextlib
import fcntl
import grp
import os
from pathlib import Path
from unittest import mock

import pytest

from gpuco.agent.views.jobs import NodeViews
from gpuco.client.connection import call
from gpuco.cluster.coordinator.members import Member, OutOfReachError
from gpuco.common.errors import GpucoError, HeadDownError
from gpuco.protocol import requests
from gpuco.protocol.reasons import WordedReason
from gpuco.queue.code_store import opened
from tests.world.fakes import users

ADMINS = 'users.admin_group = "admins"\n'
SECRET = "opensesame-7f3a9c1d"


@pytest.fixture
def lab(world):
    return world.start_lab(ADMINS)


def submit(lab, line, **options):
    return lab.submit(f"--cluster {line}", **options)


def all_that_the_account_has(lab):
    folders = (Path(machine.home.lab_account_dir) for machine in lab.nodes.values())
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def test_each_users_job_runs_as_that_user_on_any_node(lab):
    jobs = {
        (user, node): submit(lab, f"--node {node} -- train work=5", user=user, node="ws2")
        for user in ("ada", "eve")
        for node in lab.nodes
    }
    for (user, node), job in jobs.items():
        view, run = lab.wait(job), lab.run_of(job)
        assert (view["state"], view["user"], view["node"]) == ("done", user, node)
        assert (run.user, run.machine.name, run.supervisor.edition) == (user, node, lab.repository.edition)


def test_others_jobs_are_as_private_as_on_one_node(lab):
    job = submit(lab, "--node ws3 -- train work=5 exit=1", user="ada")
    lab.wait(job)
    own, others = (lab.gpuco(f"show {job} --json", user=user, node="ws2").json for user in ("ada", "eve"))
    assert own["command"] == ["train", "work=5", "exit=1"]
    assert all((own["directory"], own["log"]))
    assert (others["command"], others["directory"], others["last_lines"], others["log"]) == ([], None, None, None)
    for line in (f"logs {job}", f"retry {job}", f"edit {job} --time 1h", f"submit --like {job}"):
        assert "ada's" in (err := lab.gpuco(line, user="eve", node="ws2", status=1).err) or "Not yours" in err
    assert lab.gpuco(f"show {job} --json", user="ops", node="ws2").json["command"] == own["command"]


def test_the_heads_account_holds_no_secret_and_no_code(lab):
    os.environ["HF_TOKEN"], os.environ["UNMARKED"] = f"{SECRET}-a", f"{SECRET}-b"
    (lab.repository.root / "model.py").write_text(f"KEY = '{SECRET}-c'")
    job = submit(lab, f"--node ws2 --notify 'mail {SECRET}-d' -- train work=5 api_key={SECRET}-e", node="ws3")
    lab.wait(job)
    lab.until(lambda: lab.notifications)
    assert lab.run_of(job).environment["UNMARKED"] == f"{SECRET}-b"
    assert lab.notifications[0][:2] == (f"mail {SECRET}-d", "ada")
    assert lab.gpuco(f"show {job} --json").json["command"][-1] == f"api_key={SECRET}-e"
    assert SECRET.encode() not in all_that_the_account_has(lab)
    assert b"work=5" in all_that_the_account_has(lab)


def test_jobs_that_differ_only_in_a_secret_are_other_work(lab):
    lab.wait(submit(lab, f"-- train work=5 api_key={SECRET}-1"))
    assert not lab.gpuco(f"submit --cluster --skip-done -- train work=5 api_key={SECRET}-1").ids
    assert lab.gpuco(f"submit --cluster --skip-done -- train work=5 api_key={SECRET}-2").ids


def test_a_log_is_read_from_any_node_by_its_owner(lab):
    job = submit(lab, "--node ws3 -- train work=5 exit=1")
    lab.wait(job)
    Path(lab.nodes["ws3"].home.log_of(1, 1)).write_text('loading\nValueError: no "data"\n')
    for node in lab.nodes:
        assert lab.gpuco(f"logs {job}", node=node).out == 'loading\nValueError: no "data"\n'
    shown = lab.gpuco(f"show {job} --json", node="ws2").json
    assert (shown["error"], shown["last_lines"][0]) == ('ValueError: no "data"', "loading")
    assert 'ValueError: no "data"' in lab.gpuco("status --cluster", node="ws2").out


def test_an_edit_reaches_the_node_whether_the_job_waits_or_runs(lab):
    job = submit(lab, "--hold --time 1h -- train work=9000", node="ws2")
    lab.gpuco(f"edit {job} --gpus 2 --name big", node="ws3")
    lab.gpuco(f"release {job}")
    lab.wait(job, "running")
    assert len(lab.run_of(job).cards) == 2
    lab.gpuco(f"edit {job} --time 5m", node="ws3")
    view = lab.wait(job)
    assert (view["name"], view["reason_code"], round(view["run_s"], -2)) == ("big", "time_limit", 300)


def test_an_administrators_extension_holds_on_a_node_and_its_owner_cannot_undo_it(world):
    lab = world.start_lab(ADMINS + "jobs.max_time_s = 100")
    job = submit(lab, "--hold --node ws2 -- train work=300")
    assert "at most" in lab.gpuco(f"edit {job} --time 1h", status=2).err
    lab.gpuco(f"edit {job} --time 1h", user="ops", node="ws3")
    lab.gpuco(f"release {job}")
    lab.wait(job, "running")
    assert "administrator" in lab.gpuco(f"edit {job} --time 90s", status=1).err
    assert lab.wait(job)["state"] == "done"


def test_a_nodes_copy_of_a_job_is_changed_only_through_the_lab(lab):
    job = submit(lab, "--node ws2 -- train work=5 exit=1")
    lab.wait(job)
    assert f"the lab's job {job}" in lab.gpuco("retry --same-code ws2:1", status=2).err


def test_a_retry_runs_the_code_as_it_is_now_and_like_copies_a_job(lab):
    job = submit(lab, f"--node ws2 -- train work=5 exit=1 api_key={SECRET}", node="ws3")
    lab.wait(job)
    lab.repository.edit()
    lab.gpuco(f"retry {job}")
    lab.until(lambda: len(lab.runs_of(job)) == 2)
    assert [run.supervisor.edition for run in lab.runs_of(job)] == [1, 2]
    copy = lab.submit(f"--like {job}", node="ws2")
    lab.wait(copy)
    assert lab.gpuco(f"show {copy} --json").json["command"] == ["train", "work=5", "exit=1", f"api_key={SECRET}"]


def test_a_jobs_code_is_shown_on_another_node(lab):
    (lab.repository.root / "big.py").write_text("".join(f"x{n} = '{os.urandom(30).hex()}'\n" for n in range(3000)))
    job = submit(lab, "--node ws2 -- train work=5")
    assert lab.wait(job)["state"] == "done"
    lab.gpuco(f"show {job} --write-code copy", node="ws3")
    assert (lab.repository.root / "copy/big.py").read_text() == (lab.repository.root / "big.py").read_text()


def test_a_job_goes_only_where_its_files_are_the_same(lab):
    lab.nodes["ws1"].lacks = lab.nodes["ws3"].lacks = "its directory is another"
    first, second = (submit(lab, "--gpus 2 -- train work=60", node="ws2") for _ in range(2))
    assert [lab.wait(job)["node"] for job in (first, second)] == ["ws2", "ws2"]


def test_cards_that_are_named_are_those_of_the_node_where_it_was_typed(lab):
    job = submit(lab, "--on 1 -- train work=5", node="ws3")
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    other = submit(lab, "-- train work=5", node="ws2")
    assert [(lab.wait(each)["node"], list(lab.run_of(each).cards)) for each in (job, other)] == [
        ("ws3", [1]),
        ("ws2", [1]),
    ]


def test_a_job_across_nodes_finds_its_parts(lab):
    job = submit(lab, "--nodes 3 --gpus 2 -- train work=20", user="bob", node="ws3")
    assert lab.wait(job)["state"] == "done"
    runs = sorted(lab.runs_of(job), key=lambda run: run.environment["NODE_RANK"])
    master = f"192.0.2.{runs[0].machine.name[-1]}"
    assert [(run.user, run.environment["MASTER_ADDR"], len(run.cards)) for run in runs] == [("bob", master, 2)] * 3


def test_the_heads_config_holds_on_every_node_and_after_a_reload(lab):
    lab.reload(ADMINS + "jobs.max_time_s = 100\nnotify.jobs = 'mail'")
    lab.run_for(5)
    assert "at most" in lab.gpuco("submit --cluster --time 1h -- train work=5", node="ws3", status=2).err
    assert ["The lab's head sets" in lab.gpuco("config", node=node).err for node in ("ws1", "ws3")] == [False, True]
    lab.head.kill()
    lab.restart_agent("ws3")
    assert "ignored, since the lab's head" in (told := lab.reload("users.max_gpus = 7", node="ws3")).out + told.err
    lab.head.start()
    lab.run_for(5)
    job = submit(lab, "--node ws3 -- train work=500", user="eve")
    assert lab.wait(job)["reason_code"] == "time_limit"
    lab.until(lambda: lab.notifications)
    assert [each[:2] for each in lab.notifications] == [("mail", "eve")]


def test_an_administrators_cancel_names_them(lab):
    job = submit(lab, "--node ws2 -- train work=500")
    lab.wait(job, "running")
    lab.gpuco(f"cancel {job} --reason 'a deadline'", user="ops", node="ws3")
    lab.wait(job)
    assert {"ops", "deadline"} <= set(
        lab.gpuco(f"show {job} --json").json["reason"].replace(":", " ").replace("(", " ").replace(")", " ").split()
    )


def test_root_and_the_labs_account_submit_nothing_to_it(lab):
    assert "nothing as root" in lab.gpuco("submit --cluster -- train work=5", user="root", status=1).err
    assert "cannot use it" in lab.gpuco("submit --cluster --live-code -- train work=5", user="gpuco", status=1).err


def test_a_notification_is_sent_once_from_another_node_if_its_own_is_dead(lab):
    job = submit(lab, "--node ws1 --notify mail -- train work=60", node="ws2")
    lab.wait(job, "running")
    lab.crash_agent("ws2")
    lab.wait(job)
    lab.run_for(30)
    lab.start_agent("ws2")
    lab.run_for(30)
    assert [(line, user, told["GPUCO_JOB_ID"]) for line, user, told in lab.notifications] == [("mail", "ada", job)]


def test_a_groups_reservation_takes_a_member_who_has_never_been_on_that_node(lab):
    with mock.patch("grp.getgrgid", lambda gid: grp.struct_group((*users.group_by_gid(gid)[:3], []))):
        lab.admin("reserve 0 1 --group speech --for 1d", node="ws3")
        assert lab.wait(submit(lab, "--node ws3 -- train work=5", user="eve"), timeout_s=60)["state"] == "done"


def test_a_node_leaves_once_its_jobs_have_ended(lab):
    job = submit(lab, "--node ws3 -- train work=100")
    lab.wait(job, "running")
    with lab.logged_in("root", "ws3") as machine:
        assert call(machine.home, requests.LEAVE_LAB) == [job]
    assert "leaving" in lab.gpuco("submit --cluster --node ws3 -- train work=5", status=2).err
    assert lab.wait(job)["state"] == "done"
    lab.until(lambda: not os.path.exists(machine.home.lab_file), 30)
    lab.run_for(3)
    with lab.logged_in("ada") as first:
        assert [node["name"] for node in call(first.home.cluster(), requests.NODES)] == ["ws1", "ws2"]
    assert "is on ws3, which has left. Read it there, with `gpuco logs 1`" in lab.gpuco(f"logs {job}", status=1).err


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_node_leaves_though_its_release_or_the_reply_to_it_is_lost(lab, monkeypatch, has_arrived):
    ask, lost = Member.ask, []

    async def lose_the_first(member, request, *timeout_s, **arguments):
        if request != requests.RELEASE_NODE or lost:
            return await ask(member, request, *timeout_s, **arguments)
        lost.append(member.name)
        if has_arrived:
            await ask(member, request)
        raise OutOfReachError("it does not answer")

    monkeypatch.setattr(Member, "ask", lose_the_first)
    with lab.logged_in("root", "ws3") as machine:
        call(machine.home, requests.LEAVE_LAB)
    lab.until(lambda: not os.path.exists(machine.home.lab_file), 30)
    lab.run_for(3)
    assert lost == ["ws3"]
    with lab.logged_in("ada") as first:
        assert [node["name"] for node in call(first.home.cluster(), requests.NODES)] == ["ws1", "ws2"]


def test_a_user_is_told_the_id_that_works_without_the_head_or_on_other_nodes(lab):
    assert "On other nodes, write ws2:1." in lab.gpuco("submit --service -- serve", node="ws2").err
    job = submit(lab, "--node ws2 -- train work=900")
    lab.wait(job, "running")
    lab.head.kill()
    assert f"{job} is ws2:2" in lab.gpuco(f"cancel {job}", node="ws2", status=1).err
    lab.gpuco("cancel ws2:2", node="ws2")
    lab.head.start()
    assert lab.wait(job)["state"] == "cancelled"


def test_a_node_works_alone_only_while_the_head_is_down(lab):
    with lab.logged_in("root", "ws2") as machine:
        with pytest.raises(GpucoError, match="head answers"):
            call(machine.home, requests.WORK_ALONE)
        lab.head.kill()
        call(machine.home, requests.WORK_ALONE)
        with pytest.raises(HeadDownError):
            call(machine.home.cluster(), requests.PING)
        assert not machine.home.default_queue().is_lab
        lab.head.start()
        lab.timeline.run(5)
        assert machine.home.default_queue().is_lab


def test_why_a_job_waits_names_its_files_only_to_its_owner(lab):
    lab.nodes["ws1"].lacks = lab.nodes["ws3"].lacks = "no directory /data/private"
    lab.run_of(submit(lab, "--gpus 2 -- train work=9000", node="ws2"))
    submit(lab, "--gpus 2 -- train work=9000", node="ws2")  # this one may stand by on the node
    job = submit(lab, "-- train work=5", node="ws2")
    lab.run_for(5)
    for line in (f"why {job} --json", f"show {job} --json"):
        assert "/data/private" in lab.gpuco(line).out
        assert "/data/private" not in lab.gpuco(line, user="eve").out


@pytest.mark.parametrize("where", ["--node ws2", "--nodes 2"])
def test_a_nodes_words_for_a_job_are_as_private_as_there(lab, where):
    job = submit(lab, f"{where} -- train work=9000")
    lab.wait(job, "running")
    private = WordedReason("not_finite", "its loss has been nan since step 7")
    with mock.patch.object(NodeViews, "_reason", return_value=private):
        lab.timeline.run(5)
        assert "step 7" in lab.gpuco(f"show {job} --json").json["reason"]
        assert lab.gpuco(f"show {job} --json", user="eve").json["reason"].endswith(": its loss is not finite")


def test_an_edit_that_reached_only_the_node_can_be_repeated(lab):
    job = submit(lab, "--node ws2 --time 1h -- train work=9000")
    lab.wait(job, "running")
    with mock.patch("gpuco.queue.handlers.edit._apply_budgets", fail_on_the_head):
        lab.gpuco(f"edit {job} --time 2h", status=1)
    lab.gpuco(f"edit {job} --time 5m")
    assert lab.wait(job)["reason_code"] == "time_limit"


def fail_on_the_head(caller, *_):
    if not caller.from_lab:
        raise GpucoError("The disk is full.")


@pytest.mark.parametrize("damage", ["locked", "broken"])
def test_a_user_whose_store_of_code_fails_holds_up_nobody_else(lab, damage):
    lab.wait(submit(lab, "--node ws2 -- train work=5"))
    store = Path(lab.nodes["ws2"].home.code_of(users.UIDS["ada"]))
    with contextlib.ExitStack() as mend:
        if damage == "locked":
            fcntl.flock(mend.enter_context(opened(str(store), None, os.O_DIRECTORY)), fcntl.LOCK_EX)
        else:
            mend.callback((store / "packs").rename(store / "aside").rename, store / "packs")
        own, others = (submit(lab, "--node ws2 -- train work=5", user=user) for user in ("ada", "eve"))
        assert lab.wait(others, timeout_s=30)["state"] == "done"
        why = lab.gpuco(f"why {own} --json").json
        assert "store of code" in str(why["decisions"])
        assert len(why["decisions"]) < 10
    assert lab.wait(own)["state"] == "done"


@pytest.mark.parametrize("owner", ["gpuco", "ada"])
def test_a_user_whom_the_head_lacks_cannot_have_the_uid_of_one_that_it_has(lab, owner):
    caller = {"user": {"name": "postgres", "uid": users.UIDS[owner]}, "groups": []}
    with lab.logged_in("root"), pytest.raises(GpucoError, match=f"is {owner}'s"):
        call(lab.head.own_home, requests.PING, caller=caller)
