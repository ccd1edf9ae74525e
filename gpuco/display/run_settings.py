"""Finds what tells runs apart: their parameters, and the arguments and variables that those do not explain."""

from __future__ import annotations

import itertools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from gpuco.protocol.replies.runs import RunView

    Settings = dict[str, str]


def settings_of(runs: Sequence[RunView]) -> list[Settings]:
    """Return each run's parameters, together with whatever else it was given in which the runs differ."""
    sweeps = list(map(submission_of, runs))
    settings = [run["parameters"] for run in runs]
    if not runs[1:] or (len(set(sweeps)) == 1 and runs[0].get("has_template")):
        return settings
    from gpuco.display.placeholders import patterns_of  # one sweep needs neither, and they take long to load
    from gpuco.display.run_arguments import arguments_of

    (arguments, spellings), parameters = arguments_of(runs), settings
    are_visible = [bool(run["command"]) for run in runs]
    settings = [its.copy() for its in parameters]
    for name in differing(itertools.compress(arguments, are_visible)):
        texts = [its.get(name) for its in arguments]
        if len(set(itertools.compress(patterns_of(texts, parameters, sweeps), are_visible))) == 1:
            continue  # as `--out runs/{seed}` does, it only repeats a parameter
        is_taken = any(
            text is not None and its.get(name, text) != text for text, its in zip(texts, parameters, strict=True)
        )
        for its, text in zip(settings, texts, strict=True):
            its |= {} if text is None else {spellings[name] if is_taken else name: text}
    return settings


def submission_of(run: RunView) -> tuple[str, int]:
    """Return what is equal for the runs of one submission, whichever queue they are in."""
    return str(run["id"]).rstrip("0123456789"), run["batch"]


def differing(settings: Iterable[Settings]) -> list[str]:
    """Return the names whose values are not the same in all."""
    every = list(settings)
    names: Settings = {}
    for its in every:
        names.update(its)
    return [name for name in names if any(its.get(name) != names[name] for its in every)]


def settings_text(settings: Settings, names: Iterable[str]) -> str:
    return " ".join(f"{name}={settings[name]}" for name in names if name in settings)
