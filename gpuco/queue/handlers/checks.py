"""Refuses what contradicts itself, or is more than its user may have."""

from __future__ import annotations

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import printable
from gpuco.common.units import duration_text
from gpuco.model.job import WAITING_STATES, CardChoice, Request
from gpuco.protocol.reasons import because
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.handlers.user_rules import check_size
from gpuco.queue.store.job_rows import in_states
from gpuco.schedule.rules.limits import with_time_rules
from gpuco.server.access import is_user


def checked(caller: Caller, request: Request, environment: dict[str, str], user: str | None = None) -> Request:
    """Return the request with the rules applied. `user` is the job's, if that is not the caller."""
    user = user or caller.user
    check_size(caller, request, user)
    request = _within_time_rules(caller, request, user)
    if request.time_set_by == "rule" and (request.estimate_s or 0.0) > (request.time_limit_s or 0.0):
        caller.tell("its --estimate is longer than that limit, so it will be ended first.")
    if problem := _contradiction(request) or caller.queue.refusal(request, environment):
        raise InputError(problem)
    if not all(is_granted(caller, request, choice) for choice in request.card_choices):
        raise InputError("Its command picks cards by itself, and could then get another job's. Submit it anew instead.")
    return request


def is_granted(caller: Caller, request: Request, choice: CardChoice) -> bool:
    return request.gpus >= choice.count and (not choice.cards or caller.queue.grants(request, choice))


def check_queue_limit(caller: Caller, count: int) -> None:
    """Refuse that many more jobs if the caller may not have them."""
    if caller.from_lab:
        return
    caller.require_submit_right()
    rules = caller.queue.node.rules_of(caller.user)
    if (most := rules.max_queued) is not None and count:
        waiting = caller.queue.store.jobs.count_where(f"{in_states(WAITING_STATES)} AND user = ?", caller.user)
        if waiting + count > most:
            raise GpucoError(
                f"You may have {most:,} jobs waiting ({rules.keys['max_queued']}), and have {waiting:,}. "
                "Submit fewer, or later."
            )


def check_user(caller: Caller, user: str | None) -> None:
    if user is not None and not (is_user(user) or caller.queue.store.jobs.any_where("user = ?", printable(user))):
        raise InputError(f"There is no user {user[:80]!r}. Check the name; `gpuco queue` shows each job's user.")


def _within_time_rules(caller: Caller, request: Request, user: str) -> Request:
    rules = caller.queue.node.rules_of(user)
    max_s = rules.max_time_s
    if max_s and request.time_set_by == "user" and (request.time_limit_s or 0.0) > max_s and not caller.from_lab:
        raise InputError(
            f"A job may run for at most {duration_text(max_s)} here ({rules.keys['max_time_s']}). "
            "Give a shorter --time, with --requeue-at-limit if it can go on from a checkpoint, or ask an administrator "
            "to extend the job."
        )
    ruled = with_time_rules(rules, request)
    if ruled.time_limit_s != request.time_limit_s and ruled.time_limit_s:
        key = rules.keys["max_time_s" if ruled.time_limit_s == max_s else "default_time_s"]
        remedy = "" if ruled.time_limit_s == max_s else " --time sets another."
        caller.tell(f"{because('time_by_rule', limit_s=ruled.time_limit_s, key=key).text}.{remedy}")
    return ruled


def _contradiction(request: Request) -> str | None:
    if problem := _contradiction_of_nodes(request):
        return problem
    if request.gpus == 0 and (request.on or request.vram_mib):
        return "--gpus 0 asks for no GPU, so --on and --vram cannot apply. Drop one or the other."
    if request.fraction and request.exclusive:
        return "A fraction of a card cannot be --exclusive. Drop one or the other."
    if request.fraction and request.gpus != 1:
        return "A fraction is of one card. Give --gpus as well."
    if request.preemptible and request.gpus != 1 and not request.checkpoint_signal:
        return "Only a job with one GPU can be paused. Drop --preemptible, or add --checkpoint."
    if request.suspendable and (request.gpus != 1 or request.mps or request.has_terminal):
        return "Only a job with one GPU, and without --mps, can be suspended. Drop --suspendable."
    if request.checkpoint_signal and not request.may_requeue:
        return "--checkpoint queues the job again, which --no-requeue forbids. Drop one or the other."
    if request.requeue_at_limit and not (request.time_limit_s and request.may_requeue):
        return "--requeue-at-limit needs --time, and does not go with --no-requeue."
    if request.is_service and (request.estimate_s or request.until_loss is not None):
        return "A --service has no end, so --estimate and --until-loss cannot apply. --time still can."
    if request.is_service and ("stalled" in (request.stop_if or ()) or request.stop_early):
        return "A --service never stalls and has no end, so --stop-if stalled and --stop-early cannot apply. Drop one."
    if request.has_terminal and (request.retries or request.preemptible or request.may_requeue):
        return "A job in a terminal runs once, and without a break. Use `gpuco submit`."
    return None


def _contradiction_of_nodes(request: Request) -> str | None:
    if request.node and (request.nodelist or request.exclude):
        return "--node names its one node, so --nodelist and --exclude cannot apply. Drop one."
    if both := set(request.nodelist or ()) & set(request.exclude or ()):
        return f"{min(both)[:100]} is in both --nodelist and --exclude. Drop it from one."
    return _contradiction_across_nodes(request) if request.is_gang else None


def _contradiction_across_nodes(request: Request) -> str | None:
    if request.node or request.move_after_s is not None:
        return "--node and --move-after are for a job on one node. Drop one, or choose the nodes with --nodelist."
    if request.stop_early:
        return "--stop-early is for jobs on one node each. Drop it, or --nodes."
    if request.fraction or request.suspendable:
        return "A job across nodes takes whole cards, and cannot be suspended. Drop the fraction or --suspendable."
    if request.preemptible and not request.checkpoint_signal:
        return "A job across nodes cannot be paused. Drop --preemptible, or add --checkpoint."
    return None
