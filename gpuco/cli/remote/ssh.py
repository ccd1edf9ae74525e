"""Starts gpuco on the box through the user's own ssh, in the environment of their login shell there."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO, cast

import gpuco
from gpuco.cli.remote.channel import GREETING, HEARTBEAT_S, Channel, LostConnectionError, in_thread, write_all
from gpuco.common.errors import GpucoError, InputError

# The login shell reads this line, so it has nothing that bash, zsh, fish and csh read differently.
COMMAND = "/bin/sh -c 'read -r script && eval \"$script\"'"
OPTIONS = ("-T", "-oRemoteCommand=none", "-oServerAliveInterval=15")
# A login shell of its own saves the environment, so nothing that its start-up files read or print can reach the
# connection. Many set up conda and the like only for an interactive shell, so that is tried first.
SCRIPT = rf"""
GPUCO_LOGIN=$(mktemp -d) || exit; export GPUCO_LOGIN;
trap 'rm -rf "$GPUCO_LOGIN"' EXIT; trap exit HUP PIPE TERM;
folder=$GPUCO_LOGIN; shell=${{SHELL:-/bin/sh}}; first_path=$PATH; save='exec /bin/sh "$GPUCO_LOGIN/save"';
echo 'cat /proc/$$/environ >"$GPUCO_LOGIN/environ"; (echo umask $(umask); export -p) >"$GPUCO_LOGIN/exports"'
  >"$folder/save";
{{ case $shell in
  *csh) echo "$save" | "$shell" -l;;
  *) setsid -w timeout -s KILL 30 "$shell" -l -i -c "$save"; [ -s "$folder/exports" ] || "$shell" -l -c "$save";;
esac; [ -s "$folder/exports" ] && command . "$folder/exports"; }} </dev/null >/dev/null 2>&1;
unset GPUCO_HOST;
program=$(PATH=$PATH:$first_path:$HOME/.local/bin; command -v gpuco) || {{ printf '\n{GREETING} absent\n'; exit; }};
"$program" --serve-ssh "$folder" 2>"$folder/errors" ||
  printf '\n{GREETING} failed %s: %s\n' "$("$program" --version 2>/dev/null)" "$(tail -n 1 "$folder/errors")"
"""
EXIT_TIMEOUT_S = 2.0


@contextlib.contextmanager
def connect(host: str) -> Iterator[Channel]:
    process = _start(host)
    source, sink = cast(BinaryIO, process.stdout), cast(BinaryIO, process.stdin)
    channel = None
    try:
        with contextlib.suppress(OSError):  # ssh has given up, and said why
            write_all(sink.fileno(), " ".join(SCRIPT.split()).encode() + b"\n")
        _check_greeting(host, _read_greeting(source))
        in_thread(_beat, channel := Channel(source, sink))
        yield channel
    finally:
        # An ssh that is killed may leave its session open on a shared connection, so it first gets the end of input.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            sink.close()
            process.wait(EXIT_TIMEOUT_S if channel else 0)
        process.terminate()
        process.wait()


def _start(host: str) -> subprocess.Popen[bytes]:
    """Start ssh.

    - `GPUCO_SSH`: The program that `--host` runs in place of `ssh`.
    """
    named = os.environ.get("GPUCO_SSH") or "ssh"
    # Most configs send the locale.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_", "GPUCO_HOST"))
    }
    # ssh goes on ignoring Ctrl-C if it starts that way, so the command can get it, and have its last words.
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        argv = [*([named] if shutil.which(named) else shlex.split(named) or [named]), *OPTIONS, host, COMMAND]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot run {named}: {reason}. Install OpenSSH, or name its `ssh` in GPUCO_SSH.") from None
    finally:
        signal.signal(signal.SIGINT, usual)


def _read_greeting(source: BinaryIO) -> str:
    start = f"{GREETING} ".encode()
    line = next((line for line in source if line.startswith(start)), b"")
    return line[len(start) :].decode(errors="replace").strip()


def _check_greeting(host: str, greeting: str) -> None:
    own, (outcome, _, rest) = f"gpuco {gpuco.__version__}", greeting.partition(" ")
    version, _, error = rest.partition(":")
    version = " ".join(version.split()[:2])
    if not outcome:
        raise LostConnectionError(f"ssh could not start a command on {host}. Check that `ssh {host} true` works.")
    if outcome == "absent":
        raise GpucoError(
            f"{host} has no gpuco, neither on the PATH of your login shell nor in ~/.local/bin. Install {own} there, "
            "as with `pipx install`."
        )
    if version and version != own:
        raise GpucoError(f"{host} has {version}, and this is {own}. Install the same version on both.")
    if outcome != "ready":
        raise GpucoError(f"The gpuco on {host} cannot serve --host, so install this one there. It says:{error}")


def _beat(channel: Channel) -> None:
    while not channel.is_closed:
        time.sleep(HEARTBEAT_S)
        channel.send("heartbeat")
