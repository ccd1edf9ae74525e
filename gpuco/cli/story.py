"""A decision as one line of a story."""

from __future__ import annotations

from typing import Any

GROUNDS = {"why_now": "why then:", "why_here": "why there:"}


def story_line(decision: dict[str, Any], when: str, with_subject: bool) -> str:
    if decision["topic"] in GROUNDS:
        return f"{' ' * len(when)}    {GROUNDS[decision['topic']]:<10} {decision['text']}"
    subject = f"GPU {decision['gpu']} " if decision["job"] is None else f"job {decision['job']} "
    return f"{when}  {subject * with_subject}{decision['text']}"
