"""Stores a job or a sweep, whole or not at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpuco.common.errors import InputError
from gpuco.common.text import common_prefix
from gpuco.model.job import Request
from gpuco.model.lab import BATCH_SEAL
from gpuco.model.plain import Count
from gpuco.protocol.replies.jobs import Submitted
from gpuco.queue.dependencies import waits_for_itself
from gpuco.queue.handlers import group_budgets, prerequisites, repeats, same_work, tethers
from gpuco.queue.handlers.admin_settings import check_submitted_limits
from gpuco.queue.handlers.caller import Caller, check_group_name
from gpuco.queue.handlers.checks import check_queue_limit
from gpuco.queue.handlers.commands import JobCommand, SubmitContext, SubmitOptions
from gpuco.queue.handlers.new_jobs import prepare
from gpuco.queue.handlers.outputs import check_new_outputs
from gpuco.queue.handlers.repositories import unplaced_directories
from gpuco.queue.handlers.services import services_named
from gpuco.queue.store.keys import identity_of_origin
from gpuco.queue.store.records import GroupRecord, NewJob, Prerequisite


def submit(
    caller: Caller,
    jobs: tuple[JobCommand, ...],
    context: SubmitContext,
    gpus: Count | None = None,
    all_gpus: bool = False,
    on: tuple[Count, ...] = (),
    resources: Request = Request(),  # noqa: B008  # its own `gpus` and `on` are filled in here
    options: SubmitOptions = SubmitOptions(),  # noqa: B008
    token: str | None = None,
    dry_run: bool = False,
    default_notify: str | None = None,  # for a lab's head, in place of its config's
) -> Submitted:
    queue, store = caller.queue, caller.queue.store
    earlier: Submitted | None = store.receipts.reply_to(caller.user, token, store.label)
    if earlier:
        return earlier
    if options.origin and (
        twins := store.outcomes.with_identities([identity_of_origin(caller.sender, options.origin)])
    ):
        return {"ids": [store.label(twins[0][1])], "group": None, "skipped": {}}
    group = _existing_group(caller, options.group)
    has_own = options.notify or (options.is_sweep and group and group.notify)
    takes_default = not (has_own or options.origin or resources.attached or resources.purpose != "work")
    options = replace(options, notify=default_notify or queue.node.config.notify.jobs) if takes_default else options
    group_limit = store.groups.max_running(group.id) if group else None
    check_submitted_limits(caller, group, resources.max_running, options.max_gpu_hours)
    resources = replace(resources, max_running=resources.max_running or group_limit)
    resources = replace(resources, uses_services=services_named(caller, options.after_ready))
    new = prepare(caller, jobs, context, (gpus, all_gpus, on), resources, options)
    token = repeats.token_of(options.key, context.directory) if options.key else token
    if earlier := repeats.earlier_reply(caller, token, new) if options.key else None:
        return earlier | {"positions": []}
    covered, held = same_work.find(caller, new, options.group, group) if options.skip_done else ({}, {})
    positions = [position for position, each in enumerate(new) if each.identity not in covered]
    skipped = Counter(covered[each.identity] for each in new if each.identity in covered)
    wanted = [new[position] for position in positions]
    dependencies = prerequisites.of_batch(caller, options, wanted)
    tether = options.ends_with and tethers.tether_to(caller, options.ends_with)
    reply: Submitted = {"ids": [], "group": group.label if group else None, "skipped": dict(skipped)}
    group_budgets.check(caller, group, options.max_gpu_hours, [new[position].job for position in positions])
    if caller.notices:
        reply["notices"] = caller.notices
    check_queue_limit(caller, len(positions))
    check_new_outputs(caller, [new[position].command for position in positions], bool(options.origin))
    if not (dry_run or positions):
        _store_without_jobs(caller, options, new, group, held)
    if dry_run or not positions:
        return reply | {"positions": positions}

    with queue.changing() as now:
        if group and resources.max_running != group_limit:
            store.jobs.set_max_running(group.id, resources.max_running)
        group = _group_with_budget(caller, options, new, group, now) if options.group or options.is_sweep else None
        if group and options.skip_done:
            wanted = same_work.replace_earlier_tries(store, group, wanted)
        same_work.release_with_new_code(queue, held, now)
        ids = add_batch(caller, wanted, group, dependencies, context.environment, options, now)
        if any(each.stands_for for each in wanted):
            _pass_on_dependants(caller, ids, now)
            queue.lifecycle.release_held_after_failures(group.id if group else 0, now)
        reply["ids"], reply["group"] = list(map(store.label, ids)), group.label if group else None
        reply["dependency_failed"] = (
            _why_dependency_failed(caller, ids[0]) if dependencies or resources.uses_services else None
        )
        if tether:
            tethers.attach(queue, tether, ids)
        if token:
            store.receipts.add(
                caller.user, token, ids, {**reply, "work": repeats.work_of(new)} if options.key else reply
            )
    reply["unplaced"] = unplaced_directories(caller, context)
    return reply | {"needs_order_notice": True} if _needs_order_notice(caller, ids) else reply


def _store_without_jobs(
    caller: Caller, options: SubmitOptions, new: list[NewJob], group: GroupRecord | None, held: dict[int, NewJob]
) -> None:
    with caller.queue.changing() as now:
        same_work.release_with_new_code(caller.queue, held, now)
        if options.group:  # so that a script can wait for it all the same
            group_id = _group_with_budget(caller, options, new, group, now).id
            if not group:
                caller.queue.store.groups.set_ended(group_id, now)


def _group_with_budget(
    caller: Caller, options: SubmitOptions, new: list[NewJob], group: GroupRecord | None, now: float
) -> GroupRecord:
    group = group or _add_group(caller, options, new)
    group_budgets.store(caller, group, options.max_gpu_hours, now)
    return group


def _add_group(caller: Caller, options: SubmitOptions, new: list[NewJob]) -> GroupRecord:
    """Add the group. With --skip-done it continues a removed one of that name, and otherwise it starts afresh."""
    former_id = caller.known_group_id(options.group) if options.group and options.skip_done else None
    return caller.queue.store.groups.add(caller.user, options.group, title_of(new), former_id)


def _pass_on_dependants(caller: Caller, job_ids: list[int], now: float) -> None:
    """Make the dependants of the replaced jobs wait for these instead."""
    caller.queue.store.dependencies.follow_replacements(job_ids)
    caller.queue.lifecycle.settle(job_ids, now)
    if caller.queue.store.dependencies.of_batch(job_ids[0]) and waits_for_itself(caller.queue.store, job_ids[0]):
        raise InputError("These jobs would wait for a job that waits for their own group. Drop --after or --group.")


def order_notice_given(caller: Caller) -> None:
    """Note that the caller has been told that jobs do not start in order."""
    with caller.queue.store.transaction:
        caller.queue.store.set_value(f"order notice {caller.user}", True)


def _needs_order_notice(caller: Caller, job_ids: list[int]) -> bool:
    node = caller.queue.node
    can_be_overtaken = node.policy.order.rank_by != "age" and any(job_id in node.backlog.jobs for job_id in job_ids)
    return can_be_overtaken and not caller.queue.store.get_value(f"order notice {caller.user}")


def add_batch(
    caller: Caller,
    new: list[NewJob],
    group: GroupRecord | None,
    dependencies: Sequence[Prerequisite],
    environment: dict[str, str],
    options: SubmitOptions,
    now: float,
) -> list[int]:
    store = caller.queue.store
    not_before = now + options.delay_s if options.delay_s else None
    environment = environment | {BATCH_SEAL: options.seal} if options.seal else environment
    ids = store.jobs.add(new, environment, group.id if group else None, options.hold, not_before)
    if code := new[0].command.code:
        store.code.add_kept(ids[0], code)
    elif new[0].command.git_commit:
        store.code.add_live(ids[0])
    if group:
        store.groups.set_ended(group.id, None)
    if group and options.is_sweep:
        store.groups.set_quick_failures(group.id, None if options.keep_going else 0)
        if options.notify:
            store.groups.set_notify(group.id, options.notify, ids[0])
    services = [Prerequisite(service_id, None, "ready") for service_id in new[0].job.request.uses_services]
    store.dependencies.add(ids, dict.fromkeys((*dependencies, *services)))
    if dependencies or services:
        caller.queue.lifecycle.review_batch(ids[0], now)
    return ids


def _existing_group(caller: Caller, name: str | None) -> GroupRecord | None:
    if name is None:
        return None
    check_group_name(name)
    if (group := caller.group(name)) and group.user != caller.user:
        raise InputError(f"The group {name} is {group.user}'s. Name one of your own.")
    return group


def _why_dependency_failed(caller: Caller, job_id: int) -> str | None:
    record = caller.record(str(job_id))
    return record.reason.text if record.reason and record.mark == "stranded" else None


def title_of(new: list[NewJob]) -> str:
    names = list({each.job.name: None for each in new})
    shared = common_prefix(names).strip()
    return names[0] if len(names) == 1 else f"{shared or names[0]}…"
