"""Sums up, for the agent, what a command's programs do about cards, containers, memory and the clock."""

from __future__ import annotations

from gpuco.client.programs.choices import choices_of
from gpuco.client.programs.code_hints import HintReader
from gpuco.client.programs.command_hints import Hints
from gpuco.client.programs.containers import ContainerRun, starts_a_container
from gpuco.client.programs.detaching import detached_work
from gpuco.client.programs.shell import TypedWord
from gpuco.client.programs.walk import Walk
from gpuco.common.errors import InputError
from gpuco.common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.walk import Call

MAX_CHOICES = 20
NEEDS_A_TERMINAL = "needs a terminal, and a queued job has none. Drop -t, or use `gpuco run`."


def findings_of(
    argv: Sequence[str], directory: str, environment: Mapping[str, str], files: Files, reader: HintReader | None = None
) -> dict[str, Any]:
    """Return the fields of `queue.handlers.findings.Findings` that do not have their defaults, or refuse the job."""
    hints, reader = Hints(), reader or HintReader(files)
    walk, found = Walk(argv, directory, environment, files), dict[str, "Any"]()
    choices: dict[str, dict[str, Any]] = {}
    calls: list[Call] = []
    for call in walk.calls():
        calls.append(call)
        reader.add(hints, call.all_words, call.directory, call.variables.values, "".join(call.documents[-1:]))
        for each in choices_of(call, walk, files):
            choices.setdefault(str(each["choice"]), each)
        if starts_a_container(call.words):
            found["in_container"] = True
            if call.is_in_shell and _needs_a_terminal(call):
                place = f" ({call.place})" if call.place else ""
                found["without_terminal"] = f"`{call.name} run -it`{place} {NEEDS_A_TERMINAL}"
    if problem := detached_work(calls):
        raise InputError(printable(problem))
    return found | hints.fields() | ({"choices": list(choices.values())[:MAX_CHOICES]} if choices else {})


def _needs_a_terminal(call: Call) -> bool:
    """Whether it is sure to fail without one. An option from a variable is often there only if a terminal is."""
    run = ContainerRun.parse([word for word in call.words if isinstance(word, TypedWord) or not word.startswith("-")])
    if not run or run.engine_name == "podman" or run.has("-d", "--detach") or call.is_fallback:
        return False
    return run.has("-i", "--interactive") and run.has("-t", "--tty")
