"""Says what a request did to the jobs that it named."""

from __future__ import annotations

from collections.abc import Iterator

from gpuco.common.units import ranges_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.jobs import Change, JobId

# By the state that a job had. "{is}" follows the number of jobs. Any other state gets the last.
MESSAGES = {
    "cancel": (
        {"queued": "{is} cancelled", "held": "{is} cancelled", "running": "{is} being cancelled"},
        "had already ended: {state}",
    ),
    "hold": ({"queued": "{is} held", "held": "{was} held already"}, "cannot be held: {state}"),
    "release": ({"held": "{is} released", "queued": "{was} not held"}, "{is} not held, but {state}"),
    "front": (
        dict.fromkeys(("queued", "held", "failed", "cancelled"), "{is} moved to the front"),
        "cannot be changed: {state}",
    ),
    "retry": ({}, "{was} not retried: {state}"),
    "edit": (
        {"queued": "{is} changed", "held": "{is} changed"}
        | dict.fromkeys(("failed", "cancelled"), "{is} changed, and can be run again with `gpuco retry`"),
        "cannot be changed: {state}",
    ),
}
NEW_CODE = (
    ". The code has changed, so gpuco now runs your current code. To keep a job's old code next time, add --same-code"
)
FOR_RUNNING = {
    "hold": "cannot be held: running. `gpuco cancel ID` ends a job, and `gpuco retry ID` starts it again later",
    "retry": "{was} not retried: running. To start a job again, first end it with `gpuco cancel ID`",
}


def took_effect(request: str, change: Change) -> bool:
    if "refused" in change:
        return False
    return change["was"] in MESSAGES[request][0] or change.get("edited", False) or change["was"] != change["state"]


def change_lines(request: str, changes: list[Change]) -> Iterator[str]:
    by_message: dict[str, list[JobId]] = {}
    for change in changes:
        usual, otherwise = MESSAGES[request]
        if "refused" in change:
            usual, otherwise = {}, "{is} " + change["refused"]
        elif request == "retry" and took_effect(request, change):
            otherwise = "{is} released" if change["was"] == "held" else "{is} queued again"
            otherwise += NEW_CODE if change.get("code_changed") else ""
        elif request == "hold" and change.get("edited"):
            usual, otherwise = {}, "{is} now held until an administrator's release"
        elif request == "edit" and change["was"] == "running":
            otherwise = (
                "{is} changed"
                if change.get("edited")
                else "{is} running, so only --time, --estimate, --name, --priority, --stop-if and --stop-early "
                "can change. For another option, run `gpuco cancel ID`, then this edit, then `gpuco retry ID`"
            )
        elif request == "edit" and change.get("edited"):  # its group's budget
            otherwise = "{is} changed"
        elif request in FOR_RUNNING and change["was"] == "running":
            otherwise = FOR_RUNNING[request]
        elif change.get("stopped_early"):
            otherwise = "{was} not retried: stopped early. Give a run's own id to have it run to its end"
        elif request == "retry" and {each["was"] for each in changes} == {"done"}:
            otherwise = "{was} not retried: done. --done retries such jobs too"
        elif request == "retry" and change.get("dependency_failed"):
            otherwise = (
                "still cannot run. Retry what failed before it; `gpuco why` names that. "
                "Or use `gpuco submit --like ID`, which drops the dependencies"
            )
        by_message.setdefault(usual.get(change["was"], otherwise).replace("{state}", change["was"]), []).append(
            change["id"]
        )
    for message, ids in by_message.items():
        verbs = {"is": "is", "was": "was"} if len(ids) == 1 else {"is": "are", "was": "were"}
        yield f"{'Jobs' if len(ids) > 1 else 'Job'} {ranges_text(ids)} {message.format_map(verbs)}."
    yield from (f"Job {change['id']} {change['warning']}." for change in changes if "warning" in change)
