"""Turns submit options, as the command line and Python name them, into the fields of a request."""

from __future__ import annotations

from gpuco.common.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

FIELDS = {
    "vram": "vram_mib",
    "cpus": "cpus",
    "mem": "ram_mib",
    "job_class": "declared_class",
    "exclusive": "exclusive",
    "mps": "mps",
    "priority": "priority",
    "project": "project",
    "time": "time_limit_s",
    "estimate": "estimate_s",
    "until_loss": "until_loss",
    "preemptible": "preemptible",
    "suspendable": "suspendable",
    "checkpoint": "checkpoint_signal",
    "retries": "retries",
    "max_running": "max_running",
    "service": "is_service",
    "purpose": "purpose",
    "is_worker": "is_worker",
    "requeue_at_limit": "requeue_at_limit",
    "requeue_at_reboot": "requeue_at_reboot",
    "node": "node",
    "move_after": "move_after_s",
    "servers": "servers",
    "traffic": "traffic_mib_s",
}
OPTIONS = {
    "group": "group",
    "after": "after",
    "after_any": "after_any",
    "at": "delay_s",
    "hold": "hold",
    "skip_done": "skip_done",
    "keep_going": "keep_going",
    "notify": "notify",
    "progress": "progress_pattern",
    "output": "output",
}


def resources(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that `submit` and `edit` share. An option that is missing or None is left out."""
    fields = {field: options[name] for name, field in FIELDS.items() if options.get(name) is not None}
    request: dict[str, Any] = {"resources": fields}
    if options.get("nodes") not in (None, 1):
        fields["nodes"] = options["nodes"]
    if options.get("on") is not None:
        request["on"] = options["on"]
    if (gpus := options.get("gpus")) is not None:
        fields["fraction"] = gpus if isinstance(gpus, float) else None
        request |= {"all_gpus": True} if gpus == "all" else {"gpus": 1 if fields["fraction"] else gpus}
    if options.get("checkpoint") and options.get("no_requeue"):
        raise InputError("--checkpoint queues the job again, which --no-requeue forbids. Drop one or the other.")
    if options.get("checkpoint"):
        fields["preemptible"] = True
    if options.get("no_requeue"):
        fields["may_requeue"] = False
    return request


def submit_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {field: options[name] for name, field in OPTIONS.items() if options.get(name)}


def is_for_cluster(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) for name in ("cluster", "node", "servers")) or options.get("nodes") not in (None, 1)
