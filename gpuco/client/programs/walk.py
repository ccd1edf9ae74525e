"""Goes through the programs that a command runs, into its lines of shell and the shell scripts that those name."""

from __future__ import annotations

import functools
import os
import re

from gpuco.client import git
from gpuco.client.command import SHELLS
from gpuco.client.programs.shell import Steps, TypedWord
from gpuco.client.programs.variables import VISIBLE, Variables, is_known, reads_own_cards
from gpuco.client.programs.wrappers import Unwrapped, is_assignment, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.shell import Step

MAX_DEPTH, MAX_SCRIPTS = 6, 100
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
STARTUP_FILES = ("bashrc", "profile", "zshrc", "conda.sh", "activate")  # mostly for terminals, or not the user's own
CHANGE_PATH = ("source", ".", "conda", "mamba", "micromamba", "module", "ml", "spack", "workon", "eval")
_PATH_FROM_THE_SCRIPTS_FOLDER = re.compile(r".*(?:[)}`]|\$\w+)/([^$`]+)", re.DOTALL)  # as $(dirname "$0")/a.sh
_IN_THE_SCRIPTS_FOLDER = re.compile(r"(?:[$`].*dirname.*[)`]|\$\{(?:0|BASH_SOURCE\S*)%/\*\})(/[^$`]*)?", re.DOTALL)
_IN_THE_REPOSITORY = re.compile(r"(?:\$\(|`)git rev-parse --show-toplevel[^)`]*[)`](/[^$`]*)?")
_FIELD = re.compile(r"(?:\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\S)+")  # a command whose output is unknown stays whole
_steps_of_a_script = functools.lru_cache(maxsize=16)(Steps)  # each job of a sweep runs the same


class Call:
    """One run of a program, or only settings of variables if it has no `words`."""

    def __init__(self, words: Sequence[str], unwrapped: Unwrapped, frame: _Frame, place: str) -> None:
        self.words = list(words[unwrapped.position :])  # with the values of the variables that are known
        self.name = name_of(self.words[0]) if self.words else ""
        self.wrappers, self.settings = unwrapped.wrappers, unwrapped.settings
        self.place = place  # such as "line 3 of run.sh", or "" in the command itself
        self.directory, self.variables = frame.directory, frame.variables
        if unwrapped.directory:
            self.directory = _path_of(unwrapped.directory, frame.variables, frame.directory, frame.script)
        self.is_in_shell, self.is_only_in_bash = bool(frame.shells), set(frame.shells) == {"bash"}
        self.is_fallback = frame.is_fallback  # it is under a test of whether it runs in a queue
        self.blocks = frame.blocks  # the keywords of those around it; a test before && or || counts as an `if`
        self.documents: Sequence[str] = ()  # on its standard input
        # Where its program stands in the job's command: the index of an argument, and an offset if that is shell code.
        self.position: tuple[int, int | None] | None = None
        self.all_words = words  # with its wrappers and settings
        self.redirections: Sequence[tuple[str, str]] = ()  # each operator, with its file
        self.script, self.shell = frame.script, "".join(frame.shells[-1:])  # that run it
        # What the offsets of its words count in: an argument of the job's command, a script's path, or neither.
        self.origin: int | str | None = None
        self.typed: Sequence[TypedWord] = ()  # its words before any variable is filled in
        self.sources: Sequence[TypedWord | None] = ()  # for each of `all_words`, the typed word that gave it alone
        self.runs: str = ""  # the shell script that it runs or sources, once the walk has gone on
        self.parent = frame.parent  # the call whose shell code it stands in

    def path_of(self, typed: str) -> str:
        return _path_of(typed, self.variables, self.directory, self.script)


class _Frame:
    """A shell, or the job's command itself."""

    def __init__(self, variables: Variables, directory: str, shells: tuple[str, ...], is_fallback: bool) -> None:
        self.variables, self.directory, self.shells, self.is_fallback = variables, directory, shells, is_fallback
        self.script, self.blocks = "", frozenset[str]()
        self.parent: Call | None = None


class Walk:
    """Its attributes say what has been seen so far."""

    def __init__(self, argv: Sequence[str], directory: str, environment: Mapping[str, str], files: Files) -> None:
        self.has_read_own_cards = self.runs_side_by_side = self.changes_path = False
        self._argv, self._files, self._scripts_read = argv, files, 0
        self._top = _Frame(Variables(environment), directory, (), False)

    def calls(self) -> Iterator[Call]:
        call = Call(self._argv, unwrapped := Unwrapped(self._argv), self._top, "")
        call.position = unwrapped.position, None
        yield from self._follow(call, self._top)

    def _follow(self, call: Call, frame: _Frame) -> Iterator[Call]:
        """Yield the call, and then those of the shell code that it runs."""
        yield call
        self.runs_side_by_side |= bool(call.wrappers.keys() & {"xargs", "parallel"})
        self.changes_path |= call.name in CHANGE_PATH or any(name == "PATH" for name, _ in call.settings)
        if not call.words or len(frame.shells) >= MAX_DEPTH:
            return
        if call.name in SHELLS:
            yield from self._follow_shell(call, frame)
        elif call.name in ("source", ".", "eval") and frame.shells:
            same = _Frame(frame.variables, frame.directory, (*frame.shells, frame.shells[-1]), call.is_fallback)
            same.script, same.blocks, same.parent = frame.script, call.blocks, call
            if call.name == "eval":
                yield from self._read(" ".join(call.words[1:]), same, call.place)
            elif call.words[1:] and not call.words[1].endswith(STARTUP_FILES):
                yield from self._read_script(call.words[1], same, needs_first_line=False)
        elif call.name in ("su", "-c") and "-c" in call.words[:-1]:  # the second is what follows `flock FILE`
            code = call.words[call.words.index("-c") + 1]
            yield from self._read(code, self._child(call, frame, "sh", ()), call.place)
        elif "parallel" in call.wrappers:
            yield from self._read(" ".join(call.words), self._child(call, frame, "sh", ()), call.place)
        elif "/" in call.words[0] or call.name.endswith((".sh", ".bash")):
            path = call.words[0] if "/" in call.words[0] else self._files.find(call.name, frame.variables.values)
            yield from self._read_script(path, self._child(call, frame, "", call.words), needs_first_line=True)

    def _follow_shell(self, call: Call, frame: _Frame) -> Iterator[Call]:
        words, at, letters = call.words, 1, ""
        while at < len(words) and words[at].startswith(("-", "+")):
            letters += "l" * (words[at] == "--login") if words[at].startswith("--") else words[at]
            at += 2 if re.fullmatch(r"[-+][a-zA-Z]*[oO]", words[at]) else 1
        self.changes_path |= "l" in letters or "i" in letters
        if at < len(words) and "c" in letters:
            argument = call.position[0] + at if call.position and not frame.shells else None
            yield from self._read(words[at], self._child(call, frame, call.name, words[at + 1 :]), call.place, argument)
        elif at < len(words) and "n" not in letters:
            yield from self._read_script(words[at], self._child(call, frame, call.name, words[at:]), False)
        elif call.documents:
            yield from self._read(call.documents[-1], self._child(call, frame, call.name, ()), call.place)

    def _child(self, call: Call, frame: _Frame, shell: str, arguments: Sequence[str]) -> _Frame:
        values = frame.variables.values | {name: value or "" for name, value in call.settings}
        child = _Frame(Variables(values, arguments), call.directory, (*frame.shells, shell), call.is_fallback)
        child.script, child.blocks, child.parent = frame.script, call.blocks, call
        return child

    def _read_script(self, typed: str, frame: _Frame, needs_first_line: bool) -> Iterator[Call]:
        path = _path_of(typed, frame.variables, frame.directory, frame.script)
        if (beside := _PATH_FROM_THE_SCRIPTS_FOLDER.fullmatch(typed)) and not self._files.is_file(path):
            path = os.path.join(os.path.dirname(frame.script) or frame.directory, beside[1])
        typed = beside[1] if beside else typed
        if needs_first_line:
            frame.shells = (*frame.shells[:-1], self._files.shell_of(path))
        if frame.shells[-1] and self._scripts_read < MAX_SCRIPTS:
            frame.script, self._scripts_read = path, self._scripts_read + 1
            if frame.parent:
                frame.parent.runs = path
            yield from self._read(self._files.text(path).replace("\r\n", "\n"), frame, typed, is_file=True)

    def _read(
        self, code: str, frame: _Frame, place: str, argument: int | None = None, is_file: bool = False
    ) -> Iterator[Call]:
        """`argument` is the index of this code in the job's command, if it is there."""
        read = (_steps_of_a_script if is_file else Steps)(code, frame.shells[-1])
        self.runs_side_by_side |= read.has_background
        # A function stands before the code that calls it, which may give it the job's own cards.
        may_pass_own_cards = reads_own_cards(code) and any(
            _reads_own_cards(step, list(step.words), frame.variables) for step in read.steps
        )
        outer_directories: list[tuple[int, str]] = []  # for each subshell that is open, by its offset
        for step in read.steps:
            while outer_directories and outer_directories[-1][0] not in step.subshells:
                frame.directory = outer_directories.pop()[1]
            outer_directories += ((start, frame.directory) for start in step.subshells[len(outer_directories) :])
            may_get_own_cards = may_pass_own_cards and "function" in step.blocks
            found = _expanded(step.words, Variables(frame.variables.values) if may_get_own_cards else frame.variables)
            words = [word for word, _ in found]
            self.has_read_own_cards |= may_get_own_cards or _reads_own_cards(step, words, frame.variables)
            if words or step.redirections:
                call = _call(words, frame, f"line {step.line} of {place}" if is_file else place, argument)
                call.documents, call.typed = step.documents, step.words
                call.origin = None if not read.is_understood else frame.script if is_file else argument
                call.sources = _sources(call.all_words, found)
                call.redirections = [(sign, frame.variables.expand(file)) for sign, file in step.redirections]
                call.blocks |= step.blocks | ({"if"} if step.tests else set())
                call.is_fallback |= any(_asks_for_the_queue(frame.variables.expand(test)) for test in step.tests)
                yield from self._follow(call, frame)
                _take_effect(call, frame)


def _reads_own_cards(step: Step, words: list[str], variables: Variables) -> bool:
    """Whether the job's cards may reach a variable here. They do not where they are only printed or tested."""
    if words[:1] in (["["], ["test"]) or (words[:1] in (["echo"], ["printf"]) and not step.is_piped):
        return False
    return any(map(reads_own_cards, (*words, *map(variables.expand, (*step.files, *step.documents)))))


def _asks_for_the_queue(test: str) -> bool:
    return reads_own_cards(test) or bool(re.search(r"\bGPUCO_JOB_ID|-t [012]\b|\btty\b", test))


def _expanded(words: Sequence[TypedWord], variables: Variables) -> list[tuple[str, TypedWord | None]]:
    """Fill in the variables. A word that has none stays the same object, with its offset.

    Each comes with the typed word that gave it alone, if there is one.
    """
    found: list[tuple[str, TypedWord | None]] = []
    for word in words:
        if word in ("$@", "${@}", "$*") and variables.arguments:
            found += ((str(argument), None) for argument in variables.arguments[1:])
        elif (text := variables.expand(word)) == word:
            found.append((word, word))
        else:
            is_split = word.endswith("[@]}") or not (word.is_quoted or is_assignment(word))
            pieces = _FIELD.findall(text) if is_split else [text]
            found += ((piece, word if len(pieces) == 1 else None) for piece in pieces)
    return found


def _sources(words: Sequence[str], expanded: list[tuple[str, TypedWord | None]]) -> list[TypedWord | None]:
    """Return the typed word for each of a call's words. Those of a declaration are only some of what was expanded."""
    rest = iter(expanded)
    return [next((typed for text, typed in rest if text is word), None) for word in words]


def _call(words: list[str], frame: _Frame, place: str, argument: int | None) -> Call:
    if not words:
        return Call(words, Unwrapped(words), frame, place)
    if words[0] in DECLARATIONS:
        words = [word for word in words if is_assignment(word)]
    elif words[0] in ("set", "setenv") and len(plain := [word for word in words if word[:1] != "-"]) > 2:  # fish, csh
        words = [f"{plain[1]}={','.join(plain[2:])}"] if plain[1].isidentifier() and plain[1].isupper() else words
    call = Call(words, Unwrapped(words), frame, place)
    if call.name == "unset":
        call.settings += ((name, None) for name in call.words[1:])
        call.words, call.name = [], ""
    if argument is not None and call.words and isinstance(program := call.words[0], TypedWord):
        call.position = None if program.start is None else (argument, program.start)
    return call


def _take_effect(call: Call, frame: _Frame) -> None:
    variables, operands = frame.variables, call.words[1:]
    if not call.words and not call.is_fallback:
        for name, value in call.settings:
            variables.has_unset_cards = value is None if name == VISIBLE else variables.has_unset_cards
            before = variables.values.get(name[:-1], "") if name.endswith("+") else ""
            variables.assign(name.removesuffix("+"), before + (value or ""))
    elif call.name == "for" and operands:
        variables.assign(operands[0], ",".join(operands[2:]) or f"${operands[0]}")
        variables.loops[operands[0]] = operands[2:]
    elif call.name in ("read", "mapfile", "readarray"):
        for name in operands:
            variables.forget(name)
    elif call.name == "shift":
        variables.shift(int(operands[0]) if operands and re.fullmatch("[0-9]{1,4}", operands[0]) else 1)
    elif call.name in ("cd", "pushd") and operands and is_known(path := call.path_of(operands[-1])):
        frame.directory = path
        variables.assign("PWD", os.path.abspath(path))


def _path_of(typed: str, variables: Variables, directory: str, script: str) -> str:
    """Return the path that a word most likely gives, also where it starts from a folder that the shell works out."""
    if typed.startswith(("$(pwd)", "`pwd`")):
        return directory + re.sub(r"^.*?pwd.", "", typed)
    if found := _IN_THE_REPOSITORY.fullmatch(typed):
        return (git.find_root(os.path.abspath(directory)) or directory) + (found[1] or "")
    names_itself = script and any(name in typed for name in (os.path.basename(script), "BASH_SOURCE", "$0", "${0"))
    if names_itself and (found := _IN_THE_SCRIPTS_FOLDER.fullmatch(typed)):
        inside, after = typed.removesuffix(found[1] or ""), found[1] or ""
        levels = max(0, inside.count("dirname") - 1) + len(re.findall(r"""[)`]["']?/\.\.|(?<=/\.\.)/\.\.""", inside))
        return (os.path.dirname(script) or os.curdir) + "/.." * levels + after
    return variables.path(typed, directory)
