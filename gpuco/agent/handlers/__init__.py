"""One small handler for each request. Its arguments are checked against its annotations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuco.agent.handlers import history, jobs, node, profiles, submit

HANDLERS: dict[str, Callable[..., Any]] = {
    "ping": node.ping,
    "shutdown": node.shutdown,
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
    "cancel": jobs.cancel,
    "profiles": profiles.list_all,
    "node_profile": profiles.of_the_node,
    "export_profiles": profiles.export,
    "import_profiles": profiles.merge,
    "remember_counters": profiles.remember_counters,
    "forget_profiles": profiles.forget,
}
