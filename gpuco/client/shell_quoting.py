"""Quotes a sweep's values so that each stays text, wherever a command hands its place to a shell."""

from __future__ import annotations

import re
import shlex

from gpuco.client.command import SHELLS, find_shell_line
from gpuco.client.shell_syntax import MARKS, Command, Line, ShellSyntaxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    Layer = tuple[str, str]  # how a place is quoted, and the shell that reads it

PLAIN = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
ESCAPED = {
    "document": r"[\\$`]",
    "backticks": r"[\\$`]",
    "backticks in double": r'[\\$`"]',
    "double in braces": r'[\\$`"]',
}
# Where nothing can be quoted: what a value may be there, and why
ONLY = {
    "number": (r"[-+]?(?:0x[0-9a-f]+|[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)", "is in arithmetic, which takes only a number"),
    "name": (r"-?[A-Za-z0-9_]+", "is part of a name or an index"),
    "plain": (PLAIN.pattern, "is where the shell would read it as code, however it is quoted"),
    "unparsed": (PLAIN.pattern, "is in a line whose syntax is wrong or unknown, so it cannot be quoted"),
}
SSH_OPTIONS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"


class CannotQuoteError(Exception):
    """Its text continues a sentence about the placeholder."""


class Places:
    """The places of the values in a command, each of which is held by a mark of its own."""

    def __init__(self, argv: list[str]) -> None:
        self._layers: dict[str, list[Layer]] = {}  # from the outermost shell in
        self._documents: list[tuple[str, list[str]]] = []  # the text of one with a mark, and what could end it
        self._read_words(argv, "sh")

    def quoted(self, mark: str, values: Mapping[str, str]) -> str:
        """Return the text for a mark. `values` is by mark."""
        text = values[mark]
        for body, delimiters in (each for each in self._documents if mark in each[0]):
            if any(row.lstrip("\t") in delimiters for row in body.translate(str.maketrans(dict(values))).split("\n")):
                raise CannotQuoteError("is in a here-document, which it would end")
        for quoting, shell in reversed(self._layers.get(mark, ())):
            text = _quoted(text, quoting, shell)
        return text

    def _read_words(self, argv: list[str], shell: str) -> range:
        """Read the code among a command's words, if there is any, and return their positions."""
        positions, shell = _code_in(argv, shell)
        self._read_line(" ".join(argv[at] for at in positions), shell)
        return positions

    def _read_line(self, text: str, shell: str) -> None:
        if not (marks := _marks_in(text)):
            return
        try:
            line = Line(text, shell)
        except ShellSyntaxError:
            self._add(marks, "unparsed", shell)
            return
        for mark in marks:
            innermost, *others = line.quoting.get(mark, ["unparsed"])
            for quoting in reversed([_in_context(innermost, *text.split(mark, 1)), *others]):
                self._add({mark}, quoting, shell)
        for command in line.commands:
            self._read_command(line, command)
        for pipe in line.pipes:
            for stage in filter(_runs_its_input, pipe.stages[1:]):
                in_documents = "".join(each.text for other in pipe.stages for each in other.documents)
                self._add(_marks_in(text[pipe.start : stage.start] + in_documents), "plain", shell)

    def _read_command(self, line: Line, command: Command) -> None:
        code = [command.words[at] for at in self._read_words(command.argv, line.shell)]
        for document in command.documents:
            if _marks_in(typed := line.text[document.start : document.end] or document.text):
                self._documents.append((typed, line.delimiters))
            if shell := _runs_its_input(command):
                self._read_line(document.text, shell)
                code.append(document)
        for word in code:  # what an expansion makes of a value becomes code too
            self._add(_marks_in(line.text[word.start : word.end]) - _marks_in(word.text), "plain", line.shell)
        if command.argv[:1] == ["let"]:
            self._add(_marks_in("".join(command.argv)), "number", line.shell)

    def _add(self, marks: set[str], quoting: str, shell: str) -> None:
        for mark in marks:
            self._layers.setdefault(mark, []).append((quoting, shell))


def quoted_word(text: str, shell: str) -> str:
    """Return what that shell reads as one word with this text."""
    return _quoted(text, "bare", shell)


def _marks_in(text: str) -> set[str]:
    return {character for character in text if ord(character) in MARKS}


def _code_in(argv: list[str], shell: str) -> tuple[range, str]:
    """Return the positions of the words that a command has a shell run, and that shell."""
    programs = [word.rpartition("/")[2] for word in argv]
    if not argv or re.fullmatch(r"echo|printf|python[\d.]*", programs[0]):
        return range(0), shell
    found = find_shell_line(argv)
    if "ssh" in programs[: found[0] if found else None] and re.fullmatch("ssh(pass)?|env|timeout|sudo", programs[0]):
        return range(_after_host(argv, programs.index("ssh")), len(argv)), "sh"
    if programs[0] in ("eval", "watch", "parallel"):
        end = next((at for at, word in enumerate(argv) if word.startswith(":::")), len(argv))
        return range(1, end), shell
    if found:
        return range(found[1], found[1] + 1), programs[found[0]]
    if programs[0] == "trap":
        return range(1, min(2, len(argv))), shell
    if programs[0] in ("su", "runuser", "sg", "flock", "script", "sbatch"):
        for at in (at for at, word in enumerate(argv[:-1]) if re.fullmatch(r"-[a-z]*c|--command|--wrap", word)):
            return range(at + 1, at + 2), "sh"
    return range(0), shell


def _after_host(argv: list[str], ssh_at: int) -> int:
    at = ssh_at + 1
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if re.fullmatch(rf"-[^{SSH_OPTIONS_WITH_VALUES}]*[{SSH_OPTIONS_WITH_VALUES}]", argv[at]) else 1
    return at + 1


def _runs_its_input(command: Command) -> str | None:
    """Return the shell that would run the command's standard input, if one would."""
    argv = command.argv
    programs = [word.rpartition("/")[2] for word in argv]
    if programs[:1] == ["ssh"] and _after_host(argv, 0) >= len(argv):
        return "sh"
    if programs[:1] in (["parallel"], ["sbatch"]) and all(re.fullmatch(r"-.*|\d+", word) for word in argv[1:]):
        return "sh"
    for at in (at for at, program in enumerate(programs) if program in SHELLS):
        is_run = at == 0 or programs[0] in ("env", "sudo", "ssh", "exec", "nice", "timeout", "docker", "podman")
        reads_input = "-s" in argv[at:] or all(re.fullmatch(r"[-+].*|pipefail|/dev/stdin", w) for w in argv[at + 1 :])
        if is_run and reads_input and not find_shell_line(argv):
            return programs[at]
    return None


def _in_context(quoting: str, before: str, after: str) -> str:
    """Tell apart the places where even a plain value would join its neighbours, as in $dir{name} or {n}>file."""
    if re.search(r"\$\w+:?\Z", before) and quoting in ("bare", "double", "braces"):
        return f"{quoting}, apart"
    if re.search(r"\$\w+\Z", before) and quoting in ("document", "double in braces"):
        return f"{quoting}, apart"
    if quoting == "bare" and (after.startswith(("<", ">")) or re.search(r"\{[^\s{}]*,[^\s{}]*\Z", before)):
        return "bare, apart"
    return "bare, apart" if quoting == "bare" and re.match(r"[^\s{}]*,[^\s{}]*\}", after) else quoting


def _quoted(text: str, quoting: str, shell: str) -> str:
    quoting, _, stands_apart = quoting.partition(", ")
    if quoting in ONLY:
        if not re.fullmatch(ONLY[quoting][0], text):
            raise CannotQuoteError(ONLY[quoting][1])
        return text
    if quoting in ("comment", "quoted document"):
        return text.replace("\n", " ") if quoting == "comment" else text
    if quoting.endswith("braces") and re.search("[}']", text):  # the shells disagree about these
        raise CannotQuoteError("is inside ${...}, where } and ' cannot be quoted")
    if quoting == "braces":
        is_plain = re.fullmatch(r"[\w.]+", text) and not stands_apart
        return text if is_plain else f'"{_quoted(text, "double in braces", shell)}"'
    if quoting in ESCAPED:
        return ("${0+}" if stands_apart else "") + re.sub(ESCAPED[quoting], r"\\\g<0>", text)  # which is empty
    if text and PLAIN.fullmatch(text) and not (stands_apart or (shell == "zsh" and text.startswith("="))):
        return text
    if shell == "fish":
        word = "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"
    else:
        word = f"'{text}'" if PLAIN.fullmatch(text) else shlex.quote(text)
    closer, opener = {"bare": ("", ""), "single": ("'", "'"), "double": ('"', '"'), "ansi": ("'", "$'")}[quoting]
    return closer + word + opener
