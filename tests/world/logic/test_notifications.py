"""A notification is sent exactly once, whenever the agent dies."""

import pytest

NOTIFYING = "--notify mail -- train work=5"


def sent(world):
    return [line for line, *_ in world.notifications]


def notice_journals(world):
    return [name for name in world.node.journals if name.startswith("notice-")]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_crash_at_any_commit_neither_loses_nor_repeats_it(world, when, number):
    run = world.run_of(world.submit(NOTIFYING))
    world.run_for(2)
    world.node.agent.kill_at_commit(when, number)
    run.kill()
    world.run_for(5)
    world.restart_agent()
    world.run_for(5)
    assert (sent(world), notice_journals(world)) == (["mail"], [])


@pytest.mark.parametrize("supervisor_dies", [False, True])
def test_a_crash_during_its_launch_neither_loses_nor_repeats_it(world, supervisor_dies):
    world.run_of(world.submit(NOTIFYING))
    world.node.prepare_s = 20
    world.until(lambda: notice_journals(world))
    world.crash_agent()
    if supervisor_dies:
        world.node.supervisors[-1].kill()
    world.start_agent()
    world.restart_agent()
    world.run_for(60)
    assert (sent(world), notice_journals(world)) == (["mail"], [])


def test_a_slow_one_does_not_keep_its_job_from_being_removed(world):
    job = world.submit(NOTIFYING)
    world.run_of(job)
    world.node.prepare_s = 20
    world.wait(job)
    world.gpuco("clean")
    assert world.gpuco("queue --all --json").json == []
    world.run_for(30)
    assert sent(world) == ["mail"]
