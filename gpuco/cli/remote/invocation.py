"""Reads enough of a command line to know what must go to the box with it."""

from __future__ import annotations

import argparse
import os
import re
import stat
from collections.abc import Iterable

from gpuco.cli.jobs import job_options
from gpuco.cli.parser import HELP_FLAGS, Parser
from gpuco.client.command import SCRIPT_ENDINGS
from gpuco.common.errors import InputError
from gpuco.common.limits import MAX_REQUEST_BYTES

STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")
SWEEP_FILES = ("--csv", "--commands")
ASK_FOR_KEYS = ("top", "run", "clean", "demo", "replay")
LARGEST_INPUT_BYTES = MAX_REQUEST_BYTES + 1  # the command on the box says what is wrong with more


class Invocation:
    def __init__(self, words: list[str]) -> None:
        self.words, self.name = words, words[0]
        self._options = _job_options(self.name, words[1:])
        self._own = own = words[: len(words) - len(self._options.command)]  # gpuco's words, without the job's
        self.is_help = is_help = not set(HELP_FLAGS).isdisjoint(own)
        self.submits = not is_help and (self.name == "submit" or (self.name == "pipeline" and "run" in own))
        self.needs_code = not is_help and self.name in ("submit", "run", "pipeline", "mcp")
        self.takes_code = self.needs_code or (not is_help and self._may_use_current_code())
        self.forwards_ports = self.name == "web" or (self.name == "show" and "--forward" in own)
        self.asks_for_keys = self.name in ASK_FOR_KEYS
        names_its_input = any(word.rpartition("=")[2] in STANDARD_INPUT for word in own)
        self._reads_all_input = self.submits and names_its_input
        self.streams_input = not self.submits and (self.name in ("run", "mcp") or names_its_input)

    def refuse_boxs_copy(self, host: str, is_in_repository: bool) -> None:
        """Refuse a command that names a script here, but would run one of that name on the box."""
        if self.name == "profile" and is_in_repository and not self.is_help:
            raise InputError(f"`profile` runs live code, so it would run the files on {host}. Run it there.")
        if is_in_repository or not self.needs_code or getattr(self._options, "cwd", None):
            return
        for path in possible_paths(self._options.command or self.words[1:]):
            if (
                path.endswith((*SCRIPT_ENDINGS, ".sbatch", ".toml"))
                and os.path.isfile(path)
                and not os.path.isabs(path)
            ):
                raise InputError(
                    f"Only a git repository's code is sent to {host}, and {path} is in none. Run `git init` here, or "
                    "give its absolute path there."
                )

    def sweep_files(self, is_in_repository: bool) -> list[tuple[int, str, bytes]]:
        """Return the position of each word that names a --csv or --commands file here, its path and its content."""
        files = []
        for position, word in enumerate(self._own[1:] if self.name == "submit" else (), 1):
            flag, _, path = word.partition("=") if word.startswith("--") else (self._own[position - 1], "", word)
            if flag in SWEEP_FILES and path not in ("", *STANDARD_INPUT) and (is_in_repository or os.path.exists(path)):
                try:
                    with open(path, "rb") as file:
                        files.append((position, path, file.read(LARGEST_INPUT_BYTES)))
                except OSError as error:
                    raise InputError(f"Cannot read {path} on this machine: {error.strerror}. Check the path.") from None
        return files

    def whole_input(self) -> bytes:
        """Return the standard input that a submission would take on this machine."""
        if not (self.submits or (self.name == "profile" and not self.is_help)):
            return b""
        try:
            mode = os.fstat(0).st_mode
            is_unread_file = stat.S_ISREG(mode) and not os.lseek(0, 0, os.SEEK_CUR)
            if self._reads_all_input or is_unread_file:
                with open(0, "rb", closefd=False) as file:
                    data = file.read(LARGEST_INPUT_BYTES)
                if is_unread_file:
                    os.lseek(0, 0, os.SEEK_SET)
                return data
        except OSError:  # it is closed, or open only for writing
            return b""
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            return b""
        from gpuco.client.piped_input import read_if_meant_for_us

        return read_if_meant_for_us(LARGEST_INPUT_BYTES)

    def _may_use_current_code(self) -> bool:
        if self.name == "show":
            return "now" in self._own or "--diff=now" in self._own
        if self.name == "slurm":
            return self.words[1:2] == ["scontrol"] and "requeue" in self.words
        return "--same-code" not in self._own if self.name == "retry" else "--current-code" in self._own


def possible_paths(words: Iterable[str]) -> list[str]:
    """Return the words, and their parts that may be paths, as in --config=a.yaml or in a line of shell."""
    parts = (part for word in words for part in (word, *re.split(r"""[\s=,:@;&|<>()'"]+""", word)))
    return [part for part in dict.fromkeys(parts) if part and "\0" not in part]


def _job_options(name: str, words: list[str]) -> argparse.Namespace:
    """Parse the words of a command that takes a job's command. The box says what is wrong with them."""
    if name in ("submit", "run"):
        parser = Parser(f"gpuco {name}", None, "")
        job_options.add_options(parser, "submit" if name == "submit" else "run")
        parser.add_command()
        for action in parser._actions:
            action.type = action.choices = None
        try:
            return parser.parse_known_args([word if word not in HELP_FLAGS else "--json" for word in words])[0]
        except InputError:
            pass
    return argparse.Namespace(command=words[words.index("--") :] if "--" in words else [])
