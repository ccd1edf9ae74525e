"""Goes through a job's command, changes it so that it gets the submitted files, and lists those that it cannot get.

A job is held if its command or its shell script needs a changed file that gpuco cannot serve:

- A file that goes to `cat`, to a compiled program, to `source`, or into a container.
- A script and its modules, for a Python that ignores `PYTHONPATH` (`-I`, `-E` or `-S`).
- A folder of code that the script copies, if it may go on to run the copy.
- Code that the snapshot lacks, because it reached a limit or the disk was full.
"""

from __future__ import annotations

import os
import re
from itertools import pairwise

from gpuco.client.command import SHELLS
from gpuco.client.programs import file_uses
from gpuco.client.programs.containers import ContainerRun
from gpuco.client.programs.launchers import Launcher
from gpuco.client.programs.operands import is_installed
from gpuco.client.programs.variables import is_known
from gpuco.client.programs.walk import CHANGE_PATH, Walk
from gpuco.client.snapshot.hook import kinds
from gpuco.client.snapshot.hook.older_copies import SHELL_ENDINGS, with_scripts_they_name
from gpuco.client.snapshot.hook.view import RUN_VARIABLE
from gpuco.supervisor.edits import TextEdits
from gpuco.supervisor.serving import folders, imports, pythons, scripts
from gpuco.supervisor.serving.files import located, real
from gpuco.supervisor.serving.places import InArguments, InShellCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from gpuco.client.programs.walk import Call
    from gpuco.supervisor.edits import CommandEdits
    from gpuco.supervisor.serving.files import SubmittedFiles
    from gpuco.supervisor.serving.run import Run
    from gpuco.supervisor.serving.scripts import Script

# Behind these, a program has another user or another file system, or its words are read again.
OUT_OF_REACH = re.compile(r"sudo|doas|su|(?:apptainer|singularity) \w+")
ON_OTHER_HOSTS = {"-H", "-host", "--host", "-hosts", "-hostfile", "--hostfile", "-f"}
BUILD_TOOLS = re.compile(r"g?make|cmake|ninja|meson|bazel|cargo|go|nvcc|hipcc|gcc|g\+\+|cc|c\+\+|clang(?:\+\+)?")
# How it stands with the hook in a shell: what that has sourced may have dropped it, or it is known to have.
HOOKED, IN_DOUBT, DROPPED, UNREACHABLE = range(4)


class _Uses:
    """What a call reads. It is worked out during the walk, while its variables have their values."""

    def __init__(self, call: Call) -> None:
        self.program, self.arguments = file_uses.program_of(call), list(file_uses.arguments_of(call))
        self.inputs, self.outputs = list(file_uses.inputs_of(call)), list(file_uses.outputs_of(call))
        # Code is more likely read, as in `--log logging.yaml`.
        self.outputs += (path for path in file_uses.likely_outputs_of(call) if not kinds.is_code(path))
        values = call.variables.values | {name: value or "" for name, value in call.settings}
        self.search_path, self.python_path = values.get("PATH", os.defpath), values.get("PYTHONPATH", "")
        self.has_startup_file = bool(values.get("BASH_ENV"))


class Plan:
    def __init__(self, argv: Sequence[str], edits: CommandEdits, run: Run, files: SubmittedFiles) -> None:
        self._argv, self._edits, self._run, self._files = argv, edits, run, files
        self.unserved: dict[str, bool] = {}  # the files that it reads as they are, and whether each is a program
        self.copied: list[str] = []  # touched files in the folders that it copies, as for a record of its code
        self.variables: dict[str, str] = {}  # to add
        self._uses: dict[Call, _Uses] = {}
        self._states: dict[Call | None, int] = {}  # of the hook, in the shell that each call starts
        self._copies: dict[Call, tuple[TextEdits, str]] = {}  # the scripts that calls run, where they can be edited
        self._unwritten: list[tuple[Script, str, scripts.ShellCopy | None]] = []
        self._with_unserved_variables: list[Call] = []
        self._is_rewritten = self._has_built = False

    def make(self, environment: Mapping[str, str]) -> None:
        """Call it in the job's directory. It writes the copies of scripts."""
        walk = Walk(self._argv, os.getcwd(), {**environment, "PWD": os.getcwd()}, self._files)
        self._uses = {call: _Uses(call) for call in walk.calls()}
        written = [path for uses in self._uses.values() for path in uses.outputs]
        outputs = (*map(real, written), *map(located, written))
        self._run.settings["own_outputs"] = list(dict.fromkeys(filter(None, outputs)))
        if any(map(file_uses.rewrites_files, self._uses)):
            self._run.expect_rewrites()
        for call, uses in self._uses.items():
            if not os.path.isdir(call.directory):
                folders.restore(self._run.view.snapshot, self._run.root, call.directory)
            if call.name in ("cd", "pushd"):  # it may go on in the copy
                self._cannot_serve(self.copied)
            self._cannot_serve(uses.inputs)
            state = self._states[call] = self._keep_hook(call)
            if call.words:
                self._serve(call, uses, state)
            self._is_rewritten |= file_uses.rewrites_files(call)
            self._has_built |= bool(BUILD_TOOLS.fullmatch(call.name))
        self._follow_passed_arguments()
        if self._has_built and self._run.settings["is_sent"]:  # it would compile this machine's older sources
            kept = self._run.view.snapshot.entries()
            self._cannot_serve(path for path, _ in kept if path.endswith(kinds.COMPILED_ENDINGS))
        for script, path, shell_copy in self._unwritten:
            content = self.edited(script.call, self._files.content(script.path) or b"")
            text = shell_copy.text(content) if shell_copy else scripts.beside_text(script, content)
            self._run.write(path, text, 0o700)

    def edited(self, call: Call, content: bytes) -> bytes:
        """Return the script that the call runs, with the changes to the calls in it."""
        return os.fsencode(self._copies[call][0].applied_to(os.fsdecode(content))) if call in self._copies else content

    def edited_batch_script(self, content: bytes) -> bytes:
        return self.edited(next(iter(self._uses)), content)

    def _place_of(self, call: Call) -> InArguments | InShellCode | None:
        if call.parent is None:
            return InArguments(call, self._edits)
        if isinstance(call.origin, int):
            return InShellCode(call, self._edits.of_argument(call.origin), self._argv[call.origin])
        return InShellCode(call, *self._copies[call.parent]) if call.origin and call.parent in self._copies else None

    def _keep_hook(self, call: Call) -> int:
        """Put the hook into a PYTHONPATH that the call sets. Return how it stands with the hook in its program."""
        shell = call.parent
        while shell and shell.name in ("source", ".", "eval"):
            shell = shell.parent
        state, names = self._states.get(shell, HOOKED), [name.removesuffix("+") for name, _ in call.settings]
        options = call.wrappers.get("env", ())
        is_cleared = RUN_VARIABLE in names or any(re.fullmatch(r"-v?i?|--ignore-environment", each) for each in options)
        if state == UNREACHABLE or is_cleared or any(map(OUT_OF_REACH.fullmatch, (*call.wrappers, call.name))):
            return UNREACHABLE
        if "PYTHONPATH" in names:
            keeps_it = any("PYTHONPATH" in word[len("PYTHONPATH") :] or "PATH+=" in word for word in call.typed)
            keeps_it &= dict(call.settings).get("PYTHONPATH", "") is not None
            state = HOOKED if self._mend_assignments(call) else max(state, IN_DOUBT if keeps_it else DROPPED)
        if not call.words:
            self._states[shell] = state
        elif call.name in CHANGE_PATH:
            self._states[shell] = max(self._states.get(shell, HOOKED), IN_DOUBT)
        return state

    def _mend_assignments(self, call: Call) -> bool:
        """Return whether there were any, and each now keeps the hook."""
        place, hook = self._place_of(call), self._run.hook_folder
        count = len(call.all_words) - len(call.words)
        found = [at - count for at in range(count) if re.match(r"PYTHONPATH\+?=", call.all_words[at])]
        if not (place and found and all(map(place.has, found))) or call.shell == "fish":
            return False
        for at in found:
            if isinstance(place, InArguments):
                value = call.all_words[count + at].partition("=")[2]
                place.replace(at, f"PYTHONPATH={hook}{':' * bool(value)}{value}")
            else:
                place.surround(at, *pythons.around_assignment(place.code_of(at), hook))
        return True

    def _serve(self, call: Call, uses: _Uses, state: int) -> None:
        if call.name in SHELLS and scripts.reads_profile(call.words[1:3]):
            self._states[call] = max(state, IN_DOUBT)
        if file_uses.READ_NOTHING.fullmatch(call.name):
            return
        if self._run.settings["is_sent"]:
            self._cannot_serve(self._scripts_with_computed_names(call))
        if not call.runs and (interpreter := pythons.interpreter_of(call, uses.search_path, self._files)):
            self._serve_python(call, uses, state, pythons.ignores_the_hook(interpreter))
            return
        script = scripts.script_of(call, self._files) if uses.program or uses.arguments or call.runs else None
        is_copied = bool(script and state != UNREACHABLE and self._copy(script, uses))
        if call.runs and not call.parent and real(call.runs) in self._files.given:  # an sbatch script has its own copy
            self._open_to_edits(call, call.runs)
        elif call.runs and self._files.is_file(call.runs):  # the walk has seen what becomes of its arguments
            self._cannot_serve([] if is_copied else [call.runs], is_program=True)
        elif not self._is_function(call):
            own = real(script.path) if script and is_copied else ""
            self._cannot_serve(path for path in uses.arguments if real(path) != own)
            if not (own or self._has_built):
                self._cannot_serve([uses.program or self._own_program_on_path(call, uses)], is_program=True)
            self._with_unserved_variables += [call] * any("$" in word for word in call.typed)
            self._look_inside(call, uses)
            self._run.runs_others |= file_uses.may_write_unnamed_files(call)
            for folder in file_uses.folders_copied_by(call):
                since = 0.0 if self._run.settings["is_sent"] else self._run.settings["taken_at"]
                self.copied += folders.touched_code(self._run.view.snapshot, folder, since)

    def _scripts_with_computed_names(self, call: Call) -> list[str]:
        """Return the kept shell scripts that a word such as `$(find_tools)/setup.sh` or `run_$RANDOM.sh` may name."""
        names = [os.path.basename(word) for word in call.words if word.endswith(SHELL_ENDINGS) and not is_known(word)]
        kept = (path for path, _ in self._run.view.snapshot.entries() if path.endswith(SHELL_ENDINGS))
        starts = tuple(re.split("[$`{]", name)[0] for name in names)
        matching = (path for path in kept if os.path.basename(path).startswith(starts))
        # Its own script is served, and one that this machine lacks cannot run.
        return [path for path in matching if os.path.exists(path) and path != real(call.script or "")] if starts else []

    def _own_program_on_path(self, call: Call, uses: _Uses) -> str:
        path = "" if "/" in call.words[0] else self._files.find(call.name, {"PATH": uses.search_path})
        return "" if not path or is_installed(path) else path

    def _serve_python(self, call: Call, uses: _Uses, state: int, ignores_the_hook: bool) -> None:
        place = self._place_of(call)
        sets_its_own = any(name == "PYTHONPATH" for name, _ in call.settings)
        can_be_mended = state in (IN_DOUBT, DROPPED) and call.shell != "fish" and not sets_its_own
        if can_be_mended and isinstance(place, InShellCode) and (start := call.typed[0].start) is not None:
            place.edits.insert(start, pythons.before_command(self._run.hook_folder))
            state = HOOKED
        named = [*filter(None, [uses.program]), *uses.arguments]
        self._run.settings["named"] += map(real, named)
        if any(path.endswith(".py") and not self._files.is_file(path) for path in named):  # it may be in the copy
            self._cannot_serve(self.copied)
        if ignores_the_hook or state in (DROPPED, UNREACHABLE):
            self._cannot_serve(self._with_imports(named, call, uses))
            return
        if named and self._files.lacks_files:
            reached = self._with_imports(named, call, uses)
            self._cannot_serve(path for path in reached if not self._run.view.snapshot.entry(self._files.key_of(path)))
        if (
            uses.program
            and place
            and place.has(0)
            and self._may_move(call)
            and (script := scripts.script_of(call, self._files))
        ):
            entry = self._files.served(script.path)
            if entry and entry.mode & 0o100 and self._files.has_changed(self._files.key_of(script.path)):
                place.insert(0, script.interpreter)  # the kernel would look for the #! line in the changed file

    def _with_imports(self, named: Sequence[str], call: Call, uses: _Uses) -> list[str]:
        own = [path for path in named if self._files.is_file(path)]
        starts = [real(path) for path in own if path.endswith(".py") or path == uses.program]
        inline = "\n".join((*call.documents, *(word for before, word in pairwise(call.words) if before == "-c")))
        return [*named, *imports.reached_from(starts, inline, call.directory, uses.python_path, self._files)]

    def _look_inside(self, call: Call, uses: _Uses) -> None:
        """Add what a container's command, or one on another host, leads to."""
        if call.name == "make":
            self._cannot_serve([os.path.join(call.directory, "Makefile")])
        if call.name == "make" and self._run.settings["is_sent"]:  # its recipes would run this machine's scripts
            named = (real(os.path.join(call.directory, word, "Makefile")) for word in ("", *call.words[1:]))
            starts = [*filter(self._files.is_file, named), *map(real, uses.arguments)]
            self._cannot_serve(filter(os.path.exists, with_scripts_they_name(self._run.view.snapshot, starts)))
        if not ((container := ContainerRun.parse(call.words, ("run", "exec"))) or call.name in ("ssh", "su")):
            return
        self._cannot_serve(self._with_imports(uses.arguments, call, uses))
        for inner in Walk(container.rest[1:], call.directory, {}, self._files).calls() if container else ():
            its = _Uses(inner)
            self._cannot_serve(self._with_imports([its.program, *its.arguments, *its.inputs], inner, its))

    def _copy(self, script: Script, uses: _Uses) -> bool:
        """Have it run from a copy, if that can be done."""
        call, place, entry = script.call, self._place_of(script.call), self._files.served(script.path)
        is_elsewhere = any(ON_OTHER_HOSTS & set(call.wrappers.get(name, ())) for name in ("mpirun", "mpiexec"))
        if not (place and entry and place.has(0) and place.has(script.at)) or not self._may_move(call):
            return False
        if self._is_rewritten or is_elsewhere or "parallel" in call.wrappers:
            return False
        if not script.at and not (entry.mode & 0o100 and self._can_start(script.interpreter[0], uses)):
            return False  # it is to fail as it would by hand
        if shell := scripts.shell_of(script, uses.search_path, self._files):
            path = f"{self._run.folder}/{len(self._unwritten) + 1}-{os.path.basename(script.path)[-100:]}"
            shell_copy = scripts.ShellCopy(script, shell, path, uses.has_startup_file)
            if shell_copy.imports_source and call.parent is None and not call.wrappers:
                self.variables["BASH_SOURCE"] = ""
            elif shell_copy.imports_source:
                place.insert(0, [scripts.ENV, "BASH_SOURCE="])
            place.insert(script.at, [*([] if script.at else script.interpreter), *shell_copy.arguments])
            self._states[call] = max(self._states[call], IN_DOUBT * (shell == "bash" and not shell_copy.imports_source))
            self._unwritten.append((script, path, shell_copy))
        elif not self._copy_beside(script, place):
            return False
        self._open_to_edits(call, script.path)
        return True

    def _copy_beside(self, script: Script, place: InArguments | InShellCode) -> bool:
        """Use a hidden copy in the script's folder, from where its relative includes are found."""
        typed, folder = script.call.words[script.at], os.path.dirname(script.path)
        if os.path.islink(script.path) or not os.access(folder, os.W_OK | os.X_OK):
            return False
        name = scripts.hidden_name(script.path)
        hidden = os.path.join(os.path.dirname(typed), name)
        if isinstance(place, InArguments):
            place.replace(script.at, hidden)
        elif script.call.shell != "fish" and is_known(place.code_of(script.at)) and not re.search("[~*?[]", typed):
            place.replace(script.at, scripts.hidden_or_typed(hidden, typed))
        else:
            return False
        self._unwritten.append((script, os.path.join(folder, name), None))
        return True

    def _may_move(self, call: Call) -> bool:
        """Whether words may go before its own. Other steps of gpuco's count on finding some calls as they are."""
        launcher = Launcher.parse(call.words)
        is_found_by_place = call.parent is None and (self._files.given or ContainerRun.parse(call.words))
        return not (is_found_by_place or (launcher and launcher.name == "deepspeed"))

    def _can_start(self, interpreter: str, uses: _Uses) -> bool:
        path = interpreter if "/" in interpreter else self._files.find(interpreter, {"PATH": uses.search_path})
        return os.access(path, os.X_OK)

    def _open_to_edits(self, call: Call, path: str) -> None:
        if "\r\n" not in (text := self._files.text(path)):  # the walk counts such a line's end as one character
            self._copies[call] = TextEdits(), text

    def _is_function(self, call: Call) -> bool:
        is_in_line = isinstance(call.origin, int) or not call.script
        code = "\n".join(self._argv) if is_in_line else self._files.text(call.script)
        name = re.escape(call.words[0])
        return bool(re.search(rf"(?<![\w.:/-]){name}[ \t]*\([ \t]*\)|\bfunction[ \t]+{name}(?![\w.:-])", code))

    def _follow_passed_arguments(self) -> None:
        """The walk loses the arguments of a function, and those that a script parses in a loop.

        They count as unserved where a program that cannot be served is given any variable.
        """
        parsing = {call.parent for call in self._uses if call.name in ("getopts", "shift") and call.blocks & {"while"}}
        for reader in self._with_unserved_variables:
            for call, uses in self._uses.items():
                is_caller = "function" in reader.blocks and call.parent is reader.parent and call.words
                if (is_caller and self._is_function(call)) or (call is reader.parent and call in parsing):
                    self._cannot_serve(path for path in uses.arguments if real(path) != real(call.runs))

    def _cannot_serve(self, paths: Iterable[str], is_program: bool = False) -> None:
        for path in filter(None, map(self._files.key_of, filter(None, paths))):
            self.unserved[path] = is_program or self.unserved.get(path, False)
