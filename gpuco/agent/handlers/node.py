"""Requests about the agent and its cards."""

from __future__ import annotations

import logging
import os
from dataclasses import replace

import gpuco
from gpuco.agent.gpus.requests import card_at
from gpuco.agent.handlers.caller import NodeCaller
from gpuco.agent.views.cards import card_views
from gpuco.agent.views.servers import server_views
from gpuco.common.errors import InputError
from gpuco.common.units import ranges_text
from gpuco.common.users import user_name
from gpuco.model.gpu import Drain
from gpuco.model.plain import Count
from gpuco.protocol.reasons import because
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.node import AgentView, Drained, LogoutFacts, Policies, Shutdown
from gpuco.queue.store.records import DecisionRecord
from gpuco.queue.supervision.launcher_process import ARGV
from gpuco.schedule import events
from gpuco.schedule.power import floors
from gpuco.schedule.state.node import Node
from gpuco.settings.catalog import Catalog

log = logging.getLogger(__name__)


def ping(caller: NodeCaller) -> AgentView:
    agent = caller.queue
    return {
        "version": gpuco.__version__,
        "queue_id": agent.queue_id,
        "pid": os.getpid(),
        "backend": agent.node.config.backend,
        "policy": agent.node.policy.name,
        "gpus": len(agent.node.cards),
        "boards": len({card.info.mig_parent or uuid for uuid, card in agent.node.cards.items()}),
        "speed": agent.clock.speed,
        "now": agent.clock.now(),
        "drained": agent.node.drain.whole_node,
        "node": os.uname().nodename,
        "user": caller.user,
        "system": agent.node.has_users,
        "admin": caller.is_admin,
        "problem": agent.problem(),
        "restore_notice": agent.restore_notice(),
        "gone_cards": [reason.text for reason in agent.node.gone_card_reasons],
        "budget_problem": floors.budget_problem(agent.node),
        "budget_w": agent.node.config.power.budget_w,
        "has_let_go_of_driver": agent.gpus.has_let_go_of_driver,
        "enforcement_problem": agent.scopes.shortfall(agent.node.config.jobs),
        "default_time_s": agent.node.rules_of(caller.user).time_limits_s[0],
        "max_time_s": agent.node.rules_of(caller.user).time_limits_s[1],
        "cpus": agent.node.config.jobs.cpus,
        "ram_mib": agent.node.config.jobs.ram_mib,
        "servers": server_views(agent.node, agent.loans),
    }


def shutdown(caller: NodeCaller) -> Shutdown:
    caller.require_admin("stop the agent")
    agent = caller.queue
    agent.stop()
    owed = (f"The server {name} is brought back once no job has its cards." for name in agent.loans.open)
    warning = " ".join(filter(None, (agent.gpus.warning_at_stop(), *owed)))
    return {"pid": os.getpid(), "running": len(agent.node.running), "warning": warning or None}


def reload(caller: NodeCaller) -> list[str]:
    caller.require_admin("have the config read again")
    return caller.queue.reload()


def replace_launcher(caller: NodeCaller) -> list[str]:
    """Return the command of a launcher, which the caller then starts with this connection as its input."""
    caller.require_admin("replace the launcher")
    caller.queue.ports.launcher.replace(caller.connection_fd)
    return ARGV


def logout(caller: NodeCaller) -> LogoutFacts:
    """Tell a client what it needs to make the jobs survive a logout. Those of an earlier agent are not its children."""
    agent = caller.queue
    in_terminals = {job_id for job_id, attempt in agent.node.running.items() if attempt.job.request.attached}
    roots = (root for root, job_id in agent.runner.roots().items() if job_id not in in_terminals)
    pids = [os.getpid(), *(root for root in roots if isinstance(root, int))]
    is_own = not agent.node.has_users or caller.user == user_name(os.getuid())
    return {"may_prevent": agent.node.config.enable_linger, "pids": pids if is_own else []}


def metrics(caller: NodeCaller) -> str:
    return caller.queue.metrics()


def gpus(caller: NodeCaller) -> list[CardView]:
    return card_views(caller.queue.core)


def drain(
    caller: NodeCaller,
    indices: tuple[Count, ...] = (),
    on: bool = True,
    releases_driver: bool = False,
    resets_cooling: bool = False,
    reason: str | None = None,
) -> Drained:
    """Drain or resume these cards. No indices means the whole node, which also holds back jobs that need no card."""
    agent, node = caller.queue, caller.queue.node
    caller.require_admin("drain or resume")
    named = {card_at(node, index).info.uuid for index in indices}
    note = caller.signature(caller.user, reason).get("note")
    wanted = _drained(node.drain, named, releases_driver, note) if on else _resumed(node, named)
    # The end of the whole node's drain brings back no card that was out before it.
    resumed = set() if on or (node.drain.whole_node and not named) else named or set(node.faults)
    faults = {uuid: fault for uuid, fault in node.faults.items() if uuid not in resumed}
    decision = because("drained" if on else "undrained", note=note)
    retries_suspension = bool(node.suspension_problem and not (on or named))
    was_out, node_resumes = _out_of_use(node), node.drain.whole_node and not wanted.whole_node
    has_changed = (wanted, faults) != (node.drain, node.faults)
    with agent.changing() as now:
        agent.store.set_value("drain", wanted)
        if retries_suspension:
            agent.runner.trials.forget()
        agent.store.save_faults(agent.ports.processes.boot_id(), faults)
        for index in (indices or [None]) if has_changed else ():
            agent.store.decisions.add(now, [None], DecisionRecord.of("note", decision, index))
    agent.feed(events.DrainChanged(wanted), events.FaultsChanged(faults))
    back = sorted(was_out - _out_of_use(node))
    if has_changed:
        cards = indices if on else back
        what = f"GPU {ranges_text(cards)}" if cards and (named or not node_resumes) else "the whole node"
        log.info("%s %s %s%s", caller.user, "drained" if on else "resumed", what, f" ({note})" if note else "")
    if retries_suspension:
        agent.feed(events.SuspensionTrialForgotten())
    if resets_cooling:
        agent.feed(events.CoolingAccepted(tuple(named or node.cards)))
    drained = [card for card in node.cards.values() if wanted.covers(card.info.uuid)]
    running = node.running if wanted.whole_node else {job_id for card in drained for job_id in card.job_ids}
    return {
        "whole_node": wanted.whole_node,
        "gpus": sorted(card.info.index for card in drained),
        "resumed": back,
        "running": list(map(node.known_as, sorted(running))),
        "quarantined": sorted(node.cards[uuid].info.index for uuid in faults if uuid in node.cards),
        "retries_suspension": retries_suspension,
    }


def _out_of_use(node: Node) -> set[int]:
    return {card.info.index for uuid, card in node.cards.items() if node.drain.covers(uuid) or uuid in node.faults}


def _drained(drain: Drain, named: set[str], releases_driver: bool, note: str | None) -> Drain:
    reasons = drain.reasons | (dict.fromkeys(named or [""], note) if note else {})
    if named:
        return replace(drain, uuids=tuple(sorted({*drain.uuids, *named})), reasons=reasons)
    return Drain(True, drain.uuids, releases_driver or drain.releases_driver, reasons)


def _resumed(node: Node, named: set[str]) -> Drain:
    drain = node.drain
    if named:
        left = {*drain.uuids, *filter(drain.covers, node.cards)} - named
    else:
        left = set(drain.uuids if drain.whole_node else ())
    reasons = {uuid: drain.reasons.get(uuid) or (drain.reasons.get("") if named else None) for uuid in left}
    return Drain(False, tuple(sorted(left)), reasons={uuid: note for uuid, note in reasons.items() if note})


def policy(caller: NodeCaller, name: str | None = None) -> Policies:
    """List the policies, and switch to the named one until the agent reads its config again."""
    agent, catalog = caller.queue, Catalog(caller.queue.home)
    if name is not None:
        caller.require_admin("switch the policy")
        if (lab := agent.membership.lab) and not lab.node.is_head:
            raise InputError("The lab has one policy. Switch it on its head; `gpuco cluster status` names that.")
        if name.endswith(".toml"):
            raise InputError(f"Give a policy's name. Put a file of your own in {agent.home.profiles}/policies first.")
        chosen, reason = catalog.policy(name), because("policy_changed", name=name)
        agent.feed(events.PolicyChanged(chosen))
        with agent.changing() as now:
            agent.store.decisions.add(now, [None], DecisionRecord.of("note", reason))
    return {"policy": agent.node.policy.name, "policies": catalog.policy_descriptions()}
