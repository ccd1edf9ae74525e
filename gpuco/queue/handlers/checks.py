"""Refuses what contradicts itself, or is more than its user may have."""

from __future__ import annotations

from gpuco.common.errors import GpucoError, InputError
from gpuco.common.units import counted
from gpuco.model.job import WAITING_STATES, Request
from gpuco.queue.handlers.caller import Caller
from gpuco.queue.store.job_rows import in_states


def checked(caller: Caller, request: Request, environment: dict[str, str]) -> Request:
    node = caller.queue.node
    most = node.config.users.limits_of(caller.user).max_gpus if node.has_users else None
    if most is not None and request.cards > most:
        raise InputError(f"You may have at most {counted(most, 'GPU')} at a time. Ask for fewer.")
    if problem := _contradiction(request) or caller.queue.refusal(request, environment):
        raise InputError(problem)
    return request


def check_queue_limit(caller: Caller, count: int) -> None:
    """Refuse that many more jobs if the caller may not have them."""
    caller.require_submit_right()
    node = caller.queue.node
    most = node.config.users.limits_of(caller.user).max_queued if node.has_users else None
    if most is not None and count:
        waiting = caller.queue.store.jobs.count_where(f"{in_states(WAITING_STATES)} AND user = ?", caller.user)
        if waiting + count > most:
            raise GpucoError(f"You may have {most:,} jobs waiting, and have {waiting:,}. Submit fewer, or later.")


def _contradiction(request: Request) -> str | None:
    if request.gpus == 0 and (request.on or request.vram_mib):
        return "--gpus 0 asks for no GPU, so --on and --vram cannot apply. Drop one or the other."
    if request.fraction and request.exclusive:
        return "A fraction of a card cannot be --exclusive. Drop one or the other."
    if request.fraction and request.gpus != 1:
        return "A fraction is of one card. Give --gpus as well."
    if request.preemptible and request.gpus != 1 and not request.checkpoint_signal:
        return "Only a job with one GPU can be paused. Drop --preemptible, or add --checkpoint."
    if request.suspendable and (request.gpus != 1 or request.mps or request.attached):
        return "Only a job with one GPU, and without --mps, can be suspended. Drop --suspendable."
    if request.requeue_at_limit and not (request.time_limit_s and request.may_requeue):
        return "--requeue-at-limit needs --time, and does not go with --no-requeue."
    if request.is_service and (request.estimate_s or request.until_loss is not None):
        return "A --service has no end, so --estimate and --until-loss cannot apply. --time still can."
    if request.attached and (request.retries or request.preemptible or request.may_requeue):
        return "A job in a terminal runs once, and without a break. Use `gpuco submit`."
    return None
