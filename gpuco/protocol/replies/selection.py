"""The reply from which a client selects jobs of several queues by their parameters."""

from __future__ import annotations

from typing import TypedDict


class NamedJob(TypedDict):
    """A job that some words name, before any selector narrows them."""

    label: str
    parameters: dict[str, str]  # a removed job has none
    masked: dict[str, str]  # the same, without secrets
    is_private: bool  # it is another user's, so it has none either
    is_named_itself: bool  # by its id or its name, and not as one of a group or a range
    is_removed_failure: bool
