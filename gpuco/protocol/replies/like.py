"""The reply from which `submit --like` makes a new job."""

from __future__ import annotations

from typing import Any

from gpuco.protocol.replies.jobs import StoredBatch


class JobToCopy(StoredBatch):
    """One job. Its command has the placeholders that it was typed with, if those are known."""

    options: dict[str, Any]  # by their names in the table, as the parser would give them; but `on` has UUIDs
    name: str  # also if it was given none
    output: str | None  # with its parameters filled in
    own_variables: list[str]
    unused_parameters: list[str]
    process: dict[str, Any]  # its umask, limits, CPUs and niceness
    stdin: dict[str, str] | None
    slurm: dict[str, Any] | None
    requeue_at_reboot: bool
    notices: list[str]
