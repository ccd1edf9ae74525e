"""Reads a script's directives: lines such as `#gpuco --gpus 2` at its top. It also recognises an sbatch script."""

from __future__ import annotations

import argparse
import os
import re

from gpuco.cli.parser import HELP_FLAGS, Parser
from gpuco.client import command, script_head
from gpuco.client.option_table import taken_by
from gpuco.common.errors import InputError
from gpuco.common.text import print_notice
from gpuco.settings.encoding import decode_unicode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.integrations.slurm.translation import Translation

SBATCH_ENDINGS = (".sbatch", ".slurm")


def apply(options: argparse.Namespace, argv: list[str], parser: Parser, takes_sbatch: bool) -> Translation | None:
    """Fill in `options` from the script's #gpuco lines, unless the command line gives them.

    For an sbatch script, return its translation, which is still to be applied.
    """
    directory, position = getattr(options, "cwd", None) or "", script_head.position_of_program(argv)
    script = command.split_script(command.plain_words(argv))[0] or (argv[0] if "/" in argv[0] else "")
    script = os.path.join(directory, command.script_file(script, directory) or "")
    program = os.path.join(directory, argv[position])
    translation = None
    if takes_sbatch and (
        script_head.has_sbatch_lines(program) or (program.endswith(SBATCH_ENDINGS) and script_head.read(program))
    ):
        script, translation = program, _translate(program, argv, position)
    else:
        script_head.warn_of_sbatch_lines([argv], directory)
    apply_own_lines(options, script, parser, script_head.read(script))
    return translation


def _translate(path: str, argv: list[str], position: int) -> Translation | None:
    from gpuco.integrations.slurm.script import Script
    from gpuco.integrations.slurm.translation import Translation, misplaced_notice

    script = Script(path)
    if script.values or path.endswith(SBATCH_ENDINGS):
        return Translation(script, argv, position)
    if script.misplaced_lines:
        print_notice(f"{path}: {misplaced_notice(script)}")
    return None


def apply_own_lines(options: argparse.Namespace, script: str, parser: Parser, head: bytes) -> None:
    from_script = parser.parse_args([]) if (lines := _directive_lines(script, head)) else argparse.Namespace()
    for number, line in lines:
        _parse(parser, line, from_script, f"{script}, line {number}")
    for name, value in vars(from_script).items():
        given = getattr(options, name, None)
        if name in ("param", "env") and value and given:
            overridden = {each.partition("=")[0] for each in given}
            setattr(options, name, [each for each in value if each.partition("=")[0] not in overridden] + given)
        elif hasattr(options, name) and (given is None or given is False):
            setattr(options, name, value)


def _parse(parser: Parser, line: str, from_script: argparse.Namespace, where: str) -> None:
    import shlex

    try:
        words = shlex.split(re.sub(r"(?<!\S)[–—]-?", "--", line))  # word processors turn "--" into a dash
        words = words[: next((at for at, word in enumerate(words) if word.startswith("#")), None)]
        if "\ufffd" in "".join(words):
            raise InputError("it has a character that is not UTF-8. Save the script as UTF-8")
        if set(HELP_FLAGS) & set(words):
            raise InputError("--help is not allowed in a #gpuco line.")
        parser.parse_args(words, from_script)
    except (InputError, ValueError) as error:
        raise InputError(f"{where}: {str(error).rstrip('.')}. --no-directives ignores such lines.") from None
    allowed = {*taken_by("script"), "parser"}
    for name in (name for name, value in vars(from_script).items() if value and name not in allowed):
        what = repr(from_script.command[0]) if name == "command" else f"--{name.replace('_', '-')}"
        raise InputError(f"{where}: {what} is not allowed in a #gpuco line. Give it on the command line.")


def _directive_lines(path: str, head: bytes) -> list[tuple[int, str]]:
    if b"gpuco" not in head.lower().replace(b"\0", b""):
        return []
    text = re.sub(r"\r\n?", "\n", decode_unicode(head)).replace("\xa0", " ")
    top = re.match(r"""(?:\s+|#.*|[rR]?(\"\"\"|''')(?s:.*?)\1)*""", text)  # comments and docstrings
    lines = []
    # "# gpuco" counts too, because code formatters add the space.
    for found in re.finditer(r"(?im)^[ \t]*#[ \t]*gpuco:?(?:[ \t]+|(?=\ufffd))([-–—\ufffd].*)", text):
        number = text.count("\n", 0, found.start()) + 1
        if top and found.start() < top.end():
            lines.append((number, found[1]))
        else:
            print_notice(f"{path}, line {number} is ignored. Move it above the code.")
    return lines
