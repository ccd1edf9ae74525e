"""Jobs that share a card, give way to others, or are held under a temperature."""

import dataclasses

import pytest


@pytest.fixture
def one_card(world):
    return world.start(cards=1, system=False)


def train(world, vram_mib, options="", **unforeseen):
    """All runs are equal in gpuco's eyes. What differs comes from a file that it cannot know of."""
    job = world.submit(f"{options} -- train work=30 load=light vram={vram_mib}")
    if unforeseen:
        run = world.run_of(job)
        run.behaviour = dataclasses.replace(run.behaviour, **unforeseen)
    return job


def starve_by_sharing(world, options="", vram=9216, **unforeseen):
    """Return a job that goes on, and one that ran out of memory beside it."""
    world.wait(train(world, 4096))
    partner = train(world, 4096, work=2000)
    world.run_for(20)
    return partner, train(world, 4096, options, vram=vram, **unforeseen)


def test_jobs_share_once_a_run_has_shown_their_memory_and_the_plan_says_when(one_card):
    one_card.wait(train(one_card, 5120))
    jobs = [train(one_card, 5120, work=2000), train(one_card, 5120, work=2000), train(one_card, 5120)]
    one_card.run_for(10)
    assert [one_card.state(job) for job in jobs] == ["running", "running", "queued"]
    assert "free beside what is set aside for jobs 2, 3" in one_card.gpuco("why 4").out
    assert [job["id"] for job in one_card.gpuco("plan --json").json["jobs"]] == [2, 3, 4]
    assert "|2" in one_card.gpuco("plan").out
    assert "starts in" in one_card.gpuco("queue").out


def test_a_job_that_sharing_starved_of_memory_runs_again_alone_with_a_log_for_each_attempt(one_card):
    partner, victim = starve_by_sharing(one_card)
    one_card.run_for(60)
    assert (one_card.state(victim), len(one_card.runs_of(victim))) == ("queued", 1)
    one_card.gpuco(f"cancel {partner}")
    assert one_card.wait(victim)["state"] == "done"
    assert "out of memory" in one_card.gpuco(f"logs {victim} --attempt 1").out
    assert "Epoch 20/20" in one_card.gpuco(f"logs {victim}").out


def test_a_job_that_may_not_run_again_names_the_sharing_and_its_retry_runs_alone(one_card):
    _, victim = starve_by_sharing(one_card, "--no-requeue")
    assert "on a card that gpuco shared" in one_card.wait(victim)["reason"]
    one_card.gpuco(f"retry {victim}")
    assert (one_card.show(victim)["state"], one_card.show(victim)["request"]["exclusive"]) == ("queued", True)


@pytest.mark.parametrize("late", [{"work": 20}, {"work": 140, "prints": 0}], ids=["a metric", "over a minute"])
def test_a_job_that_has_done_work_fails_and_names_the_sharing(one_card, late):
    _, victim = starve_by_sharing(one_card, vram=4096, grows=5120, **late)
    view = one_card.wait(victim)
    assert (view["reason_code"], view["likely_cause"]) == ("out_of_memory_shared", "gpu_memory")
    assert len(one_card.runs_of(victim)) == 1


def test_running_out_of_memory_beside_another_job_uses_up_no_retry(one_card):
    partner, victim = starve_by_sharing(one_card, "--retries 1", vram=4096, grows=5120)
    one_card.run_for(60)
    one_card.gpuco(f"cancel {partner}")
    one_card.until(lambda: len(one_card.runs_of(victim)) == 2)
    one_card.runs_of(victim)[1].fail(1)
    assert one_card.wait(victim)["state"] == "done"
    assert [run.has_shared for run in one_card.runs_of(victim)] == [True, False, False]


def test_a_lack_of_memory_that_the_job_caught_is_not_its_cause(one_card):
    _, victim = starve_by_sharing(one_card, vram=4096, catches=1, fails=1, prints=0)
    one_card.wait(victim)
    view = one_card.show(victim)
    assert (view["reason_code"], view["error"], view["request"]["exclusive"]) == (
        "exit_code",
        "ValueError: bad luck",
        False,
    )
    assert [run.has_shared for run in one_card.runs_of(victim)] == [True]


def test_progress_in_the_output_gives_an_expected_end(one_card):
    job_id = one_card.submit("-- train work=300 load=memory")
    one_card.run_for(100)
    job = one_card.show(job_id)
    assert (job["work_left"]["source"], job["progress"]["total"]) == ("progress", 20)
    assert job["expected_end_at"] == pytest.approx(one_card.wait(job_id)["ended_at"], abs=30)  # two steps


def test_a_paused_job_runs_again_when_the_agent_hangs(one_card):
    long = one_card.submit("--preemptible --estimate 1d -- train work=inf")
    one_card.run_for(70)
    short = one_card.submit("--vram 2G --estimate 1m --class compute -- evaluate work=500")
    one_card.wait(short, "running", timeout_s=30)
    assert (one_card.state(long), one_card.run_of(long).state) == ("paused", "paused")
    one_card.node.agent.freeze()
    one_card.until(lambda: one_card.run_of(long).state == "running", timeout_s=120)


def test_cool_restores_the_power_limit_after_a_crash_and_on_exit(world):
    (card,) = world.start('policy = "cool"', cards=1).node.cards
    world.submit("-- train work=inf")
    world.until(lambda: card.power_limit_w < 200)
    world.crash_agent()
    world.node.agent.begin()
    world.until(lambda: card.power_limit_w == 250, timeout_s=5)
    world.until(lambda: card.power_limit_w < 200)
    world.node.agent.stop()
    assert card.power_limit_w == 250


def test_without_the_right_to_limit_cool_pauses_and_says_what_it_cost(world):
    world.prepare(system=False)
    world.node.cards.may_set_limits = False
    world.node.write_config('policy = "cool"')
    world.start_services()
    jobs = world.submit("-- train work=400"), world.submit("-- evaluate work=150 load=light")
    assert [bool(world.wait(job)["lost_to_ceiling_s"]) for job in jobs] == [True, False]
    assert "holding 75 °C cost it" in world.gpuco("why 1").out
    result = world.gpuco("simulate --json --history 1d --policy fifo --policy cool").json
    assert (result["jobs"], result["gpus"]) == (2, 2)
    assert result["policies"]["fifo"]["peak_c"]["mean"] > result["policies"]["cool"]["peak_c"]["mean"]


def test_wishes_that_cannot_be_met_are_refused(world):
    world.has_mps = False
    refusals = {
        "CPUs, but": "--cpus 99999",
        "of RAM, but": "--mem 900T",
        "MPS daemon": "--mps",
        "not a valid regular expression": "--progress (",
        "one GPU can be paused": "--preemptible --gpus 2",
        "a fraction of at least": "--gpus 1.5",
        "--until-loss: ": "--until-loss nan",
    }
    for words, options in refusals.items():
        assert words in world.gpuco(f"submit {options} -- train", status=2).err
