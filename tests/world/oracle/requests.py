"""A job's request is what was typed at `submit` and `edit`. That lets the other checks read it from the job's JSON."""

import math

from tests.world.oracle import typed
from tests.world.oracle.user_rules import ever_had

PROGRAMS = ("train", "tune", "evaluate", "serve", "docker", "sudo", "env")  # any other may have options of its own
ANY = object()


def _gpus(text):
    return ANY if text == "all" else math.ceil(float(text))


FIELDS = {  # by flag: its key in a job's `request`, what reads its value, and its default
    "--time": ("time_limit_s", typed.seconds, None),
    "--retries": ("retries", int, 0),
    "--gpus": ("gpus", _gpus, 1),
    "--on": ("on", typed.indices, []),
    "--exclusive": ("exclusive", bool, False),
    "--preemptible": ("preemptible", bool, False),
    "--suspendable": ("suspendable", bool, False),
    "--requeue-at-limit": ("requeue_at_limit", bool, False),
    "--service": ("service", bool, False),
    "--max-running": ("max_running", int, ANY),
    "--estimate": ("estimate_s", typed.seconds, None),
    "--project": ("project", str, None),
    "--class": ("class", str, None),
    "--node": ("node", str, None),
    "--nodes": ("nodes", int, 1),
}
PASSED_TO_NODES = ("--time", "--preemptible", "--suspendable")


def jobs_are_as_typed(told):
    for job, before in told.news:
        if job.is_gone or job.options is None:
            continue
        if not before or before["request"] != job.view["request"] or job.asked("edit", since=job.seen_before):
            for flag, (key, _, _) in FIELDS.items():
                if not _is_among(job.view["request"][key], allowed := _allowed(told, job, flag)):
                    yield f"{job} has a {key} of {job.view['request'][key]}, and was given {allowed}"
            if job.view["user"] != job.submission.user:
                yield f"{job} is {job.submission.user}'s, but is shown as {job.view['user']}'s"


def node_got_what_was_typed(told, run):
    job, local = told.jobs_of(run)
    for flag in PASSED_TO_NODES if job is not local and job.options is not None else ():
        key, allowed = FIELDS[flag][0], _allowed(told, job, flag, ever=True)
        if not _is_among(local.view["request"][key], allowed):
            yield f"has a {key} of {local.view['request'][key]}, and was given {allowed}"


def runs_on_a_node_that_it_asked_for(told, run):
    job, local = told.jobs_of(run)
    if job is not local and job.view and run.environment.get("GPUCO_ROLE") != "server":
        request, node = job.view["request"], run.machine.name
        listed = request["nodelist"] or ()
        if node in (request["exclude"] or ()) or (len(listed) >= request["nodes"] and node not in listed):
            yield f"runs on {node}, with --nodelist {listed} and --exclude {request['exclude']}"


def _is_among(value, allowed):
    return ANY in allowed or value in allowed


def _allowed(told, job, flag, ever=False):
    """Return the values that the option may have now, or may ever have had."""
    _, read, default = FIELDS[flag]
    words = job.submission.words
    is_plain = "--commands" in job.options or ("--" in words and words[words.index("--") + 1].startswith(PROGRAMS))
    is_plain &= words[0] != "profile"  # which has defaults of its own
    values = [read(job.options[flag][-1]) if flag in job.options else default if is_plain else ANY]
    for edit in job.asked("edit"):
        is_unset = flag.removeprefix("--") in edit.options.get("--unset", ())
        if edit.has_effect and (is_unset or flag in edit.options):
            value = default if is_unset else read(edit.options[flag][-1])
            values = [value] if edit.is_sure and not ever else [*values, value]
    return values + _implied(told, job, flag, values)


def _implied(told, job, flag, values):
    """Return what else the manual allows, by a rule or by another option."""
    given = {*job.options, *(each for edit in job.asked("edit") for each in edit.options)}
    if flag == "--time":
        maxima_s, defaults_s = (ever_had(told, job.view["user"], key) for key in ("max_time_s", "default_time_s"))
        longest_s = max(math.inf if value in (None, ANY) else value for value in values)
        return [each for each in maxima_s if each < longest_s] + defaults_s * (None in values)
    if flag == "--project":
        return ever_had(told, job.view["user"], "default_project") * (None in values)
    is_narrowed = "CUDA_VISIBLE_DEVICES" in job.submission.err  # it says so
    if flag == "--node":
        names_cards = is_narrowed or "--on" in job.options or "all" in job.options.get("--gpus", ())
        stays = names_cards or "--service" in job.options
        return [job.submission.machine.name] if told.world.is_lab and stays and values == [None] else []
    is_open = {
        "--gpus": "--on" in given and not ("--gpus" in job.options and not job.asked("edit")),
        "--on": not job.machine or _picks_cards(job) or ("--gpus" in given and "all" in job.options.get("--gpus", ())),
        "--exclusive": any(run.ran_out_of_memory for run in told.runs_of(job)) or "docker" in job.submission.words,
        "--nodes": "--nodelist" in given and "--nodes" not in given,
        "--preemptible": "--checkpoint" in given,
        "--max-running": "--group" in given or told.was_typed("edit", "--max-running"),
    }
    return [ANY] if is_open.get(flag) or (is_narrowed and flag in ("--gpus", "--on")) else []


def _picks_cards(job):
    """Whether its command picks cards by itself. It is then kept to those that there were."""
    return any(word in ("CUDA_VISIBLE_DEVICES=0", "all") or "VISIBLE" in word for word in job.view["command"])
