# The keywords of the Python interface, for type checkers.
# Generated from gpuco/client/option_table.py by `make generate`. Do not edit.

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, TypedDict

from gpuco.client.api_types import References

class ClientOptions(TypedDict, total=False):
    gpus: float | Literal["all"]
    on: int | str | Iterable[int]
    vram: int | str
    cpus: float
    mem: int | str
    job_class: Literal["compute", "memory", "light"]
    exclusive: bool
    name: str
    project: str
    priority: int
    time: float | str
    estimate: float | str
    after: References
    after_any: References
    after_failure: References
    after_start: References
    after_each: References
    after_ready: References
    at: float | str | datetime
    retries: int
    max_running: int
    hold: bool
    group: str
    max_gpu_hours: float
    skip_done: bool
    keep_going: bool
    stop_early: str
    key: str
    cluster: bool
    node: str
    nodes: int
    nodelist: str | Iterable[str]
    exclude: str | Iterable[str]
    servers: int
    traffic: int | str
    move_after: float | str
    live_code: bool
    snapshot: bool
    output: str | os.PathLike[str]
    env: Mapping[str, object]
    cwd: str | os.PathLike[str]
    service: bool
    requeue_at_limit: bool
    notify: str
    stop_if: str | Iterable[str]
    progress: str
    until_loss: float
    preemptible: bool
    suspendable: bool
    checkpoint: str
    no_requeue: bool
    mps: bool

class ExecutorOptions(TypedDict, total=False):
    gpus: float | Literal["all"]
    on: int | str | Iterable[int]
    vram: int | str
    cpus: float
    mem: int | str
    job_class: Literal["compute", "memory", "light"]
    exclusive: bool
    name: str
    project: str
    priority: int
    time: float | str
    estimate: float | str
    after: References
    after_any: References
    after_ready: References
    at: float | str | datetime
    retries: int
    max_running: int
    hold: bool
    group: str
    live_code: bool
    snapshot: bool
    output: str | os.PathLike[str]
    env: Mapping[str, object]
    cwd: str | os.PathLike[str]
    notify: str
    progress: str
    until_loss: float
    preemptible: bool
    suspendable: bool
    no_requeue: bool
    mps: bool

class EditOptions(TypedDict, total=False):
    gpus: float | Literal["all"]
    on: int | str | Iterable[int]
    vram: int | str
    cpus: float
    mem: int | str
    job_class: Literal["compute", "memory", "light"]
    exclusive: bool
    name: str
    project: str
    priority: int
    time: float | str
    estimate: float | str
    at: float | str | datetime
    retries: int
    max_running: int
    max_gpu_hours: float
    stop_early: str
    requeue_at_limit: bool
    stop_if: str | Iterable[str]
    until_loss: float
    preemptible: bool
    suspendable: bool
    no_requeue: bool
    mps: bool
