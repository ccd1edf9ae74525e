"""Every state and outcome that a user is told of is true."""

import math

from tests.world.oracle import delays, endings, watching
from tests.world.oracle.told import AT_WORK, ENDED, OPEN

RELAUNCH_S = 30.0  # the longest pause after a launch that failed


def states_are_true(told):
    for job, _ in told.news:
        if job.is_gone:
            continue
        state, runs, now = job.view["state"], told.runs_of(job), told.now
        alive = [run for run in runs if run.is_alive]
        if state not in AT_WORK and not alive:
            continue
        delay, prompt_s = told.delay_of(job, "disk")
        if state == "paused":
            true_at = max([job.state_since, *(run.last_time_in("paused", "suspended") for run in runs)])
            # Its program may have been killed, and what that has left is still stopped.
            true_at = now if any(each.is_stopped for run in alive for each in run.processes) else true_at
        elif state == "running":
            true_at = max(job.state_since, _last_at_work(told, job, runs))
            prompt_s += 0.0 if runs and runs[-1].launched_at >= job.state_since - 60 else RELAUNCH_S
        elif job.machine:
            true_at = -math.inf
        else:  # a node is told to end what the head has given up
            true_at = max(job.state_since, min(run.started_at for run in alive))
            prompt_s += max(endings.longest_grace_s(told, run) for run in alive)
        if true_at == -math.inf or delay.calm_s(true_at, now) > prompt_s:
            truth = ", ".join(f"{run} is {run.state}" for run in alive) or "nothing runs"
            yield f"{job} is shown as {state} ({job.view['reason']}), but {truth}"
        elif job.machine and state in AT_WORK and alive and tuple(job.view["gpus"]) != alive[0].cards:
            yield f"{job} is shown on GPUs {job.view['gpus']}, but {alive[0]} has {alive[0].cards}"


def _last_at_work(told, job, runs):
    """A job also counts as running while it is about to start, and while it is being ended, even off its card."""
    supervisors = (each for node in told.world.nodes.values() for each in node.supervisors if job.label in each.labels)
    unstarted_until = [each.ended_at or told.now for each in supervisors if not each.run]
    ended_at = [run.ended_at or told.now for run in runs if run.state == "ended" or _is_ended_awake(run)]
    return max([*(run.last_time_in("running") for run in runs), *unstarted_until, *ended_at], default=-math.inf)


def _is_ended_awake(run):
    return run.was_told_to_end and not run.process.is_stopped


def outcomes_are_true(told):
    for job, before in told.news:
        view = job.view
        if job.is_gone or view["state"] not in ENDED or (before and _outcome(before) == _outcome(view)):
            continue
        runs = told.runs_of(job)
        problems = _of_gang(told, job, runs) if job.is_gang else _of_job(told, job, runs)
        yield from (f"{job} is shown as {view['state']} ({view['reason']}), but {problem}" for problem in problems)


def _outcome(view):
    return view["state"], view["reason_code"], view["exit_code"], len(view["attempts"])


def _of_job(told, job, runs):
    view, state = job.view, job.view["state"]
    if job.may_have("--move-after") and not job.machine:  # its last attempt need not be its last run
        runs = [run for run in runs if run.local_job == _local_label(told, view)]
    if len(runs) > len(view["attempts"]) and job.machine:
        yield f"it has {len(view['attempts'])} attempts for {len(runs)} runs"
    last = runs[-1] if runs else None
    is_of_last = last and view["started_at"] and (view["attempts"][-1]["cause"] or "") not in UNSTARTED
    is_cut_trial = last and last.was_told_to_end and job.submission and job.submission.words[0] == "profile"
    # Without slices, an exit with 0 after a script's --signal is a success.
    was_warned = last and last.supervisor.warns_s and last.was_asked_to_save and not view["request"]["requeue_at_limit"]
    if state == "done" and not (is_cut_trial or (last and (last.has_finished or was_warned) and last.exit_code == 0)):
        yield "it never finished with 0"
    if state == "cancelled" and not _may_be_cancelled(told, job):
        yield "nobody cancelled it"
    if not is_of_last:
        return
    if view["exit_code"] not in (None, last.exit_code):
        yield f"its exit code was {last.exit_code}, and not {view['exit_code']}"
    if last.has_succeeded and not last.may_have_lost_its_result and state == "failed":
        yield f"{last} succeeded"
    is_cut_off = view["reason_code"] in ("time_limit", "reservation_ended") and not view["request"]["service"]
    if is_cut_off and last.has_shown_its_success and not last.may_have_lost_its_result:
        yield f"{last} had finished, and said so"
    was_cancelled_late = state == "cancelled" and last.behaviour.children  # they might have had work to do
    if view["exit_code"] is None and not (last.may_have_lost_its_result or last.signals or was_cancelled_late):
        yield f"its exit code of {last.exit_code} was lost"
    if state == "failed" and told.has_seen(last) and not CAUSES.get(view["reason_code"], lambda *_: True)(told, last):
        yield f"that is not what happened to {last}"


def _local_label(told, view):
    return told.world.nodes[view["node"]].label(view["remote_id"]) if view["node"] else None


def _of_gang(told, job, runs):
    workers = {run.rank: run for run in runs if run.rank < job.view["request"]["nodes"]}  # the last of each
    is_whole = len(workers) == job.view["request"]["nodes"]
    if job.view["state"] == "done" and not (
        is_whole and all(r.has_finished and not r.exit_code for r in workers.values())
    ):
        yield "not all its workers finished with 0"
    if job.view["state"] == "cancelled" and not _may_be_cancelled(told, job):
        yield "nobody cancelled it"
    if job.view["state"] == "failed" and is_whole and all(run.has_succeeded for run in workers.values()):
        since = min(run.launched_at for run in workers.values())
        is_calm = not delays.in_cluster(told.world, runs).troubled_s(since, told.now)
        if is_calm and not any(run.may_have_lost_its_result or run.rank not in workers for run in runs):
            yield "all its workers succeeded"


def _may_be_cancelled(told, job):
    if job.view["reason_code"] == "stranded":
        return bool(job.view["after"])
    if job.view["reason_code"] == "stopped_early":
        return bool(job.machine and job.view["origin"]) or watching.may_be_stopped_early(told, job)
    if job.view["reason_code"] in ("replaced", "superseded"):
        return told.was_typed("--skip-done") or told.was_typed("pipeline", "run")
    is_the_heads = job.machine and job.view["origin"]
    # To cancel a cluster's job on its node cancels it in the cluster. Which job that is, only its runs show.
    on_nodes = [each for each in told.jobs.values() if each.machine and not job.machine]
    parts = (each for each in on_nodes if all(run.job == job.label for run in told.runs_of(each)))
    return bool(is_the_heads or job.asked("cancel") or any(part.asked("cancel") for part in parts))


UNSTARTED = (
    "never_launched",
    "never_started",
    "cannot_start",
    "files_changed",
    "code_not_served",
    "reboot",
    "unsupervised",
)
CAUSES = {  # by the code of a failed job's reason: whether it is true of its last run
    "exit_code": lambda told, run: run.exit_code,
    "signalled": lambda told, run: run.main.status < 0 or (run.is_detached and run.process.status < 0),
    "out_of_memory": lambda told, run: run.ran_out_of_memory,
    "out_of_memory_shared": lambda told, run: run.ran_out_of_memory and run.has_shared,
    "time_limit": lambda told, run: endings.is_at_its_limit(told, run, run.ended_at, counts_scripts_signal=False),
    "too_many_slices": lambda told, run: endings.is_at_its_limit(told, run, run.ended_at),
    "reservation_ended": lambda told, run: endings.is_in_a_reservations_way(told, run, run.ended_at),
    "idle_ended": lambda told, run: endings.has_been_idle(told, run, run.ended_at) or watching.has_stalled(run),
    "stalled_ended": lambda told, run: watching.has_stalled(run),
    "not_finite_ended": lambda told, run: watching.has_diverged(told, run),
    "host_memory": lambda told, run: run.supervisor.has_guarded_memory,
    "not_restored": lambda told, run: run.behaviour.driver,
}


def nothing_is_undone(told):
    """A job stays until it is removed, and an outcome until the job is retried."""
    for job, before in told.news:
        if job.is_gone:
            configs = (config for node in told.world.nodes.values() for _, config in node.configs)
            may_be_removed = told.was_typed("clean") or any("history" in config for config in configs)
            if not may_be_removed or any(run.is_alive for run in told.runs_of(job) if job.machine):
                yield f"{job} was accepted, but has vanished"
        elif before and before["state"] in ENDED and before["state"] != job.view["state"]:
            is_stranded = "stranded" in (before["reason_code"], job.view["reason_code"]) and job.view["after"]
            if not (is_stranded or job.asked("retry", since=job.seen_before)):
                yield f"{job} was {before['state']}, and is now {job.view['state']} without a retry"


def all_have_ended(told):
    for job in told.jobs.values():
        if not job.is_gone and job.view["state"] in OPEN:
            yield f"{job} never ends: it is {job.view['state']} ({job.view['reason']})"
    yield from (f"{run} never ends" for run in told.world.runs if run.is_alive)
