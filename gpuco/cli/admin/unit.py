"""The systemd unit for this installation, and whether root may run its code."""

from __future__ import annotations

import os
import site
import stat
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

import gpuco
from gpuco.settings.catalog import SHIPPED

UNITS = SHIPPED.with_name("systemd")
STAND_IN = "/usr/bin/env gpuco"
PASSED_ON = ("GPUCO_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def unit_text(for_user: bool, environment: Mapping[str, str], python: str = sys.executable) -> str:
    """Root's Python runs isolated, so that no user's folder or variable can put code into it."""
    text = (UNITS / ("gpuco-user.service" if for_user else "gpuco.service")).read_text()
    passed_on = [name for name in PASSED_ON if environment.get(name) and (for_user or name == "GPUCO_HOME")]
    values = {name: os.path.abspath(environment[name]) for name in passed_on}
    lines = "".join(f"Environment={_quoted(f'{name}={value}')}\n" for name, value in values.items())
    lines += "WorkingDirectory=/\n"
    program = f"{_quoted(python)}{'' if for_user else ' -I'} -m gpuco"
    return text.replace(STAND_IN, program).replace("ExecStart=", lines + "ExecStart=")


def code_places() -> list[Path]:
    places = {sys.executable, sysconfig.get_path("stdlib"), *site.getsitepackages(), os.path.dirname(gpuco.__file__)}
    places |= {str(SHIPPED), os.path.join(sys.prefix, "pyvenv.cfg")}
    added = (line for folder in site.getsitepackages() for pth in Path(folder).glob("*.pth") for line in _lines(pth))
    return [Path(place) for place in sorted(places | set(filter(os.path.isabs, added))) if os.path.exists(place)]


def writable_by_others(places: list[Path]) -> Path | None:
    """The first file or folder by which someone other than root could change what is there."""
    seen: set[Path] = set()
    for path in (path for place in places for path in _within(place)):
        for step in _way_to(path, seen):
            status = step.lstat()
            is_open = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid)
            is_safe_parent = step != path and status.st_mode & stat.S_ISVTX  # as /tmp is
            if status.st_uid or (is_open and not is_safe_parent and not stat.S_ISLNK(status.st_mode)):
                return step
    return None


def closed_to_others(places: list[Path]) -> Path | None:
    steps = (step for place in places for step in _way_to(place, set()))
    return next((step for step in steps if step.is_dir() and not step.stat().st_mode & stat.S_IXOTH), None)


def _within(place: Path) -> Iterator[Path]:
    yield place
    for folder, folders, files in os.walk(place):
        yield from (Path(folder, name) for name in (*folders, *files))


def _way_to(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Its parents and itself, and the same for wherever a link among them leads."""
    if path in seen or not os.path.lexists(path):
        return
    seen.add(path)
    yield from _way_to(path.parent, seen)
    yield path
    if path.is_symlink():
        yield from _way_to(Path(os.path.normpath(path.parent.resolve() / os.readlink(path))), seen)


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines()


def _quoted(word: str) -> str:
    """As systemd.syntax(7) has it."""
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'
