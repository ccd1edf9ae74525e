"""Who may do what on a shared node. ada and bob are of the group vision, and ops is an administrator."""

import pytest

from tests.world import terminal

ENDLESS, SHORT = "-- train work=inf", "-- evaluate work=2"


def config(text=""):
    return f'[users]\nadmin_group = "admins"\n{text}'


def states(world):
    return [job["state"] for job in world.gpuco("queue --all --json").json]


def seen_by(world, user, *lines):
    return "".join(world.gpuco(line, user).out for line in lines)


def refusal(world, line, user="ada", status=1):
    command = world.gpuco(line, user, status=status)
    return command.out + command.err


def test_only_the_owner_or_an_admin_changes_a_job_and_only_an_admin_the_node(world):
    job = world.start(config()).submit(f"--hold --group hers {SHORT}")
    for verb in ("cancel", "hold", "release", "retry", "clean", "edit --gpus 2"):
        assert "Not yours" in refusal(world, f"{verb} {job}", "bob")
    world.gpuco(f"submit --group g1 {SHORT}", "bob", status=2)
    world.gpuco("cancel --all", "bob")
    reserved = ("drain", "resume", "policy cool", "agent --stop", "agent --reload")
    for line in (*reserved, f"submit --priority 1 {SHORT}", f"edit {job} --priority 1"):
        assert "Only an administrator" in refusal(world, line)
    world.gpuco(f"edit {job} --priority -1")
    world.gpuco(f"edit {job} --priority 5", "ops")
    world.gpuco("drain 0", "ops")
    assert (world.show(job)["state"], world.show(job)["priority"]) == ("held", 5)
    world.gpuco(f"cancel {job}", "ops")
    assert states(world) == ["cancelled"]


def test_a_group_and_limits_say_who_may_run_how_much(world):
    world.start(config('submit_group = "vision"\nmax_gpus = 1\nmax_queued = 3\n[users.limits.ops]\nmax_gpus = 2\n'))
    assert "Only the group" in refusal(world, f"submit {SHORT}", "eve")
    assert "at most 1 GPU" in refusal(world, f"submit --gpus 2 {SHORT}", status=2)
    world.wait(world.submit(f"--gpus 2 {SHORT}", user="ops"))
    world.gpuco(f"submit --array 1-3 {ENDLESS}")
    world.run_for(20)
    assert states(world) == ["done", "running", "queued", "queued"]
    assert "at most 1 GPU" in world.show(3)["reason"]
    assert "3 jobs waiting" in refusal(world, f"submit --array 1-2 {SHORT}")


def test_five_thousand_jobs_do_not_shut_out_one(world):
    """The oracle would list them all after each command, so it hears of none."""
    world.start(config())

    def run(user, line):
        with world.logged_in(user):
            status, out, _ = terminal.run(line.split())
        assert status == 0
        return out

    run("ada", "submit --estimate 1h --array 1-5000 -- train work=20")
    job = int(run("bob", f"submit --estimate 1h {SHORT}"))
    run("bob", f"wait {job}")
    assert world.runs.index(world.run_of(job)) == 2
    assert "its user had used fewer cards" in run("bob", f"why {job}")
    assert run("ada", "profiles export --json") != run("bob", "profiles export --json")


def test_users_share_a_card_only_if_allowed(world):
    world.start(config())
    for user in ("ada", "bob"):
        world.submit(f"--gpus 0.25 --on 0 {ENDLESS} load=light", user=user)
    world.run_for(20)
    assert "another user's" in world.show(2)["reason"]
    world.reload(config("share_cards = true\n"))
    world.run_for(5)
    assert states(world) == ["running", "running"]


@pytest.mark.parametrize("where", ["", "--cluster --node ws1"])
def test_a_line_of_shell_is_not_shown_to_others_as_the_jobs_name(world, where):
    world.start(config(), nodes=2)
    world.wait(world.submit(f"{where} --shell -- 'TOKEN=hush train work=2'"))
    assert "hush" in world.gpuco("show 1").out
    assert "hush" not in seen_by(world, "bob", "queue --all --json", "why 1")


def test_an_administrator_edits_by_the_owners_limits_and_may_extend_a_job(world):
    world.start(config("max_gpus = 1\n[users.limits.ada]\nmax_gpus = 2\nmax_time_s = 3600\n"))
    job = world.submit(f"--gpus 2 --hold {ENDLESS}")
    assert "users.limits.ada.max_time_s" in refusal(world, f"edit {job} --time 2h", status=2)
    world.gpuco(f"edit {job} --time 2h --reason 'a deadline'", "ops")
    world.gpuco(f"edit {job} --name mine")
    world.gpuco(f"release {job}")
    world.run_of(job)
    assert world.show(job)["request"]["time_limit_s"] == 7200
    assert "edited by ops (a deadline)" in world.gpuco(f"why {job}").out


def test_what_an_administrator_does_to_a_users_jobs_is_signed_for_the_owner_alone(world):
    world.start(config())
    running, waiting = world.submit(f"--gpus 2 {ENDLESS}"), world.submit(SHORT)
    bobs = world.submit(f"--hold {SHORT}", user="bob")
    assert [job["id"] for job in world.gpuco("queue --json --user ada", "bob").json] == [running, waiting]
    assert "administrator" in refusal(world, "cancel --user ada", "bob")
    world.gpuco("hold --user ada --reason secret", "ops")
    assert "administrator" in refusal(world, f"release {waiting}")
    world.gpuco("cancel --user ada --reason secret", "ops")
    for job in (running, waiting):
        assert world.wait(job)["reason"] == "cancelled by ops (secret)"
        assert "secret" not in seen_by(world, "bob", f"why {job}", "history", "why")
    assert world.state(bobs) == "held"


def test_an_owner_cannot_undo_a_hold_or_keep_an_extension_by_a_retry(world):
    world.start(config("max_running = 0\n[jobs]\nmax_time_s = 3600\n"))
    held, extended = (world.submit(f"--hold {ENDLESS}") for _ in range(2))
    world.gpuco(f"hold {held}", "ops")
    world.gpuco(f"edit {extended} --time 30d", "ops")
    world.gpuco("release --all")
    assert states(world) == ["held", "queued"]
    world.gpuco("cancel --all")
    assert "administrator" in refusal(world, f"retry {held}")
    world.gpuco(f"retry {extended}")
    world.reload(config("[jobs]\nmax_time_s = 3600\n"))
    world.run_of(extended)
    assert world.show(extended)["request"]["time_limit_s"] == 3600


def test_a_groups_reservation_and_a_groups_project_are_for_its_members(world):
    world.start(config('[projects.vision]\ngroup = "vision"\n'))
    assert "not in the project" in refusal(world, "submit --project vision train", "eve", status=2)
    assert "administrator" in refusal(world, "reserve --group vision --for 1d")
    world.gpuco("reserve --group vision --for 1d", "ops")
    eves = world.submit(SHORT, user="eve")
    assert world.wait(world.submit(f"--project vision {SHORT}"))["state"] == "done"
    assert "reserved for the group vision" in world.show(eves)["reason"]
