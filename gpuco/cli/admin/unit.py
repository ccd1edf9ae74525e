"""Builds the systemd unit for this installation, and checks whether root may run its code."""

from __future__ import annotations

import os
import site
import stat
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

import gpuco
from gpuco.client.system_unit import quoted
from gpuco.cluster.membership import MARK, folder_of
from gpuco.common.paths import Home
from gpuco.settings.catalog import SHIPPED

UNITS = SHIPPED.with_name("systemd")
PLACEHOLDER, PYTHON_PLACEHOLDER = "/usr/bin/env gpuco", "/usr/bin/env python3"
INHERITED_VARIABLES = ("GPUCO_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def unit_text(for_user: bool, environment: Mapping[str, str], python: str = sys.executable) -> str:
    """Return the unit file. Root's Python runs isolated, so no user's folder or variable can inject code."""
    text = (UNITS / ("gpuco-user.service" if for_user else "gpuco.service")).read_text()
    inherited = [name for name in INHERITED_VARIABLES if for_user or name == "GPUCO_HOME"]
    program = f"{quoted(python)}{'' if for_user else ' -I'} -m gpuco"
    return _with_variables(text.replace(PLACEHOLDER, program), {name: environment.get(name) for name in inherited})


def cluster_unit_text(marks: Mapping[str, str], environment: Mapping[str, str]) -> str:
    """Return the user unit that keeps this node in its cluster. `marks` are the variables by which it is found."""
    text = (UNITS / "gpuco-cluster.service").read_text().replace(PYTHON_PLACEHOLDER, quoted(sys.executable))
    return _with_variables(text, {name: environment.get(name) for name in INHERITED_VARIABLES} | dict(marks))


def lab_unit_text(home: Home, account: str, python: str = sys.executable) -> str:
    """Return the system unit that keeps this node in its lab."""
    text = (UNITS / "gpuco-lab.service").read_text().replace(PYTHON_PLACEHOLDER, f"{quoted(python)} -I")
    own = home.lab_account_dir
    settings = {
        "ConditionPathExists": home.lab_file.replace("%", "%%"),
        "User": account,
        "ReadWritePaths": quoted(own),
    }
    if any(Path(own).is_relative_to(folder) for folder in ("/tmp", "/var/tmp")):  # which a private one would hide
        settings |= {"PrivateTmp": "no", "ReadWritePaths": f"{quoted(own)} /tmp"}
    lines = (line.partition("=") for line in text.splitlines() if not line.startswith("Environment="))
    text = "".join(f"{key}{sign}{settings.get(key, value)}\n" for key, sign, value in lines)
    return _with_variables(text, {"GPUCO_HOME": own, MARK: str(folder_of(Home(own, system=False)))})


def _with_variables(text: str, folders: Mapping[str, str | None]) -> str:
    values = {name: os.path.abspath(folder) for name, folder in folders.items() if folder}
    lines = "".join(f"Environment={quoted(f'{name}={value}')}\n" for name, value in values.items())
    return text.replace("ExecStart=", f"{lines}WorkingDirectory=/\nExecStart=")


def code_paths() -> list[Path]:
    locations = {sys.executable, sysconfig.get_path("stdlib"), *site.getsitepackages(), os.path.dirname(gpuco.__file__)}
    locations |= {str(SHIPPED), os.path.join(sys.prefix, "pyvenv.cfg")}
    added = (line for folder in site.getsitepackages() for pth in Path(folder).glob("*.pth") for line in _lines(pth))
    return [
        Path(location) for location in sorted(locations | set(filter(os.path.isabs, added))) if os.path.exists(location)
    ]


def writable_by_others(locations: list[Path]) -> Path | None:
    """Return the first file or folder through which a non-root user could change these paths."""
    seen: set[Path] = set()
    for path in (path for location in locations for path in _walk(location)):
        for step in _path_steps(path, seen):
            status = step.lstat()
            is_open = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid)
            is_safe_parent = step != path and status.st_mode & stat.S_ISVTX  # as /tmp is
            if status.st_uid or (is_open and not is_safe_parent and not stat.S_ISLNK(status.st_mode)):
                return step
    return None


def closed_to_others(locations: list[Path]) -> Path | None:
    steps = (step for location in locations for step in _path_steps(location, set()))
    return next((step for step in steps if step.is_dir() and not step.stat().st_mode & stat.S_IXOTH), None)


def _walk(location: Path) -> Iterator[Path]:
    yield location
    for folder, folders, files in os.walk(location):
        yield from (Path(folder, name) for name in (*folders, *files))


def _path_steps(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield a path's parents and the path itself, and the same for the target of each link among them."""
    if path in seen or not os.path.lexists(path):
        return
    seen.add(path)
    yield from _path_steps(path.parent, seen)
    yield path
    if path.is_symlink():
        yield from _path_steps(Path(os.path.normpath(path.parent.resolve() / os.readlink(path))), seen)


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines()
