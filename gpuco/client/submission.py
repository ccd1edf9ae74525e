"""Captures a command with all that it would inherit from this process."""

from __future__ import annotations

import os
import resource

from gpuco.client import command
from gpuco.client.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

LIMITS = (
    "RLIMIT_AS",
    "RLIMIT_CORE",
    "RLIMIT_CPU",
    "RLIMIT_DATA",
    "RLIMIT_FSIZE",
    "RLIMIT_MEMLOCK",
    "RLIMIT_NOFILE",
    "RLIMIT_NPROC",
    "RLIMIT_STACK",
)


def to_wire(value: str | bytes) -> str:
    """Any bytes as text for JSON, whatever the locale at either end."""
    return os.fsencode(value).decode("utf-8", "surrogateescape")


def from_wire(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def inherited_environment() -> dict[bytes, bytes]:
    """The environment as this process received it. Python adds LC_CTYPE to its own under the C locale."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def shell_command(line: str, environment: Mapping[bytes, bytes]) -> list[str]:
    shell = os.fsdecode(environment.get(b"SHELL", b""))
    usable = os.path.basename(shell) in command.SHELLS and os.access(shell, os.X_OK)
    return [shell if usable else "/bin/sh", "-c", line]


def capture(argv: list[str], environment: Mapping[bytes, bytes]) -> dict[str, Any]:
    """The `command` and `environment` of a submit request. Refuses a program that could not be run."""
    try:
        directory = os.getcwd()
    except OSError:
        raise InputError("The current directory no longer exists. Change to one that does.") from None
    _check_program(argv[0], os.fsdecode(environment.get(b"PATH", os.fsencode(os.defpath))))
    umask = os.umask(0)
    os.umask(umask)
    words = command.plain_words(argv)
    script, arguments = command.split_script(words)
    return {
        "command": {
            "argv": [to_wire(word) for word in argv],
            "directory": to_wire(directory),
            "umask": umask,
            "limits": {name: resource.getrlimit(getattr(resource, name))[0] for name in LIMITS},
            "cpus": sorted(os.sched_getaffinity(0)),
            "niceness": os.getpriority(os.PRIO_PROCESS, 0),
            "program": to_wire(words[0]),
            "script": to_wire(script),
            "files": {to_wire(path): digest for path, digest in command.digest_files(words, script).items()},
        },
        "arguments": [to_wire(word) for word in arguments],
        "environment": {to_wire(name): to_wire(value) for name, value in environment.items()},
    }


def _check_program(program: str, search_path: str) -> None:
    places = [program] if "/" in program else [os.path.join(folder, program) for folder in search_path.split(":")]
    files = [place for place in places if os.path.isfile(place)]
    if any(os.access(file, os.X_OK) for file in files):
        return
    if files:
        remedy = "Run `chmod +x` on it, or put its interpreter in front."
        raise InputError(f"{files[0]!r} is not executable. {remedy}")
    if " " in program or "=" in program:
        remedy = "To run a shell command line, add --shell."
    elif os.path.isfile(program):
        remedy = f"Write ./{program}, or put its interpreter in front."
    else:
        remedy = "Check the spelling, and that its environment is activated."
    raise InputError(f"There is no program {program!r}{'' if '/' in program else ' on your PATH'}. {remedy}")
