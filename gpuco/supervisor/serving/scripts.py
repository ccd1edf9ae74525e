"""Has a shell or another interpreter run a script's copy, as nearly as can be as it runs the script."""

from __future__ import annotations

import os
import re
import shlex

from gpuco.client.command import SCRIPT_COPY_PREFIX, SHELLS
from gpuco.client.programs.variables import is_known
from gpuco.client.programs.wrappers import name_of
from gpuco.client.snapshot.hook import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.walk import Call

ENV = "/usr/bin/env"
_INTERPRETERS = re.compile(r"(?:perl|lua|ruby|php|tclsh)[\d.]*|luajit|Rscript|julia|node(?:js)?|deno|bun|octave")
_OWN_SOURCE = re.compile(rb"\$BASH_SOURCE\b|(\$\{)BASH_SOURCE(?:\[0\]|\b(?!\[))")


class Script:
    """A script that a call runs. `at` is its position among the call's words, and 0 if it is run by its #! line."""

    def __init__(self, call: Call, at: int, interpreter: Sequence[str]) -> None:
        self.call, self.at, self.interpreter = call, at, list(interpreter)
        self.path = call.runs or call.path_of(call.words[at])


def script_of(call: Call, files: Files) -> Script | None:
    words = call.words
    if call.name in SHELLS:
        at = 1
        while at < len(words) and words[at].startswith(("-", "+")):
            at += 2 if re.fullmatch(r"[-+][a-zA-Z]*[oO]", words[at]) else 1
        reads_its_input = any(re.fullmatch(r"-[a-zA-Z]*s[a-zA-Z]*", word) for word in words[1:at])
        return Script(call, at, words[:at]) if call.runs and not reads_its_input else None
    if _INTERPRETERS.fullmatch(call.name):
        for at, word in enumerate(words[1:], 1):
            if re.fullmatch(r"-[a-z]{0,3}[eE]|--eval|--print", word):
                return None
            if not word.startswith("-") and (at == 1 or kinds.is_source(word)) and files.is_file(call.path_of(word)):
                return Script(call, at, words[:at])
    elif "/" in words[0] and call.name not in ("source", "."):
        line = files.text(path := call.runs or call.path_of(words[0]), 256).partition("\n")[0]
        if line.startswith("#!"):  # the kernel passes all that follows the interpreter as one argument
            return Script(call, 0, re.split(r"[ \t]+", line[2:].strip(" \t"), maxsplit=1))
        if path == call.runs and call.shell in ("sh", "dash", "bash") and not call.wrappers:
            return Script(call, 0, [call.shell])
    return None


def shell_of(script: Script, search_path: str, files: Files) -> str:
    """Return "bash" or "dash" if it is run by one of the two, whose copies need not lie beside the script."""
    words = " ".join(script.interpreter).split()
    program = next((word for word in words if name_of(word) in SHELLS), "")
    if not all(map(is_known, words)):
        return ""
    if name_of(program) == "sh":
        found = program if "/" in program else files.find(program, {"PATH": search_path})
        program = os.path.realpath(found or "/bin/sh")
    return {"bash": "bash", "dash": "dash", "busybox": "dash"}.get(name_of(program), "")


def reads_profile(options: Sequence[str]) -> bool:
    return any(re.fullmatch(r"-[a-z]*[li][a-z]*|--login", word) for word in options)


class ShellCopy:
    """How bash or dash runs a copy that is elsewhere, and yet has the script's own name in `$0`.

    The script's word stays in the command, after the copy's. So the copy's first line can check that the word, as the
    shell has filled it in, is the file that it was taken for. If not, that other file runs.
    """

    def __init__(self, script: Script, shell: str, path: str, reads_startup_files: bool) -> None:
        self._script, self._shell, self._path = script, shell, path
        is_login = reads_profile(" ".join(script.interpreter).split())
        # Bash lets a script assign to BASH_SOURCE only if that came from the environment. Until then it stays empty,
        # which would mislead startup files.
        self.imports_source = shell == "bash" and not (is_login or reads_startup_files)

    @property
    def arguments(self) -> list[str]:
        """Return the words that go between the shell's options and the script's word."""
        return [self._path] if self._shell == "bash" else ["-c", f". {shlex.quote(self._path)}"]

    def text(self, content: bytes) -> bytes:
        """Return the copy's content. What is added stands on the first line, so all lines keep their numbers."""
        script, original = self._script, shlex.quote(os.path.abspath(self._script.path))
        by_hand = "".join(f"{shlex.quote(word)} " for word in script.interpreter if script.at)
        name = '"$1"' if self._shell == "bash" else '"$0"'
        is_it = f"{{ [ {name} -ef {original} ] || ! {{ [ -e {name} ] || [ -e {original} ]; }}; }} 2>/dev/null"
        if self._shell != "bash":
            return os.fsencode(f'{is_it} || exec {by_hand}"$0" "$@"; ') + content
        # A function remembers the BASH_SOURCE of the moment at which it was parsed.
        if not self.imports_source or re.match(rb"[^#\n]*(?:\(\s*\)|\bfunction\b)", content):
            content = _OWN_SOURCE.sub(lambda found: b"${0" if found[1] else b"${0}", content)
        # Bash has no BASH_ARGV0 before version 5, and there counts these lines from 0.
        again = shlex.join([*script.interpreter, "-c", f"eval $'\\n'\"$(<{shlex.quote(self._path)})\""])
        own_source = 'export -n BASH_SOURCE; BASH_SOURCE=("$1"); ' if self.imports_source else ""
        first = (
            f'{is_it} || exec {ENV} -u BASH_SOURCE {by_hand}"$@"; '
            f'{{ BASH_ARGV0=$1; [ "$0" = "$1" ]; }} 2>/dev/null || exec {again} "$1" "$@"; '
            f"{{ {own_source}shift; }} 2>/dev/null; "
        )
        return os.fsencode(first) + content


def hidden_name(path: str) -> str:
    return f"{SCRIPT_COPY_PREFIX}{os.urandom(4).hex()}-{os.path.basename(path)[-100:]}"


def beside_text(script: Script, content: bytes) -> bytes:
    """Return the content of a hidden copy. Of the languages that have one, only zsh can be told its name."""
    if "zsh" not in map(name_of, " ".join(script.interpreter).split()):
        return content
    first, end, rest = content.partition(b"\n") if content.startswith(b"#!") else (b"", b"", content)
    return first + end + os.fsencode(f"0={shlex.quote(script.call.words[script.at])}; ") + rest


def hidden_or_typed(hidden: str, typed: str) -> str:
    """Return a word of shell for the copy beside a script. If the shell is somewhere else, it gives the typed word."""
    choice = f'f={shlex.quote(hidden)}; [ -e "$f" ] || f={shlex.quote(typed)}'
    return f'"$({{ set +x; }} 2>/dev/null; {choice}; printf %s "$f")"'
