"""One small handler for each request. Its arguments are checked against its annotations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuco.agent.handlers import changes, edit, history, jobs, live, node, profiles, stats, submit, terminal

HANDLERS: dict[str, Callable[..., Any]] = {
    "ping": node.ping,
    "shutdown": node.shutdown,
    "reload": node.reload,
    "metrics": node.metrics,
    "gpus": node.gpus,
    "decisions": node.decisions,
    "samples": history.samples,
    "telemetry": history.telemetry,
    "submit": submit.submit,
    "queue": jobs.queue,
    "show": jobs.show,
    "why": jobs.why,
    "plan": jobs.plan,
    "past_work": history.past_work,
    "wait": jobs.wait,
    "history": jobs.history,
    "last_submission": jobs.last_submission,
    "read_log": jobs.read_log,
    "cancel": changes.cancel,
    "hold": changes.hold,
    "release": changes.release,
    "retry": changes.retry,
    "clean": changes.clean,
    "edit": edit.edit,
    "attend": terminal.attend,
    "drain": node.drain,
    "policy": node.policy,
    "stats": stats.stats,
    "overview": live.overview,
    "watch": live.watch,
    "events": live.events,
    "candidates": live.candidates,
    "profiles": profiles.list_all,
    "node_profile": profiles.of_the_node,
    "export_profiles": profiles.export,
    "import_profiles": profiles.merge,
    "remember_counters": profiles.remember_counters,
    "forget_profiles": profiles.forget,
}
