"""No job runs more often than it was told to."""

import math

from tests.world.oracle import delays, endings, turns

FIRST_MINUTE_S = 60.0


def was_told_to_run_again(told, run):
    job = told.jobs[run.job]
    earlier = [each for each in told.world.runs_of(run.job) if each.rank == run.rank and each.number < run.number]
    retries = max(request["retries"] for _, _, request in job.requests)
    failures = known_to_the_head = 0
    for one, following in zip(earlier, [*earlier[1:], run], strict=False):
        # Whatever ends one part of a job across nodes ends them all.
        parts = [each for each in told.world.runs_of(run.job) if _ran_together(each, one)] if job.is_gang else [one]
        if job.asked("retry", one.launched_at, following.launched_at):
            failures = known_to_the_head = 0
        elif _may_have_moved(told, job, one, following):
            failures = known_to_the_head
        elif (any(_may_come_back(told, job, part) for part in parts) and not _was_done(told, job, parts)) or (
            retries and any(part.ran_out_of_memory and part.has_shared for part in parts)
        ):
            continue
        elif _may_have_failed(told, job, parts):
            failures += 1
            known_to_the_head += not job.machine and _was_heard_of(told, one, following)
        elif following is run:
            yield f"comes after {one}, which ended with {one.exit_code} and was not to be repeated"
    if failures > retries:
        yield f"is retry {failures} of a job that was given {retries}"


def _ran_together(one, other):
    return one.launched_at <= other.last_alive_at and other.launched_at <= one.last_alive_at


def _may_come_back(told, job, run):
    """Whether the job is queued again after this run at no cost of a retry."""
    if run.ran_out_of_memory and run.has_shared:
        is_early = run.running_s() <= FIRST_MINUTE_S + run.behaviour.setup + delays.PROMPT_S
        return is_early and not run.has_printed_work and (job.options is None or "--no-requeue" not in job.options)
    if not run.was_told_to_end:  # but a container's client outlives its program by a moment, and may meet the limit
        is_sliced = job.view["request"]["requeue_at_limit"] and run.supervisor.facts.get("cause") == "time_limit"
        return bool(is_sliced and run.process.container_id) and endings.is_at_its_limit(told, run, run.ended_at)
    if endings.may_make_way_as_a_service(told, run):
        return True
    at = run.first_ending_at
    is_reserved = endings.is_in_a_reservations_way(told, run, at)
    if job.view["request"]["requeue_at_limit"] and (is_reserved or endings.is_at_its_limit(told, run, at)):
        return True
    # Up to its own warning of the limit, a checkpoint signal is a pre-emption.
    return bool(run.was_asked_to_save) and (is_reserved or not _was_warned_of_its_limit(told, run, at))


def _was_done(told, job, parts):
    """Whether gpuco could see that all the work was done, whatever signal had come first."""
    workers = [part for part in parts if part.rank < job.view["request"]["nodes"]]
    is_whole = len(workers) == job.view["request"]["nodes"] and not job.view["request"]["service"]
    if job.is_gang and delays.in_cluster(told.world, parts).troubled_s(parts[0].launched_at, told.now):
        return False
    return is_whole and all(each.has_shown_its_success and not each.may_have_lost_its_result for each in workers)


def _was_warned_of_its_limit(told, run, at):
    requests = told.jobs[run.local_job].requests_during(run.launched_at, at)
    limit_s = max(request["time_limit_s"] or math.inf for request in requests)
    saving_s = min(config.get("jobs", {}).get("checkpoint_s", 120.0) for _, config in run.machine.configs)
    limit_s += turns.most_extension_s(told, run, at) + 2 * endings.ROUNDING_S * run.has_shared
    lead_s = max(min(saving_s, endings.SHARE_TO_SAVE * limit_s), run.supervisor.warns_s)
    return run.running_s(at) >= limit_s - lead_s - 0.01


def _may_have_moved(told, job, run, following):
    """Whether --move-after queued it again. Only its lost node knows of the retries that it has used lately."""
    if job.machine or not job.may_have("--move-after") or run.local_job == following.local_job:
        return False
    return bool(delays.in_cluster(told.world, []).troubled_s(0.0, max(run.launched_at, following.launched_at)))


def _was_heard_of(told, run, following):
    """Whether the head must have heard that the run's node has started the job again."""
    until = following.launched_at + delays.CLUSTER_PROMPT_S
    is_calm = not delays.in_cluster(told.world, [run]).troubled_s(run.launched_at, until)
    return is_calm and run.local_job == following.local_job


def _may_have_failed(told, job, parts):
    if job.is_gang:
        since, until = min(part.launched_at for part in parts), max(part.last_alive_at for part in parts)
        if delays.in_cluster(told.world, parts).troubled_s(since, until + delays.CLUSTER_PROMPT_S):
            return True
        return any(not part.has_succeeded or part.may_have_lost_its_result for part in parts)
    (run,) = parts
    was_hit_unsupervised = run.supervisor.was_killed and run.ended_at in run.machine.reboots_at
    return not run.has_succeeded or run.supervisor.died_in_a_reboot or was_hit_unsupervised


def runs_once_at_a_time(told, run):
    job = told.jobs[run.job]
    for other in told.world.runs_of(run.job):
        if job.is_gang:
            is_earlier = other.supervisor.run_id != run.supervisor.run_id and other.started_at <= run.started_at
            is_excused = _had_nobody_to_end_it(other, run.started_at)
        else:
            is_earlier, is_excused = other.number < run.number, _may_have_moved(told, job, other, run)
        if is_earlier and not is_excused and (other.is_alive or other.ended_at > run.started_at):
            yield f"began while {other} was alive"


def _had_nobody_to_end_it(part, at):
    """Whether its supervisor hung, or was killed on a node without an agent, in the minute before."""
    culprits = ("agent", part.supervisor) if part.supervisor.was_killed else (part.supervisor,)
    return bool(delays.Delay(part.machine.troubles.of(*culprits)).troubled_s(at - 60, at))
