"""Jobs across nodes. tests/cluster has those that need real files or a real network."""

import json

import pytest

LONG = "-- train work=5000"
SHORT = "-- train work=3"


def start(world, settings=""):
    world.start(f"[cluster]\n{settings}", nodes=2, system=False)


def submit(world, line):
    return world.submit(f"--nodes 2 {line}")


def ranks(world, job):
    """Return the rank of each part that has run."""
    return sorted(run.rank for run in world.runs_of(job))


def running_parts(world, job):
    world.until(lambda: sum(run.is_alive for run in world.runs_of(job)) == 2, timeout_s=600)
    world.run_for(5)
    return sorted(world.runs_of(job)[-2:], key=lambda run: run.rank)


def queue_of(world, node):
    return world.gpuco("queue --json", node=node).json


def holds_cards(world, node):
    return any(job["origin"] and job["state"] == "running" for job in queue_of(world, node))


def ended(world, job):
    """Return its JSON, once it has ended and has left nothing on any node."""
    world.wait(job)
    world.run_for(5)
    assert [queue_of(world, node) for node in world.nodes] == [[], []]
    return world.show(job)


def test_each_part_is_told_how_to_meet_the_others_and_it_is_one_job(world):
    start(world)
    view = ended(world, job := submit(world, f"--gpus 2 {SHORT}"))
    names = ("PET_NODE_RANK", "PET_NNODES", "MASTER_ADDR", "MASTER_PORT", "PET_NPROC_PER_NODE", "CUDA_VISIBLE_DEVICES")
    told = {run.machine.name: [run.environment[name] for name in names] for run in world.runs}
    meeting = ["192.0.2.1", "12001"]
    assert told == {"ws1": ["0", "2", *meeting, "2", "0,1"], "ws2": ["1", "2", *meeting, "2", "0,1"]}
    assert {run.environment["NCCL_SOCKET_IFNAME"] for run in world.runs} == {"=eth0"}
    assert (view["state"], view["exit_code"], len(view["attempts"])) == ("done", 0, 1)
    assert [(part["node"], part["gpus"]) for part in view["parts"]] == [("ws1", [0, 1]), ("ws2", [0, 1])]
    assert "2 GPUs on each of 2 nodes" in world.gpuco(f"show {job}").out
    assert "the network should add" in world.gpuco(f"why {job}").out
    stats = world.gpuco("stats --cluster --json").json
    assert [card["gpu"] for card in stats["card"]] == ["ws1:0", "ws1:1", "ws2:0", "ws2:1"]
    assert stats["user"][0]["gpu_hours"] == pytest.approx(view["gpu_hours"], rel=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_rival_jobs_run_once_each_over_channels_that_misbehave(world, seed):
    world.seed = seed
    start(world, "lease_s = 300\nlost_after_s = 600\nhold_s = 600")  # a lost message takes ten seconds to notice
    jobs = world.gpuco("submit --nodes 2 --array 1-4 --hold --gpus 2 -- train work=5 index={i}").ids
    for node in world.nodes.values():
        node.channel.disturb(0.3)
    world.gpuco(["release", *jobs])
    world.until(lambda: world.runs)
    world.head.restart()
    assert [world.wait(job)["state"] for job in jobs] == ["done"] * 4
    assert [ranks(world, job) for job in jobs] == [[0, 1]] * 4


def test_a_failed_part_ends_the_others_and_a_retry_runs_them_all(world):
    start(world)
    job = submit(world, f"--retries 1 {LONG} prints=0")
    for _ in range(2):
        other, failing = running_parts(world, job)
        failing.fail(3, "oops")
        world.until(lambda other=other: not other.is_alive, timeout_s=5)
    view = ended(world, job)
    assert (view["state"], view["exit_code"], view["last_lines"], len(view["attempts"])) == ("failed", 3, ["oops"], 2)
    assert view["reason"].startswith("on ws2: ")
    assert ranks(world, job) == [0, 0, 1, 1]
    assert "[ws2] oops" in world.gpuco(f"logs --attempt 1 {job}").out


def test_no_part_runs_until_all_can_and_cards_are_not_held_meanwhile(world):
    start(world)
    world.submit("--gpus 2 -- tune work=15", node="ws2")
    job = submit(world, f"--gpus 2 {LONG}")
    world.run_for(10)
    view = world.show(job)
    assert (view["state"], "waiting until all its nodes" in view["reason"]) == ("queued", True)
    assert [len(queue_of(world, node)) for node in world.nodes] == [0, 2]
    world.gpuco(f"hold {job}")
    world.run_for(5)
    assert len(queue_of(world, "ws2")) == 1
    world.gpuco(f"release {job}")
    running_parts(world, job)
    listed = world.gpuco("queue --cluster").out
    assert ("ws1:0" in listed, "ws2:1" in listed, ranks(world, job)) == (True, True, [0, 1])
    world.gpuco(f"cancel {job}")
    assert ended(world, job)["state"] == "cancelled"


def test_a_part_gives_its_cards_back_if_another_is_kept_waiting(world):
    start(world, "hold_s = 3")
    world.submit("--gpus 2 -- tune work=8", node="ws2")
    job = submit(world, f"--gpus 2 {SHORT}")
    world.run_for(5)
    assert len(queue_of(world, "ws2")) == 2
    late = world.run_of(world.submit("--gpus 2 -- evaluate work=5000", node="ws1"))
    world.run_for(20)
    assert "released its GPUs" in world.gpuco(f"why {job}").out
    assert (holds_cards(world, "ws2"), ranks(world, job)) == (False, [])
    late.finish()
    assert (ended(world, job)["state"], ranks(world, job)) == ("done", [0, 1])


def test_a_stream_of_small_jobs_does_not_starve_it(world):
    start(world)
    world.submit("--gpus 2 --estimate 10m -- tune work=25 prints=0", node="ws2")
    job = submit(world, f"--gpus 2 {LONG}")
    world.run_for(5)
    behind = world.submit("--cluster --estimate 1h --priority -1 -- serve work=3600")
    world.run_for(5)
    assert f"kept clear for job {job}" in world.show(behind)["reason"]
    assert world.wait(world.submit("--cluster --time 1m -- evaluate work=5"), timeout_s=30)["state"] == "done"
    running_parts(world, job)
    assert world.runs_of(behind) == []


def test_a_lost_coordinator_frees_held_cards_and_the_job_runs_once_it_is_back(world):
    start(world, "lease_s = 10")
    scripted = world.nodes["ws2"].channel.scripted
    scripted["submit"] = ["request lost"] * 10_000
    job = submit(world, SHORT)
    world.run_for(3)
    assert holds_cards(world, "ws1")
    world.head.kill()
    world.run_for(12)
    assert (holds_cards(world, "ws1"), world.runs) == (False, [])
    scripted.clear()
    world.head.start()
    assert (ended(world, job)["state"], ranks(world, job)) == ("done", [0, 1])


def test_a_running_job_outlives_its_coordinator_and_its_agents(world):
    start(world, "lease_s = 3")
    running_parts(world, job := submit(world, "-- train work=20"))
    world.head.kill()
    for node in world.nodes:
        world.restart_agent(node)
    world.run_for(10)
    world.head.start()
    assert (ended(world, job)["state"], ranks(world, job)) == ("done", [0, 1])


@pytest.mark.parametrize("cause", ["limit", "urgent job"])
def test_all_parts_save_and_the_whole_is_queued_again(world, cause):
    start(world)
    flags = "--time 1h --requeue-at-limit" if cause == "limit" else ""
    parts = running_parts(world, job := submit(world, f"--gpus 2 --checkpoint USR1 {flags} {LONG} saves=USR1"))
    if cause == "limit":
        world.gpuco(f"edit {job} --time 30s")
    else:
        world.submit("--priority 9 -- evaluate work=5", node="ws2")
    world.until(lambda: not any(part.is_alive for part in parts), timeout_s=120)
    for part in running_parts(world, job):
        part.finish()
    view = ended(world, job)
    assert (view["state"], len(view["attempts"])) == ("done", 2)
    assert [part.has_saved for part in parts] == [True, True]


@pytest.mark.parametrize(("signal", "counts", "attempts"), [("TERM", (None, 10), 1), ("USR1", (10, 9), 2)])
def test_one_parts_count_shows_that_the_whole_has_finished_after_its_signal(world, signal, counts, attempts):
    start(world)
    flags = "--time 30s --requeue-at-limit" + (" --checkpoint USR1" if signal == "USR1" else "")
    parts = running_parts(world, job := submit(world, f"{flags} -- train work=inf saves={signal} save=4"))
    world.until(lambda: any(part.is_saving for part in parts))
    for part, count in zip(parts, counts, strict=True):
        part.print(f"Epoch {count}/10 loss=0.1" if count else "saving")
        part.has_finished = True
    world.until(lambda: not any(part.is_alive for part in parts))
    for part in running_parts(world, job) if attempts == 2 else ():
        part.finish()
    view = ended(world, job)
    assert (view["state"], view["reason_code"], len(view["attempts"])) == ("done", "finished", attempts)


def test_servers_take_no_card_and_end_with_the_workers(world):
    start(world)
    view = ended(world, submit(world, f"--servers 1 {SHORT}"))
    assert view["state"] == "done"
    assert [(part["role"], len(part["gpus"])) for part in view["parts"]] == [("worker", 1)] * 2 + [("server", 0)]
    configs = [json.loads(run.environment["TF_CONFIG"]) for run in sorted(world.runs, key=lambda run: run.rank)]
    assert [config["task"]["type"] for config in configs] == ["worker", "worker", "ps"]
    assert len({*configs[0]["cluster"]["worker"], *configs[2]["cluster"]["ps"]}) == 3


def test_what_cannot_be_done_is_refused(world):
    start(world)
    refusals = {
        "--nodes 3": "needs 3 nodes, and only 2",
        "--nodes 2 --gpus 0.5": "whole cards",
        "--nodes 2 --node ws1": "for a job on one node",
        "--nodes 2 --preemptible": "cannot be paused",
        "--cluster --traffic 1G": "Add --nodes",
    }
    for flags, words in refusals.items():
        assert words in world.gpuco(f"submit {flags} -- train", status=2).err


def test_traffic_is_learned(world):
    start(world)
    ended(world, first := submit(world, SHORT))
    ended(world, second := submit(world, SHORT))
    assert ["as measured" in world.gpuco(f"why {job}").out for job in (first, second)] == [False, True]


def test_a_part_that_only_lost_its_peer_is_not_the_first_cause(world):
    start(world)
    bystander, culprit = running_parts(world, job := submit(world, LONG))
    bystander.fail(2, "RuntimeError: Connection closed by peer")
    world.run_for(5)
    assert [part["state"] for part in world.show(job)["parts"]] == ["failed", "running"]
    culprit.fail(3)
    assert ended(world, job)["exit_code"] == 3


def test_an_urgent_job_takes_the_place_of_one_that_stands_by(world):
    start(world)
    world.submit("--gpus 2 -- tune work=25", node="ws2")
    low = submit(world, f"--gpus 2 --priority -5 {LONG}")
    world.run_for(10)
    assert world.show(low)["remote_id"]
    urgent = submit(world, "--gpus 2 -- evaluate work=5")
    world.run_for(10)
    assert world.show(urgent)["remote_id"]
    assert world.wait(urgent, timeout_s=100)["state"] == "done"


def test_nothing_is_kept_clear_for_a_job_whose_node_is_drained(world):
    start(world)
    world.submit("--gpus 2 -- tune work=5000", node="ws2")
    job = submit(world, f"--gpus 2 {LONG}")
    world.run_for(10)
    assert world.show(job)["remote_id"]
    world.admin("drain", node="ws2")
    assert world.wait(world.submit("--cluster --estimate 10d -- evaluate work=5"), timeout_s=60)["state"] == "done"


def test_an_edit_that_no_node_could_meet_is_refused(world):
    start(world)
    job = submit(world, "--gpus all --hold -- train")
    assert "this node has 2" in world.gpuco(f"edit {job} --gpus 3", status=2).err
    assert world.show(job)["request"]["gpus"] == 2


def nodes_of(world, job):
    return sorted(run.machine.name for run in world.runs_of(job))


def test_a_nodelist_picks_the_nodes_and_exclude_keeps_off_them(world):
    world.start("", nodes=3, system=False)
    for options, nodes in {
        "--nodelist ws[2-3]": ["ws2", "ws3"],
        "--nodelist ws3": ["ws3"],
        "--nodes 2 --nodelist ws3 --exclude ws1": ["ws2", "ws3"],
        "--exclude ws[1-2],gone": ["ws3"],
        "--nodes 2 --servers 1 --exclude ws1": ["ws2", "ws2", "ws3"],
    }.items():
        world.wait(job := world.submit(f"{options} {SHORT}"))
        assert nodes_of(world, job) == nodes, options
    world.wait(job := world.submit(f"--nodes 1 --nodelist ws1,ws3 {SHORT}"))
    assert nodes_of(world, job) in (["ws1"], ["ws3"])


def test_a_job_waits_for_a_listed_node_though_enough_others_are_free(world):
    world.start("", nodes=3, system=False)
    world.submit("--node ws3 --gpus 2 -- train work=100")
    world.run_for(5)
    job = world.submit(f"--nodes 2 --nodelist ws3 {SHORT}")
    world.run_for(30)
    assert not world.runs_of(job)
    world.wait(job)
    assert "ws3" in nodes_of(world, job)
    assert "taken back" not in world.gpuco(f"why {job}").out


def test_a_copy_takes_as_many_of_the_listed_nodes(world):
    start(world)
    job = world.submit(f"--nodes 1 --nodelist ws[1-2] {SHORT}")
    request = world.show(world.submit(f"--like {job}"))["request"]
    assert (request["nodes"], request["nodelist"]) == (1, ["ws1", "ws2"])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--nodes 2 --nodelist ws9", "ws9, which is no node of the cluster"),
        ("--nodelist ws[2-1]", "is no list of hosts"),
        ("--nodelist ws1 --exclude ws1", "ws1 is in both"),
        ("--nodelist ws1 --node ws1", "--node names its one node"),
        ("--nodes 2 --exclude ws1", "needs 2 nodes, and only 1"),
    ],
)
def test_a_list_of_nodes_that_cannot_be_met_is_refused(world, options, problem):
    start(world)
    assert problem in world.gpuco(f"submit {options} {SHORT}", status=2).err


def test_a_command_that_picks_cards_cannot_have_servers(world):
    world.start(nodes=2)
    line = "submit --cluster --gpus 2 --servers 1 -- env CUDA_VISIBLE_DEVICES=0 train"
    assert "a server runs it with none" in world.gpuco(line, status=2).err
