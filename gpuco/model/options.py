"""The fields that hold the values of options.

Generated from gpuco/client/option_table.py by `make generate`. Do not edit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from gpuco.model.plain import Between, Count, Seconds

# The fields of a request that a cluster does not pass on to a node, with their defaults
HEAD_ONLY: dict[str, Any] = {
    "max_running": None,
    "node": None,
    "nodes": 1,
    "nodelist": None,
    "exclude": None,
    "servers": 0,
    "traffic_mib_s": None,
    "move_after_s": None,
}


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """What the scheduler reads."""

    vram_mib: Count | None = None  # --vram
    cpus: Annotated[float, Between(0)] | None = None  # --cpus
    ram_mib: Count | None = None  # --mem
    declared_class: Literal["compute", "memory", "light"] | None = None  # --class
    exclusive: bool = False  # --exclusive
    project: str | None = None  # --project
    priority: Annotated[int, Between(-1000000, 1000000)] = 0  # --priority
    time_limit_s: Seconds | None = None  # --time
    estimate_s: Seconds | None = None  # --estimate
    retries: Annotated[int, Between(0, 1000)] = 0  # --retries
    max_running: Annotated[int, Between(1, 1000000)] | None = None  # --max-running
    stop_early: str | None = None  # --stop-early
    node: str | None = None  # --node
    nodes: Annotated[int, Between(1, 256)] = 1  # --nodes
    nodelist: tuple[str, ...] | None = None  # --nodelist
    exclude: tuple[str, ...] | None = None  # --exclude
    servers: Annotated[int, Between(0, 256)] = 0  # --servers
    traffic_mib_s: Count | None = None  # --traffic
    move_after_s: Seconds | None = None  # --move-after
    is_service: bool = False  # --service
    requeue_at_limit: bool = False  # --requeue-at-limit
    stop_if: tuple[Literal["stalled", "not_finite"], ...] | None = None  # --stop-if
    until_loss: float | None = None  # --until-loss
    preemptible: bool = False  # --preemptible
    suspendable: bool = False  # --suspendable
    checkpoint_signal: Literal["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP"] | None = None  # --checkpoint
    may_requeue: bool = True  # --no-requeue
    mps: bool = False  # --mps


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """What is stored with a job's command."""

    output: str | None = None  # --output
    notify: str | None = None  # --notify
    progress_pattern: str | None = None  # --progress


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """What applies to a submission as a whole."""

    after: tuple[str, ...] = ()  # --after
    after_any: tuple[str, ...] = ()  # --after-any
    after_failure: tuple[str, ...] = ()  # --after-failure
    after_start: tuple[str, ...] = ()  # --after-start
    after_each: tuple[str, ...] = ()  # --after-each
    after_ready: tuple[str, ...] = ()  # --after-ready
    delay_s: Seconds | None = None  # --at
    hold: bool = False  # --hold
    group: str | None = None  # --group
    max_gpu_hours: Annotated[float, Between(0)] | None = None  # --max-gpu-hours
    skip_done: bool = False  # --skip-done
    keep_going: bool = False  # --keep-going
    key: str | None = None  # --key
    snapshot: bool = False  # --snapshot
