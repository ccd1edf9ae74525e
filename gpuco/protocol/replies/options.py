"""The options in a job's JSON.

Generated from gpuco/client/option_table.py by `make generate`. Do not edit.
"""

from __future__ import annotations

from typing import Annotated, Literal, TypedDict

from gpuco.model.options import CommandOptions, RequestOptions
from gpuco.model.plain import Between, Count, Seconds
from gpuco.protocol.replies.keys import Private, Public

OptionsView = TypedDict(
    "OptionsView",
    {
        "vram_mib": Public[Count | None],
        "cpus": Public[Annotated[float, Between(0)] | None],
        "ram_mib": Public[Count | None],
        "class": Public[Literal["compute", "memory", "light"] | None],
        "exclusive": Public[bool],
        "project": Public[str | None],
        "priority": Public[Annotated[int, Between(-1000000, 1000000)]],
        "time_limit_s": Public[Seconds | None],
        "estimate_s": Public[Seconds | None],
        "retries": Public[Annotated[int, Between(0, 1000)]],
        "max_running": Public[Annotated[int, Between(1, 1000000)] | None],
        "stop_early": Public[str | None],
        "node": Public[str | None],
        "nodes": Public[Annotated[int, Between(1, 256)]],
        "nodelist": Public[tuple[str, ...] | None],
        "exclude": Public[tuple[str, ...] | None],
        "servers": Public[Annotated[int, Between(0, 256)]],
        "traffic_mib_s": Public[Count | None],
        "move_after_s": Public[Seconds | None],
        "service": Public[bool],
        "requeue_at_limit": Public[bool],
        "stop_if": Public[tuple[Literal["stalled", "not_finite"], ...] | None],
        "progress_pattern": Private[str | None],
        "until_loss": Public[float | None],
        "preemptible": Public[bool],
        "suspendable": Public[bool],
        "checkpoint_signal": Public[Literal["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP"] | None],
        "may_requeue": Public[bool],
        "mps": Public[bool],
    },
)


def options_view(request: RequestOptions, command: CommandOptions) -> OptionsView:
    return {
        "vram_mib": request.vram_mib,
        "cpus": request.cpus,
        "ram_mib": request.ram_mib,
        "class": request.declared_class,
        "exclusive": request.exclusive,
        "project": request.project,
        "priority": request.priority,
        "time_limit_s": request.time_limit_s,
        "estimate_s": request.estimate_s,
        "retries": request.retries,
        "max_running": request.max_running,
        "stop_early": request.stop_early,
        "node": request.node,
        "nodes": request.nodes,
        "nodelist": request.nodelist,
        "exclude": request.exclude,
        "servers": request.servers,
        "traffic_mib_s": request.traffic_mib_s,
        "move_after_s": request.move_after_s,
        "service": request.is_service,
        "requeue_at_limit": request.requeue_at_limit,
        "stop_if": request.stop_if,
        "progress_pattern": command.progress_pattern,
        "until_loss": request.until_loss,
        "preemptible": request.preemptible,
        "suspendable": request.suspendable,
        "checkpoint_signal": request.checkpoint_signal,
        "may_requeue": request.may_requeue,
        "mps": request.mps,
    }
