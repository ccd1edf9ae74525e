"""The text of `gpuco --help`, with what most people need, and of `gpuco --help-all`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import gpuco

MOST_NEEDED = {
    "run jobs": ("submit", "run", "wait", "cancel", "retry", "edit"),
    "look at them": ("status", "queue", "logs", "why", "results", "top", "gpus"),
    "get started": ("demo", "doctor"),
}
EXAMPLES = """\
examples:
  gpuco submit -- python train.py   queue a job, and print its id
  gpuco logs -f @                   @ is your last job
  gpuco --host box top              run any command on another machine, through ssh"""
MORE_EXAMPLES = """
  gpuco --host box --folder code/x submit -- python train.py
                                    in a git repository: send its code, and run it in that folder there"""


def overview(sections: Mapping[str, Mapping[str, str]], is_whole: bool) -> str:
    summaries = {name: summary for section in sections.values() for name, summary in section.items()}
    listed: Mapping[str, Iterable[str]] = sections if is_whole else MOST_NEEDED
    blocks = (
        "\n".join((f"{title}:", *(f"  {name:<11} {summaries[name]}" for name in names)))
        for title, names in listed.items()
    )
    more = "" if is_whole else f" `gpuco --help-all` lists all {len(summaries)}."
    return "\n\n".join(
        (
            f"usage: gpuco [--host HOST{' [--folder PATH]' if is_whole else ''}] COMMAND [OPTIONS]",
            gpuco.__doc__ or "",
            *blocks,
            EXAMPLES + (MORE_EXAMPLES if is_whole else ""),
            f"Each command has its own --help.{more}",
        )
    )
