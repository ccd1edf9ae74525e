"""Reads what is needed to select jobs by their parameters."""

from __future__ import annotations

import json
from collections.abc import Mapping

from gpuco.client.command import is_shell_line
from gpuco.learn.arguments import named_words
from gpuco.protocol.replies.selection import NamedJob
from gpuco.queue.store import Store
from gpuco.queue.store.documents import LISTED, listed
from gpuco.queue.store.job_rows import SUCCEEDED

# Given two paths, json_extract returns JSON, which alone can hold a value that is not UTF-8.
_EXACT_AND_MASKED = "json_extract(command, '$.parameters', '$.masked.parameters')"
_COMMANDS = "json_extract(command, '$.argv', '$.masked.argv')"


def with_parameters(store: Store, is_named_itself: Mapping[int, bool], viewer: str | None) -> list[NamedJob]:
    """Describe these jobs. One that the viewer may not see has no parameters, so that no answer depends on them."""
    job_ids = list(is_named_itself)
    users = store.jobs.column_of("user", job_ids)
    texts = store.jobs.column_of(_EXACT_AND_MASKED, [job_id for job_id in users if viewer in (None, users[job_id])])
    commands = store.jobs.column_of(_COMMANDS, [job_id for job_id, text in texts.items() if text.startswith("[{},")])
    removed_failure = f"id IN {LISTED} AND +removed_at IS NOT NULL AND NOT {SUCCEEDED}"
    removed_failures = set(store.outcomes.ids_where(removed_failure, listed(job_ids)))
    jobs: list[NamedJob] = []
    for job_id in job_ids:
        exact, masked = json.loads(texts[job_id]) if job_id in texts else (None, None)
        if job_id in commands:  # it is of no sweep, so its arguments stand for parameters, as they do in `results`
            own_argv, masked_argv = json.loads(commands[job_id])
            exact = _arguments(masked_argv or own_argv)
        jobs.append(
            {
                "label": str(store.label(job_id)),
                "parameters": exact or {},
                "masked": masked or exact or {},
                "is_private": job_id in users and job_id not in texts,
                "is_named_itself": is_named_itself[job_id],
                "is_removed_failure": job_id in removed_failures,
            }
        )
    return jobs


def _arguments(argv: list[str]) -> dict[str, str]:
    words = argv[2].split() if is_shell_line(argv) else argv
    return {name.lstrip("-+"): value for name, value in named_words(words) if value and not name.startswith("#")}
