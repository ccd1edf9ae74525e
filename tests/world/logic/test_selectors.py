"""Words such as lr=0.1 narrow the jobs that the other words name."""

import pytest

import gpuco

SWEEP = "--param lr=0.1,0.001 --param seed=1..3 -- train work=1 {lr} {seed}"


def listed(world, words, **options):
    return [job["id"] for job in world.gpuco(f"queue --all --json {words}", **options).json]


def refusal(world, line, **options):
    return world.gpuco(line, status=2, **options).err


def test_each_name_narrows_and_each_value_widens(world):
    world.gpuco(f"submit --hold {SWEEP}")
    world.gpuco("submit --hold --param 'size=[64,64],a b,x\\,y,12345678901234567890,12345678901234567891' -- train")
    for words, ids in {
        "g1 lr=1e-3": [4, 5, 6],
        "seed=1,2 g1": [1, 2, 4, 5],
        "g1 seed=1 seed=03 lr=.10": [1, 3],
        "2-5 seed=2..3": [2, 3, 5],
        "'g1 lr=0.1,seed=2'": [2],
        "g1 g2 lr=0.01..1": [1, 2, 3],
        "@ 'size=[64,64],a b'": [7, 8],
        "'g1 lr=0.1' '4-6 seed=2' 7": [1, 2, 3, 5, 7],
        "'g1 lr=0.1' 4-6 seed=2": [2, 5],
        "1 4-6 seed=1": [1, 4],
        "--group g2 size=x,y": [9],
        "g2 size=12345678901234567891": [11],
    }.items():
        assert listed(world, words) == ids, words


def test_commands_change_only_the_selected_jobs(world):
    world.gpuco(f"submit --hold {SWEEP}")
    world.gpuco("cancel g1 lr=0.1 seed=2,3")
    world.gpuco("retry g1 seed=3")
    world.gpuco("release g1 lr=0.001 seed=1")
    after = world.submit("--after 'g1 lr=0.001 seed=1' -- train work=1")
    assert [job["id"] for job in world.gpuco("wait --json g1 lr=0.001 seed=1").json] == [4]
    assert world.wait(after)["state"] == world.wait(3)["state"] == "done"
    assert [world.state(job) for job in range(1, 7)] == ["held", "cancelled", "done", "done", "held", "held"]


def test_a_command_for_one_job_needs_one_match(world):
    world.gpuco(f"submit --hold {SWEEP}")
    assert world.gpuco("show g1 lr=0.001 --json seed=2").json["id"] == 5
    assert "Job 5 has not started" in world.gpuco("logs seed=2 g1 lr=0.001").err
    assert "3 jobs (1-3), and this takes one. Add a value of seed." in refusal(world, "logs g1 lr=0.1")
    assert "unrecognized arguments: 2" in refusal(world, "logs 1 2")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("g1 rate=0.1", "no parameter 'rate'. They have lr, seed."),
        ("g1 lr=0.1,0.5", "has lr=0.5. Their values of lr are 0.1, 0.001."),
        ("g1 seed=", "Their values of seed are 1, 2, 3."),
        ("1 g1 lr=0.001", "You named job 1, and lr=0.001 would leave it out"),
        ("@ g1 lr=0.1", "You named job 7"),
        ("'g1 lr=0.1' lr=0.001", "Their values of lr are 0.1."),
        ("1-4 lr=0.001 seed=2", "has lr=0.001 and seed=2. Of those that are left, the values of seed are 1."),
        ("7 lr=0.1", "They have none"),
        ("lr=0.1", "Put a group, a range or @ in front"),
        ("seed=1,2", "Put a group, a range or @ in front"),
    ],
)
def test_what_matches_nothing_changes_nothing(world, words, error):
    world.gpuco(f"submit --hold {SWEEP}")
    world.submit("--hold -- train")
    assert error in refusal(world, f"cancel {words}")
    assert {world.state(job) for job in range(1, 8)} == {"held"}


def test_a_name_with_an_equals_sign_still_names_its_job(world):
    world.gpuco(f"submit --hold {SWEEP}")
    for name in ("lr=0.1", "'run a=1, b=2'", "a=1,b=2", "plain", "a=1"):
        world.submit(f"--hold --name {name} -- train")
    assert [listed(world, words) for words in ("lr=0.1", "'run a=1, b=2'", "a=1,b=2")] == [[7], [8], [9]]
    assert listed(world, "lr=0.1 a=1") == [7, 11]
    assert listed(world, "plain 'run a=1, b=2'") == [8, 10]
    assert listed(world, "g1 lr=0.1") == [1, 2, 3]
    assert world.gpuco("show --json 'run a=1, b=2'").json["id"] == 8


@pytest.mark.parametrize("name", ["lr={rate}", "lr={rate} n=1"])
def test_beside_a_group_it_is_no_name(world, name):
    world.gpuco(f"submit --hold --param rate=0.1,0.01 --name '{name}' -- train {{rate}}")
    assert "no parameter 'lr'. They have rate." in refusal(world, f"cancel g1 '{name.format(rate=0.1)}'")
    assert [world.state(job) for job in (1, 2)] == ["held", "held"]


def test_the_very_text_goes_before_an_equal_number(world):
    world.gpuco("submit --hold --param v=3.1,3.10,3.11 -- train {v}")
    assert [listed(world, f"g1 v={v}") for v in ("3.10", "3.1,3.11", "3.100")] == [[2], [1, 3], [1, 2]]


def test_each_dependency_is_resolved_by_itself(world):
    world.submit("--hold -- train")
    for _ in range(2):
        world.gpuco("submit --hold --param lr=0.1,0.01 -- train {lr}")
    for option in ("--after", "--after-any"):
        job = world.submit(f"{option} 1 {option} 'g1 lr=0.1' {option} 'g2 lr=0.01' {option} g2 -- train")
        assert set(world.show(job)["after"]) == {"1", "2", "5", "g2"}
    assert "Put a group" in refusal(world, "submit --after g1 --after lr=0.1 -- train")
    assert [change["id"] for change in world.gpuco("cancel --json 'g1 lr=0.1' 'g2 lr=0.01'").json] == [2, 5]
    with world.logged_in("ada"):
        assert [job.id for job in gpuco.Client().wait(["g1 lr=0.1", "g2 lr=0.01"], timeout=60)] == [2, 5]


def test_wait_does_not_pass_over_a_job_that_is_named(world):
    world.submit("--name prepare -- train work=1 exit=1")
    world.gpuco("submit --param lr=0.1,0.01 -- train work=1 {lr}")
    for job in (1, "prepare"):
        assert "as in `1 'GROUP lr=0.1'`" in refusal(world, f"wait {job} g1 lr=0.1")
        assert "Job 1 (prepare) failed" in world.gpuco(f"wait {job} 'g1 lr=0.1'", status=1).err


def test_a_removed_run_that_was_stopped_early_is_no_failure(world):
    world.start(cards=1).gpuco("submit --stop-early loss:min --param seed=1..7 -- train work=100 seed={seed}")
    world.gpuco("wait g1")
    assert world.show(7)["reason_code"] == "stopped_early"
    world.gpuco("clean 7")
    assert [job["id"] for job in world.gpuco("wait --json g1 seed=1").json] == [1]


def test_several_queues_count_as_one(world):
    world.start(nodes=2)
    world.gpuco("submit --hold --param lr=0.1,0.01 --param v=3.1 -- train {lr} {v}")
    world.gpuco("submit --hold --cluster --param lr=0.5,0.01 --param v=3.10 -- train {lr} {v}")
    assert listed(world, "g1 cg1 lr=0.1,0.5") == [1, "c1"]
    assert listed(world, "ws1:g1 cg1 lr=0.1,0.5") == ["ws1:1", "c1"]
    with world.logged_in("ada"):
        gpuco.Client().hold(["g1", "cg1", "lr=0.5"])
        gpuco.Client().hold(["g1 lr=0.1", "cg1 lr=0.5"])
    assert listed(world, "g1 cg1 v=3.10") == ["c1", "c2"]
    assert listed(world, "g1 'cg1 lr=0.01'") == [1, 2, "c2"]
    assert "values of lr are 0.1, 0.01, 0.5." in refusal(world, "cancel g1 cg1 lr=0.1,7")
    assert "You named job c1" in refusal(world, "cancel g1 c1 lr=0.1")
    for words in ("'g1 lr=0.1' 'cg1 lr=0.1'", "'g1 lr=0.1' c9"):
        refusal(world, f"cancel {words}")
    assert world.state(1) == "held"
    assert [change["id"] for change in world.gpuco("cancel --json g1 cg1 lr=0.1").json] == [1]
    assert [run["id"] for run in world.gpuco("results --json g1 cg1 lr=0.5").json] == ["c1"]
    world.gpuco("clean 1")
    assert "Job 1 did not succeed" in refusal(world, "wait g1 cg1 lr=0.5")


def test_no_answer_tells_of_another_users_parameters_or_of_a_secret(world):
    world.gpuco("submit --hold --param token=hunter2hunter2,none --param lr=0.1 -- train", user="bob")
    right, wrong = (refusal(world, f"queue g1 lr={value}", user="eve") for value in ("0.1", "0.2"))
    assert right == wrong == refusal(world, "queue g1 wd=1", user="eve").replace("wd", "lr")
    assert "private" in right
    assert listed(world, "g1 token=none", user=world.node.agent_user) == [2]
    assert "hunter2" not in refusal(world, "queue g1 token=other", user="bob")


def test_a_removed_failure_does_not_pass_for_a_success(world):
    world.gpuco("submit --param code=0,1 -- train work=1 exit={code}")
    world.gpuco("wait g1", status=1)
    world.gpuco("wait g1 code=0")
    world.gpuco("clean g1 code=1")
    assert "Job 2 did not succeed" in refusal(world, "wait g1 code=0")


def test_they_go_to_the_queue_that_has_the_jobs(world):
    world.start(nodes=2)
    world.gpuco(f"submit --hold {SWEEP}")
    world.gpuco(f"submit --hold --cluster {SWEEP}")
    assert listed(world, "g1 cg1 lr=0.1 seed=1,2") == [1, 2, "c1", "c2"]
    assert listed(world, "ws1:g1 seed=3") == ["ws1:3", "ws1:6"]
    assert [change["id"] for change in world.gpuco("cancel --json @ lr=0.001 seed=2,3").json] == ["c5", "c6"]
    assert "Job c5" in world.gpuco("logs cg1 lr=0.001 seed=2").err
    assert [world.gpuco(f"{verb} --json cg1 lr=0.1 seed=2").json["id"] for verb in ("show", "why")] == ["c2", "c2"]
    waited = world.gpuco("wait --json cg1 lr=0.001 seed=2,3", status=1).json
    assert [job["id"] for job in waited] == ["c5", "c6"]
    with world.logged_in("ada"):
        assert [job.id for job in gpuco.Client().wait(["cg1", "lr=0.001", "seed=2,3"])] == ["c5", "c6"]
        assert gpuco.Client().show("cg1 lr=0.1 seed=3").id == "c3"


def test_jobs_that_were_submitted_one_by_one_are_selected_by_their_arguments(world):
    for words in ("--lr 0.1", "--lr=0.02", "--lr 0.1 --lr 0.02"):
        world.submit(f"--hold -- train {words}")
    assert [job["id"] for job in world.gpuco("queue 1-3 lr=2e-2 --json").json] == [2, 3]
