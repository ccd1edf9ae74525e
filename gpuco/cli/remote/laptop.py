"""The laptop's end of `--host`: sends what a command needs, starts it on the box, and ends as it does."""

from __future__ import annotations

import base64
import json
import os
import signal
import time
from typing import TYPE_CHECKING

from gpuco.cli import terminal
from gpuco.cli.remote import relay, ssh
from gpuco.cli.remote.channel import STDIN, Channel, LostConnectionError, in_thread, to_text
from gpuco.cli.remote.invocation import Invocation
from gpuco.cli.remote.laptop_state import LaptopState
from gpuco.cli.remote.mcp_relay import McpRelay
from gpuco.cli.remote.project import Project
from gpuco.cli.remote.target import Target
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.text import print_notice

if TYPE_CHECKING:
    from gpuco.cli.remote.laptop_code import LaptopCode

RECONNECT_DELAYS_S = (0.0, 1.0, 3.0)


def run_on(target: Target, words: list[str]) -> int:
    status = _Call(target, Invocation(words)).run()
    if status == -signal.SIGINT and os.name == "posix":  # a shell stops a loop only if the command really died of it
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 128 - status if status < 0 else status


class _Call:
    def __init__(self, target: Target, invocation: Invocation) -> None:
        self._target, self._invocation, self._state = target, invocation, LaptopState(target.host)
        self._project = project = Project.around(".", target, self._state)
        invocation.refuse_boxs_copy(target.host, is_in_repository=bool(project))
        if project and invocation.needs_code:
            project.require_folder(invocation.name)
        self._files = invocation.sweep_files(is_in_repository=bool(project))
        self._whole_input, self._output = invocation.whole_input(), relay.Output(is_repeatable=invocation.submits)
        self._code: LaptopCode | None = None  # taken once, so that a second try sends the same
        self._token: str | None = None
        self._has_connected = self._may_have_run = False

    def run(self) -> int:
        """Run the command. A submission is sent again after a lost connection, and its token makes that safe."""
        host, delays_s = self._target.host, iter(RECONNECT_DELAYS_S if self._invocation.submits else ())
        try:
            while True:
                try:
                    with ssh.connect(host) as channel:
                        self._has_connected = True
                        return self._run_over(channel)
                except LostConnectionError:
                    if not self._has_connected:
                        raise
                    if (delay_s := next(delays_s, None)) is None:
                        raise LostConnectionError(f"The connection to {host} was lost. {self._outcome()}") from None
                print_notice(f"the connection to {host} was lost; trying again.")
                time.sleep(delay_s)
                self._output.start_again()
        except (GpucoError, KeyboardInterrupt):
            if self._token and self._may_have_run:
                self._state.keep_token(self._identity(), self._token)
            raise

    def _outcome(self) -> str:
        if not self._may_have_run:
            return "Nothing was done there. Run the command again."
        if self._invocation.submits:
            return "The jobs may be queued. Run the same command again, with the same code: it makes no second job."
        if self._invocation.name == "web":
            return "The open page cannot recover. Run the command again, and open the new address that it prints."
        return "The command ends there, and submitted jobs go on."

    def _run_over(self, channel: Channel) -> int:
        invocation, directory = self._invocation, self._find_directory(channel)
        if self._project and directory and invocation.takes_code and not self._code:
            lines = (line for *_, content in self._files for line in os.fsdecode(content).splitlines())
            self._code = self._project.take_code([*invocation.words, *lines])
        if invocation.submits and not self._token:
            earlier = self._state.take_token(self._identity())
            self._token, self._may_have_run = earlier or os.urandom(16).hex(), bool(earlier)
            if earlier:
                print_notice("this repeats a submission that was cut off. If that one made jobs, these are its ids.")
        if directory and self._code:
            self._code.send(channel, directory, self._token)
        elif self._token:
            channel.ask("use", fields={"token": self._token})
        on_terminal = [] if invocation.forwards_ports else terminal.streams_on_terminal(invocation.asks_for_keys)
        streams_input = invocation.streams_input or STDIN in on_terminal
        self._may_have_run = True
        channel.ask(
            "start",
            words=list(map(_text, invocation.words)),
            directory=directory,
            files=[(position, _text(path), _base64(content)) for position, path, content in self._files],
            whole_input=None if streams_input else _base64(self._whole_input),
            on_terminal=on_terminal,
            size=terminal.size_of(on_terminal),
            variables=terminal.variables() if on_terminal and not invocation.submits else {},
        )
        write_output = self._output.write
        if invocation.name == "mcp":
            mcp = McpRelay(channel, self._target.host, self._state)
            write_output = mcp.write_output
            in_thread(mcp.pass_input)
        elif streams_input:
            in_thread(relay.pass_input, channel)
        return relay.relay(channel, write_output, on_terminal, invocation.forwards_ports)

    def _find_directory(self, channel: Channel) -> str | None:
        """Return where the command runs, or None for the home folder."""
        if not (self._project and self._project.folder):
            return None
        try:
            return self._project.find_on_box(channel)
        except InputError:
            if self._invocation.needs_code or self._target.folder:
                raise
            return None

    def _identity(self) -> bytes:
        """Return what is equal when the user repeats a submission."""
        contents = [self._whole_input, *(content for *_, content in self._files)]
        parts = [self._invocation.words, os.getcwd(), self._code and self._code.version, list(map(_base64, contents))]
        return json.dumps(parts).encode()


def _text(word: str) -> str:
    return to_text(os.fsencode(word))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
