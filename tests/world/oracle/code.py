"""Each attempt runs the code that it should, and a stored job's code is never deleted."""

from tests.world.oracle import delays

LIVE = "live code"


def runs_the_right_code(told, run):
    job = told.jobs[run.job]
    if job.submission and job.view["directory"] == str(told.world.repository.root):
        allowed = _editions(told, job, run)
        if run.supervisor.edition not in allowed:
            yield f"was launched with edition {run.supervisor.edition}, and not with {sorted(allowed, key=str)}"


def _editions(told, job, run):
    at, owner = run.launched_at, job.submission.user
    may_be_stray = not job.machine and delays.in_cluster(told.world, []).troubled_s(0.0, at)
    allowed = _as_submitted(told, job)
    for command in told.commands:
        if command.user != owner or not job.submission.ended_at <= command.ended_at or command.began_at > at:
            continue
        if "--skip-done" in command.words or "--resume" in command.words:  # these renew what gpuco has held
            allowed |= {command.edition, LIVE} if _may_have_been_held(told, job) else set()
            continue
        is_retry = command.words[0] == "retry" and "--same-code" not in command.words
        if not (is_retry or "--current-code" in command.words):
            continue
        renewed = {LIVE if is_retry and each == LIVE else command.edition for each in allowed}
        changes = [each for each in job.changes if each.command is command]
        if any(each.is_sure and (each.was != each.state if is_retry else each.has_effect) for each in changes):
            allowed = allowed | renewed if may_be_stray else renewed
        elif any(not each.is_sure for each in changes) or (is_retry and job.view["after"]):
            allowed |= renewed  # a retry also brings back dependants, without naming them
    return allowed


def _may_have_been_held(told, job):
    return job.view["group"] or _refusals(told, job)


def _refusals(told, job):
    supervisors = (each for node in told.world.nodes.values() for each in node.supervisors)
    return [each for each in supervisors if each.labels[0] == job.label and each.has_refused_code]


def _as_submitted(told, job):
    command, options = job.submission, job.options or {}
    if "--snapshot" in options:
        return {command.edition}
    if "--live-code" in options or command.words[0] == "profile" or job.requests[0][2]["service"]:
        return {LIVE}
    machine = command.machine
    configs = (machine.config_at(at) for at in (command.began_at, command.ended_at))
    return {LIVE if config.get("jobs", {}).get("live_code") else command.edition for config in configs}


def waited_for_a_word_after_its_refusal(told, run):
    """A job whose code could not be served is held, until someone lets it go on."""
    job = told.jobs[run.job]
    if not job.machine and delays.in_cluster(told.world, []).troubled_s(0.0, run.launched_at):
        return  # it may have been given up on that node, and sent to another
    for each in _refusals(told, job):
        if each.launched_at < run.launched_at:
            since = each.launched_at
            was_asked = any(job.asked(verb, since, run.launched_at) for verb in ("release", "retry", "edit"))
            was_resubmitted = told.was_typed("--skip-done", since=since) or told.was_typed("--resume", since=since)
            was_brought_back = job.view["after"] and told.was_typed("retry", since=since)
            if not (was_asked or was_resubmitted or was_brought_back or each.lost_its_result or job.is_gang):
                yield f"was launched although its code had been refused at {since:.0f} s"


def none_is_deleted(told):
    for job, _ in told.news:
        code = None if job.is_gone or job.view["removed"] else job.view["code"]
        if code and not told.world.repository.is_stored(job.machine, job.view["user"], code["packs"]):
            yield f"{job} is stored, but a pack of its code has been deleted"
