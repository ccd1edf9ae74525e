"""Print the script that completes gpuco's commands, options, job ids and groups in a shell."""

from __future__ import annotations

import argparse

from gpuco.cli.parser import Parser

EXAMPLES = """
eval "$(gpuco completion bash)"    # in ~/.bashrc
eval "$(gpuco completion zsh)"     # in ~/.zshrc, after compinit
gpuco completion fish > ~/.config/fish/completions/gpuco.fish
"""


def configure(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(options: argparse.Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["gpuco"], shell=options.shell))
