"""A run is ended when a person's word or a rule says so, and at no other time."""

import math

from tests.world.oracle import delays, services, turns, typed, watching
from tests.world.oracle.told import AT_WORK, ENDED, OPEN

AFTER_GRACE_S = 8.0  # for a container's engine, and for what the program has left running
LONGEST_SAVE_S, QUIET_S = 600.0, 10.0  # the second is after its last write
ROUNDING_S = 1.0
RESTORE_S = 60.0  # that gpuco may set aside to bring a suspended job back
SHARE_TO_SAVE = 0.25  # of a time limit, at most


def longest_grace_s(told, run, is_by_a_rule=False):
    """Return the longest that it can take from the order to end a run until it has gone. No --grace outlasts a rule."""
    given = [c.options["--grace"][-1] for label in run.labels if label in told.jobs for c in told.jobs[label].changes
             if "--grace" in c.options and not is_by_a_rule]  # fmt: skip
    writing_s = [run.behaviour.save + QUIET_S] if run.behaviour.writes and run.behaviour.saves else []
    return max([*map(typed.seconds, given), *_settings(told, run, "grace_s", 10.0)]) + sum(writing_s) + AFTER_GRACE_S


def _settings(told, run, key, default):
    """Return each value of a key of [jobs] that may apply to the run. The head passes on that of its own node."""
    return [config.get("jobs", {}).get(key, default) for _, config in run.machine.configs] + (
        [default] if run.job != run.local_job else []
    )


def _has_checkpoint_signal(told, run):
    return run.job not in told.jobs or told.jobs[run.job].may_have("--checkpoint")


def _saving_s(told, run):
    return max(_settings(told, run, "checkpoint_s", 120.0)) if _has_checkpoint_signal(told, run) else 0.0


def cancels_are_final(told):
    for job in told.jobs.values():
        for cancel in job.asked("cancel"):
            if cancel.is_sure and cancel.was in OPEN:
                later = (retry.asked_at for retry in job.asked("retry", since=cancel.answered_at + 1e-9))
                yield from _after_cancel(told, job, cancel, min(later, default=math.inf))


def _after_cancel(told, job, cancel, retried_at):
    at, (delay, prompt_s) = cancel.answered_at, told.delay_of(job)
    runs = [run for run in told.runs_of(job) if run.launched_at < retried_at]
    for run in runs:
        if run.launched_at > at and (job.machine or delay.calm_s(at, run.launched_at) > prompt_s):
            yield f"{job} was cancelled at {at:.0f} s, but {run} was launched after that"
        if run.is_alive and delay.calm_s(max(at, run.started_at), told.now) > prompt_s + longest_grace_s(told, run):
            yield f"{job} was cancelled at {at:.0f} s, but {run} is still {run.state}"
    if job.is_gone or not at < job.seen_at < retried_at:
        return
    state = job.view["state"]
    # A run that had ended by itself keeps its own result, and so does one that a node ended before it heard.
    was_too_late = cancel.was in AT_WORK and (not job.machine or not runs or not runs[-1].was_told_to_end)
    if state in ENDED and state != "cancelled" and not was_too_late:
        yield f"{job} was cancelled at {at:.0f} s, but is shown as {state} ({job.view['reason']})"
    if state in ("queued", "held") and (job.machine or delay.calm_s(at, job.seen_at) > prompt_s + AFTER_GRACE_S):
        yield f"{job} was cancelled at {at:.0f} s, but is {state} again ({job.view['reason']})"


def time_limits_hold(told):
    for run in told.world.living_runs:
        if not told.has_seen(run):
            continue
        job = told.jobs[run.local_job]
        delay = delays.on_node(run.machine, [run])
        grace_s = longest_grace_s(told, run, is_by_a_rule=True)
        requests = job.requests_during(delay.earliest_unheard(told.now, grace_s), told.now)
        limit_s = max(request["time_limit_s"] or math.inf for request in requests)
        if not (run.supervisor.was_killed or job.asked("edit", since=run.launched_at)):  # then it needs no agent
            delay = delays.Delay(run.machine.troubles.of(run.supervisor))
        ran_s = run.running_s(told.now) - delay.troubled_s(run.started_at, told.now)
        over_s = ran_s - limit_s - grace_s - delays.PROMPT_S
        if over_s > 0 and over_s > (extension_s := turns.most_extension_s(told, run, told.now)):
            yield f"{run} has run for {ran_s:.0f} s, with a limit of {limit_s:.0f} s, and {extension_s:.0f} s extra"


def reservations_end_jobs(told):
    for reservation in told.reservations:
        if not (reservation.is_sure and reservation.view["ends_jobs"]):
            continue
        for run in filter(reservation.is_against, told.world.living_runs):
            # It is ended in good time if it can be. Otherwise it still gets its time to save.
            delay, ending_s = delays.on_node(run.machine, [run], "disk"), _saving_s(told, run)
            ending_s += longest_grace_s(told, run, is_by_a_rule=True) + delays.PROMPT_S + run.behaviour.move
            since = max(reservation.made_at, run.started_at, reservation.starts_at - ending_s)
            until = min(told.now, reservation.ends_at, reservation.removed_at)
            if until == told.now and delay.calm_s(since, until) > ending_s + AFTER_GRACE_S + delays.PROMPT_S:
                yield f"{run} is {run.state} {until - reservation.starts_at:.0f} s into a reservation that ends jobs"


def saves_are_left_to_finish(told):
    for job, _ in told.news:
        for run in told.runs_of(job) if job.machine else ():
            if not (run.behaviour.writes and run.is_saving and "SIGKILL" in run.signal_names):
                continue
            changes = (c for label in run.labels if label in told.jobs for c in told.jobs[label].changes)
            had_time = min(_settings(told, run, "grace_s", 10.0)) > 0 and not run.process.container_id
            had_time &= run.behaviour.save < LONGEST_SAVE_S
            was_watched = not run.machine.troubles.of(run.supervisor) and not run.supervisor.was_killed
            was_watched &= not _may_have_been_cut_off(told, run)
            if (
                had_time
                and was_watched
                and not any("--grace" in c.options for c in changes)
                and not run.was_in(("suspended",), run.first_ending_at, run.first_ending_at)
            ):
                yield f"{run} was killed while it wrote its save"


def _may_have_been_cut_off(told, run):
    parts = [each for each in told.world.runs_of(run.job) if each.supervisor.run_id == run.supervisor.run_id]
    is_disturbed = delays.in_cluster(told.world, parts).troubled_s(run.started_at, run.last_alive_at)
    return bool(run.supervisor.run_id) and (is_disturbed or any(each.supervisor.was_killed for each in parts))


def signals_have_a_cause(told):
    for job, _ in told.news:
        for run in told.runs_of(job) if job.machine else ():
            while told.has_seen(run) and (signal := run.take_unjudged_signal()):
                at, name = signal
                may_be_sent = _may_be_stopped if name == "SIGSTOP" else _may_be_told_to_end
                if not may_be_sent(told, run, at, name):
                    lost_s = turns.least_extension_s(told, run, at)
                    text = f"{run} got {name} at {at:.0f} s, after {run.running_s(at):.0f} s of work, for no reason"
                    yield text + f"; it had lost {lost_s:.0f} s to sharing" * bool(lost_s)


def _may_be_stopped(told, run, at, _):
    request = told.jobs[run.local_job].view["request"]
    has_ceiling = run.machine.has_had_a_ceiling or told.was_typed("policy", "cool")
    may_be_halted = request["suspendable"] or (request["preemptible"] and not request["service"])
    is_preempted = may_be_halted and _may_be_wanted(told, run, at)
    return len(run.cards) == 1 and not told.jobs[run.job].is_gang and (is_preempted or has_ceiling)


def _may_be_wanted(told, run, at):
    """Whether another job was waiting for a card then, or had come to share this run's."""
    # A suspension takes its time, and the order may have been given to a supervisor that could not obey yet.
    delay, lead_s = delays.on_node(run.machine, [run]), run.behaviour.move + run.behaviour.setup + delays.PROMPT_S
    since = delay.earliest_unheard(at, lead_s)
    for job in told.jobs.values():
        if job.view and job.label not in run.labels and job.machine in (run.machine, None):
            first_at, last_at = (job.view["submitted_at"], job.view["ended_at"] or math.inf)
            if run.machine.world_time(first_at) <= at and run.machine.world_time(last_at) >= since:
                elsewhere = (each for each in told.runs_of(job) if set(each.cards).isdisjoint(run.cards))
                if not any(each.launched_at < since and each.last_alive_at > at for each in elsewhere):
                    return True
    return False


def _may_be_told_to_end(told, run, at, name):
    job, local = told.jobs_of(run)
    if job.asked("cancel", until=at) or local.asked("cancel", until=at):
        return True
    parts = told.world.runs_of(run.job) if job.is_gang else [run]
    is_disturbed = not job.machine and delays.in_cluster(told.world, parts).troubled_s(run.launched_at, at)
    if job.is_gang or (is_disturbed and job.may_have("--move-after")):
        return is_disturbed or _has_a_part_that_ends(told, run, at) or _has_a_cause_of_its_own(told, run, at, name)
    return _has_a_cause_of_its_own(told, run, at, name)


def _has_a_cause_of_its_own(told, run, at, name):
    return (
        is_at_its_limit(told, run, at)
        or is_in_a_reservations_way(told, run, at)
        or has_been_idle(told, run, at)
        or watching.may_be_stopped_for_waste(told, run)
        or may_make_way_as_a_service(told, run)
        or (name.startswith("SIGUSR") and _may_be_asked_to_save(told, run, at))
        or (run.was_asked_to_save and run.was_asked_to_save < at)
        or bool(run.behaviour.driver and run.last_time_in("suspended") > -math.inf)
    )


def _may_be_asked_to_save(told, run, at):
    is_service = told.jobs[run.local_job].view["request"]["service"]
    return _has_checkpoint_signal(told, run) and not is_service and _may_be_wanted(told, run, at)


def may_make_way_as_a_service(told, run):
    at = run.first_ending_at
    return services.takes_turns(told, run) and services.was_idle(told, run, at) and _may_be_wanted(told, run, at)


def has_made_way(told, run):
    """Whether it is a service that was told to end for another job, and for nothing else."""
    if not (run.was_told_to_end and told.has_seen(run) and may_make_way_as_a_service(told, run)):
        return False
    at = run.last_alive_at
    return not (
        any(job.asked("cancel", run.launched_at, at) or job.is_gang for job in told.jobs_of(run))
        or is_at_its_limit(told, run, at)
        or is_in_a_reservations_way(told, run, at)
        or has_been_idle(told, run, at)
        or watching.may_be_stopped_for_waste(told, run)
    )


def _has_a_part_that_ends(told, run, at):
    """Whether another part has ended, or has been told to. One that was to start too may have failed to."""
    others = [each for each in told.world.runs_of(run.job) if each is not run and each.last_alive_at > run.launched_at]
    request = told.jobs[run.job].view["request"]
    is_whole = len(others) + 1 >= request["nodes"] + request["servers"]
    return not is_whole or any(each.supervisor.was_killed or each.first_ending_at < at for each in (*others, run))


def is_at_its_limit(told, run, at, counts_scripts_signal=True):
    """The time that it has lost to sharing does not count."""
    delay, at = delays.on_node(run.machine, [run]), min(at, run.first_ending_at)
    requests = told.jobs[run.local_job].requests_during(delay.earliest_unheard(at, delays.PROMPT_S), at)
    limit_s = min(request["time_limit_s"] or math.inf for request in requests)
    saving_s = max(min(_saving_s(told, run), SHARE_TO_SAVE * limit_s), run.supervisor.warns_s * counts_scripts_signal)
    return run.running_s(at) - turns.least_extension_s(told, run, at) >= limit_s - saving_s - ROUNDING_S


def is_in_a_reservations_way(told, run, at):
    """A suspended job can save only once it is back, so all the jobs of its card leave early, and in turn."""
    sharers = [each for each in run.machine.runs if set(each.cards) & set(run.cards)]
    lenders = [
        each for each in sharers if each.was_in(("suspended",), min(at, run.first_ending_at) - delays.PROMPT_S, at)
    ]
    lead_s = sum(_saving_s(told, each) + longest_grace_s(told, each, is_by_a_rule=True) for each in (run, *lenders))
    lead_s += sum(RESTORE_S + _saving_s(told, each) for each in lenders)
    return any(
        each.view["ends_jobs"] and each.is_against(run) and each.starts_at - lead_s <= at + ROUNDING_S
        for each in told.reservations
        if each.made_at <= at + ROUNDING_S and min(each.ends_at, each.removed_at) >= run.launched_at
    )


def has_been_idle(told, run, at):
    rules_s = [config.get("idle", {}).get("end_after_s", math.inf) for _, config in run.machine.configs]
    interval_s = max(config.get("sample_interval_s", 1.0) for _, config in run.machine.configs)
    left_over_s = sum(at - ended_at for ended_at, state in run.states if state == "ended" and ended_at < at)
    counts_any = any(config.get("idle", {}).get("count_any_card") for _, config in run.machine.configs)

    def idle_s(each):
        leaves_a_card = counts_any and len(each.load.cards) < len(each.cards)
        until = at if each is run else each.last_alive_at
        return (until - each.launched_at if leaves_a_card else each.longest_idle_s) + 2 * interval_s

    slices = (
        each for each in told.world.runs_of(run.job) if each.launched_at < run.launched_at and each.was_told_to_end
    )
    return bool(run.cards) and sum(map(idle_s, (*slices, run))) + left_over_s >= min(rules_s)
