"""Finds what tells runs apart: their parameters and, for jobs that were submitted one by one, their arguments."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from gpuco.protocol.replies.runs import RunView

    Settings = dict[str, str]

FLAG = "yes"  # the value of an option that takes none


def settings_of(runs: Sequence[RunView]) -> list[Settings]:
    """Return each run's parameters, together with those of its arguments in which the runs differ."""
    batches = [(str(run["id"]).rstrip("0123456789"), run["batch"]) for run in runs]
    if not runs[1:] or (len(set(batches)) == 1 and runs[0]["parameters"]):
        return [run["parameters"] for run in runs]
    arguments = [_arguments(run["command"]) for run in runs]
    in_sweeps: dict[object, list[int]] = {}
    for at, run in enumerate(runs):
        if run["parameters"]:
            in_sweeps.setdefault(batches[at], []).append(at)
    swept = [at for members in in_sweeps.values() for at in members]
    # An argument such as `--out runs/{seed}` only repeats a parameter.
    repeated = {name for members in in_sweeps.values() for name in differing(arguments[at] for at in members)}
    repeated |= _copies([arguments[at] for at in swept], [runs[at]["parameters"] for at in swept])
    for at in swept:
        arguments[at] = {name: value for name, value in arguments[at].items() if name not in repeated}
    names = differing(its for its, run in zip(arguments, runs, strict=True) if run["command"])
    return [
        run["parameters"] | {name: its[name] for name in names if name in its and name not in run["parameters"]}
        for run, its in zip(runs, arguments, strict=True)
    ]


def differing(settings: Iterable[Settings]) -> list[str]:
    """Return the names whose values are not the same in all."""
    every = list(settings)
    names: Settings = {}
    for its in every:
        names.update(its)
    return [name for name in names if any(its.get(name) != names[name] for its in every)]


def settings_text(settings: Settings, names: Iterable[str]) -> str:
    return " ".join(f"{name}={settings[name]}" for name in names if name in settings)


def _copies(arguments: list[Settings], parameters: list[Settings]) -> set[str]:
    """Return the arguments that always have the value of one parameter, as in `--learning-rate {lr}`."""
    pairs = ((name, source) for name in arguments[0] for source in parameters[0]) if arguments else ()
    return {
        name
        for name, source in pairs
        if all(its.get(name) == own.get(source) for its, own in zip(arguments, parameters, strict=True))
    }


def _arguments(command: list[str]) -> Settings:
    from gpuco.client.command import is_shell_line  # one sweep needs neither, and they take long to load
    from gpuco.learn.arguments import parse_arguments

    words = _split(command[2]) + command[3:] if is_shell_line(command) else command
    named = parse_arguments(words)
    return {_column_name(name): value or (FLAG if name[0] == "-" else "") for name, value in named.items()}


def _column_name(name: str) -> str:
    """Positional arguments are numbered as in `sys.argv`, without the options."""
    if name.startswith("#"):
        return "program" if name == "#1" else f"arg{int(name[1:]) - 1}"
    return name.lstrip("-+")


def _split(line: str) -> list[str]:
    if "'" not in line and '"' not in line:
        return line.split()
    import shlex

    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
