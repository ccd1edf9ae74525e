"""Finds work that a command hands to tmux, Docker or another daemon, and then does not wait for.

It does not see such a step in a Python program, a shell function or a branch of an `if`. The job's card then stays
taken until NVML shows it free.
"""

from __future__ import annotations

import itertools
import re

from gpuco.client.programs.containers import COMPOSERS, ENGINES, ContainerRun

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.client.programs.walk import Call

LOOPS, BRANCHES = {"while", "until"}, {"if", "case", "select"}
NO_WORK = r"|echo|printf|date|exit|return|true|:|\[|test|cd|popd|set|shift|for|read|wait|disown|let|atq"
SCREEN_VALUES = "ScehpstT"  # the letters of the options that take one
REMEDY = "A job needs no terminal, so submit the command itself"


def detached_work(calls: Sequence[Call]) -> str | None:
    """Return the error, if the last thing that these calls do is to leave their work to a daemon.

    Whatever follows may be the job's real work, or may wait for the daemon's. So may another branch of a test.
    """
    if any(call.name in ENGINES and re.search(r"(?:\$\(|`).*\brun\b", " ".join(call.words)) for call in calls[-2:-1]):
        return None  # as in `docker wait $(docker run -d ...)`, whose outer command is listed first
    for call in itertools.takewhile(lambda call: _hand_over(call) or _does_no_work(call), reversed(calls)):
        if (found := _hand_over(call)) and not call.blocks & BRANCHES:
            what, remedy = found
            return (
                f"`{what}`{f' ({call.place})' if call.place else ''} leaves the work to a daemon, so the job would be "
                f"done before its work has run, and its cards would look free. {remedy}."
            )
    return None


def _hand_over(call: Call) -> tuple[str, str] | None:
    """Return how it hands over work, if it does, and the remedy."""
    arguments = call.words[1:]
    if call.name == "tmux" and (command := _tmux_command(arguments)):
        return f"tmux {command}", REMEDY
    if call.name == "screen" and (options := _screen_options(arguments)):
        return f"screen {options}", REMEDY
    if call.name == "systemd-run" and not any(map(_makes_systemd_run_wait, arguments)):
        return "systemd-run", "Add --scope, or submit the command itself"
    if call.name in ("at", "batch") and _schedules(call.words):
        return call.name, "Submit the command itself, with --at"
    if call.name in (*ENGINES, *COMPOSERS) and (command := _detached_container(call.words)):
        return f"{call.name} {command} -d", "Drop -d or --detach"
    return None


def _schedules(words: Sequence[str]) -> bool:
    """Whether `at` or `batch` is given work. A script or a function of the user's own may well have such a name."""
    folder, _, name = words[0].rpartition("/")
    arguments = " ".join(words[1:])
    has_operand = name == "batch" and bool(arguments) and not arguments.startswith("-")  # the real one takes none
    return folder in ("", "/bin", "/usr/bin") and not has_operand and not re.search(r"(?:^| )-[lrdcV]", arguments)


def _does_no_work(call: Call) -> bool:
    if call.name == "sleep":  # a long one, or one in a loop, is a way to wait
        return not call.blocks & LOOPS and bool(re.fullmatch(r"\d{1,2}(\.\d*)?s?", "".join(call.words[1:])))
    is_listing = call.words[1:2] in (["ls"], ["list-sessions"], ["-ls"], ["-list"], ["ps"])
    return bool(re.fullmatch(NO_WORK, call.name)) or (call.name in ("tmux", "screen", *ENGINES) and is_listing)


def _tmux_command(arguments: Sequence[str]) -> str | None:
    if any(word in ("wait", "wait-for", "a", "attach", "attach-session") for word in _tmux_commands(arguments)):
        return None
    for command in _tmux_commands(arguments):
        if command in ("new", "new-session") and any(re.fullmatch(r"-[ADEPX]*d\w*", word) for word in arguments):
            return f"{command} -d"
        if command in ("send", "send-keys") and {"enter", "c-m"} & {word.lower() for word in arguments}:
            return command
        if command in ("neww", "new-window", "splitw", "split-window"):
            return command
    return None


def _tmux_commands(arguments: Sequence[str]) -> list[str]:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in ("-c", "-f", "-L", "-S", "-T") else 1
    return [word for before, word in itertools.pairwise((";", *arguments[at:])) if before == ";"]


def _screen_options(arguments: Sequence[str]) -> str | None:
    letters, at = "", 0
    while at < len(arguments) and arguments[at].startswith("-"):
        if arguments[at] == "-Logfile":
            at += 2
            continue
        switches, *value = re.split(f"[{SCREEN_VALUES}]", arguments[at], maxsplit=1)
        letters += switches
        at += 2 if value == [""] else 1
    if "X" in letters:
        return "-X" if arguments[at : at + 1] in (["stuff"], ["screen"], ["exec"]) else None
    return "-dm" if "d" in letters and "m" in letters else None


def _makes_systemd_run_wait(word: str) -> bool:
    return bool(re.fullmatch(r"--(?:wait|scope|pty|pipe|shell|help|version)|-[qGdr]*[tPS][qGdrtPS]*", word))


def _detached_container(words: Sequence[str]) -> str | None:
    at = next((at for at, word in enumerate(words) if word in ("run", "exec", "up")), 0)
    if not at:
        return None
    run = ContainerRun.parse(["docker", "run", *words[at + 1 :]])  # their options have one form
    is_detached = {"-d", "--detach"} & set(words[at:]) if words[at] == "up" else run and run.has("-d", "--detach")
    return words[at] if is_detached else None
