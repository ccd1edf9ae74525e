"""The page of the keys and marks of `gpuco top`, and of the addresses of `gpuco web`."""

from __future__ import annotations

from collections.abc import Iterable

from textual.binding import Binding

from gpuco.tui.screens import dashboard, job, sweep
from gpuco.tui.screens.help import MARKS
from gpuco.tui.screens.job_pages import PAGES
from gpuco.tui.text import CLASS_LETTERS
from tools.reference.markdown import blocks, sentence, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import rules_at

TITLE = "Top and the web page"
SUMMARY = "The keys and marks of `gpuco top`, and the addresses of `gpuco web`"


def page() -> str:
    classes = "   ".join(f"{letter} {job_class}" for job_class, letter in CLASS_LETTERS.items())
    return blocks(
        f"# {TITLE}",
        "## Keys",
        "In [`gpuco top`](commands.md#gpuco-top), `?` lists the keys of the screen that you are on.",
        _keys([key for key in dashboard.KEYS if _action(key) not in ("playback", "help")]),
        "With `--replay`:",
        _keys([key for key in dashboard.KEYS if _action(key) == "playback"]),
        f"On a job, whose pages are {', '.join(PAGES)}:",
        _keys(job.KEYS),
        "On a sweep's curves:",
        _keys(sweep.KEYS),
        "## Marks",
        "\n".join(("```text", classes, *MARKS, "```")),
        rules_at("tui.panels.card_lines"),
        rules_at("tui.panels.queue"),
        rules_at("tui.sources.live"),
        "## Curves",
        rules_at("tui.screens.curve_pages:sweep_curves"),
        rules_at("display.curve_layout"),
        "## The web page",
        "[`gpuco web`](commands.md#gpuco-web) prints its address.",
        rules_at("web.server:serve"),
        rules_at("web.guard"),
    )


def _keys(keys: Iterable[Binding]) -> str:
    """One key's text may cover the others of its action."""
    keys = list(keys)
    explained = [key for key in keys if key.tooltip]
    for key in (key for key in keys if _action(key) not in map(_action, explained)):
        raise IncompleteError(f"The key {key.key} of `gpuco top` has no tooltip.")
    return table(("Key", "What it does"), ((f"`{k.key_display or k.key}`", sentence(k.tooltip)) for k in explained))


def _action(key: Binding) -> str:
    return key.action.partition("(")[0]
