"""One small handler for each request. Its arguments are checked against its annotations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuco.agent.handlers import history, live, member, node, stats, terminal
from gpuco.queue.handlers import changes, edit, jobs, pipeline, profiles, submit

Handlers = dict[str, Callable[..., Any]]

# These serve a cluster's queue as they are.
QUEUE_HANDLERS: Handlers = {
    "wait": jobs.wait,
    "history": jobs.history,
    "last_submission": jobs.last_submission,
    "group_states": pipeline.group_states,
    "cancel": changes.cancel,
    "hold": changes.hold,
    "release": changes.release,
    "retry": changes.retry,
    "clean": changes.clean,
    "edit": edit.edit,
    "order_notice_given": submit.order_notice_given,
    "events": live.events,
    "candidates": live.candidates,
    "profiles": profiles.list_all,
}
NODE_HANDLERS: Handlers = QUEUE_HANDLERS | {
    "ping": node.ping,
    "shutdown": node.shutdown,
    "reload": node.reload,
    "metrics": node.metrics,
    "gpus": node.gpus,
    "decisions": node.decisions,
    "drain": node.drain,
    "policy": node.policy,
    "samples": history.samples,
    "telemetry": history.telemetry,
    "past_work": history.past_work,
    "submit": submit.submit,
    "pipeline": pipeline.pipeline,
    "queue": jobs.queue,
    "show": jobs.show,
    "why": jobs.why,
    "plan": jobs.plan,
    "read_log": jobs.read_log,
    "attend": terminal.attend,
    "stats": stats.stats,
    "overview": live.overview,
    "watch": live.watch,
    "snapshot": live.snapshot,
    "bids": member.bids,
    "report": member.report,
    "withdraw": member.withdraw,
    "node_profile": profiles.of_the_node,
    "export_profiles": profiles.export,
    "import_profiles": profiles.merge,
    "remember_counters": profiles.remember_counters,
    "forget_profiles": profiles.forget,
}
