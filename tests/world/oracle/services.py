"""A `--service --preemptible` job makes way only while it is idle."""

from tests.world.oracle import delays

HOST_READ_S = 20.0  # between two looks at a job's use of the CPUs


def takes_turns(told, run):
    request = told.jobs[run.local_job].view["request"]
    return bool(request["service"] and request["preemptible"] and run.cards)


def was_idle(told, run, at):
    """Whether it had done nothing that could be seen for `sharing.service_idle_s`."""
    machine, delay = run.machine, delays.on_node(run.machine, [run], "cards", "disk")
    decided_at = delay.earliest_unheard(at, 0.5)
    idle_s = min(machine.config_at(each).get("sharing", {}).get("service_idle_s", 300) for each in (decided_at, at))
    news_s = delays.sampled_within_s(machine)
    if at - run.launched_at < idle_s - news_s:
        return False
    on_card = (delay.calm_s(*span) > news_s for span in run.card_work.within(at - max(idle_s, 15.0), at))
    on_host = (delay.calm_s(*span) > HOST_READ_S + delays.PROMPT_S for span in run.host_work.within(at - idle_s, at))
    return not (any(on_card) or (any(on_host) and not run.supervisor.was_killed))
