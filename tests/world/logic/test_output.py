"""The documented JSON."""

HOSTILE = "[red]x[/bold]\x1b]0;title\x07"
CONTRACT = {
    "id",
    "name",
    "user",
    "group",
    "node",
    "state",
    "exit_code",
    "attempts",
    "class",
    "gpus",
    "reason",
    "submitted_at",
    "started_at",
    "ended_at",
}


def test_json_keeps_to_the_contract(world):
    world.gpuco(["submit", "--name", HOSTILE, "--", "train", "work=1"])
    world.gpuco("wait 1")
    job = world.gpuco("show 1 --json").json
    assert set(job) >= CONTRACT
    assert (job["name"], job["submitted_at"] <= job["started_at"] <= job["ended_at"]) == (HOSTILE, True)
    assert (world.gpuco("queue --json").json, world.gpuco("queue --all --json").json) == ([], [job])
    card = world.gpuco("gpus --json").json[0]
    assert set(card) >= {"index", "uuid", "temperature_c", "power_w", "sm_clock_mhz", "state"}
