"""The page of what a program relies on when it submits and waits."""

from __future__ import annotations

from gpuco.queue.store.outbox import RECEIPTS_KEPT
from tools.reference.markdown import blocks
from tools.reference.stated_rules import rules_at

TITLE = "Automation"
SUMMARY = "For programs: waiting, repeating a submission, and a group's budget"


def page() -> str:
    return blocks(
        f"# {TITLE}",
        "## Waiting",
        "These are the rules of [`gpuco wait`](commands.md#gpuco-wait).",
        rules_at("cli.jobs.wait:run"),
        rules_at("cli.jobs.submit.waiting"),
        rules_at("display.brief"),
        "## Repeating a submission",
        rules_at("queue.handlers.repeats"),
        f"gpuco remembers the keys of each user's last {RECEIPTS_KEPT:,} submissions.",
        "## A group's budget",
        rules_at("queue.handlers.group_budgets"),
    )
