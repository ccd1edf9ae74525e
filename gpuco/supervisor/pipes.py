"""Rewrites a line of shell so that a pipe fails if any of its stages does, apart from one that lost its reader.

`set -o pipefail` would not do: dash and fish lack it, it fails `yes | head -1`, and it reaches into what the line
sources. So each pipe gets text of its own, which needs no definition elsewhere, since a function can be exported.
"""

from __future__ import annotations

import os
import re
import shlex

from gpuco.client.command import find_shell_line
from gpuco.client.shell_syntax import EXPANDED, Command, Line, Pipe, ShellSyntaxError
from gpuco.client.submission import from_wire

SIGPIPE_STATUS = 141
KSH_SIGPIPE_STATUS = 269
MAX_ARGUMENT_BYTES = 128 << 10  # the kernel's
# These pass their last words on as they are. ssh, for one, has them split again.
WRAPPERS = (
    r"env|nice|nohup|timeout|stdbuf|setsid|time|ionice|taskset|numactl|flock|sudo|srun|xargs|exec|command|busybox"
    r"|uv|conda|(?:micro)?mamba|pixi|poetry|pdm|hatch|pipenv|docker|podman|apptainer|singularity"
    r"|nerdctl|doas|chrt|prlimit|setarch|unshare|unbuffer|xvfb-run|mpirun|mpiexec|nsys|ncu|strace|perf|direnv|dotenv"
)
TESTS = r"[efz]?grep|rg|cmp|diff|test|\[|read|jq"  # as a condition's last stage, these give the answer
EARLY_QUITTERS = r"head|[efz]?grep .*(?:-[a-zA-Z]*[qml]|--quiet|--max-count).*|sed .*[qQ].*|[gm]?awk .*exit.*|read"
# Python and curl ignore SIGPIPE, and fail in its place. xargs and find fail when it has ended their command.
FAIL_WITHOUT_A_READER = (
    r"(?i)python|\.py\b|\b(?:pip3?|conda|uv|torchrun|accelerate|pytest|xargs|curl)\b|\$\{?PY|\bfind\b.*-exec"
)
PYTHON_STATUSES, XARGS_STATUS, CURL_WRITE_STATUS = (1, 120), 125, 23
# This reads the errors of a stage, and says whether its last line tells of a lost reader, with no other exception.
FIND_BROKEN_PIPE = (
    "( last=0 other=0 open=0; while IFS= read -r line; do last=0; case $line in (Traceback*) open=1;; (' '*) ;; "
    "(BrokenPipeError*) last=1 open=0;; (xargs:*'signal 13'|find:*'signal 13') last=1;; "
    "(*) other=$((other || open));; esac; done; "
    "echo failed=$((other || !last)) )"
)

Around = tuple[str, str]  # what goes before a stage, and after it
Edit = tuple[int, int, str]  # the text from a start to an end, and what takes its place


def with_strict_pipes(argv: list[str]) -> list[str]:
    """Return the command to run for this one. Only a line of shell that may have a pipe differs."""
    if not (found := _own_line(argv)) or not re.search(r"\||\beval\b", argv[found[1]]):
        return argv
    shell, position = found
    return [*argv[:position], _strict_line(argv[position], shell), *argv[position + 1 :]]


def _own_line(argv: list[str]) -> tuple[str, int] | None:
    """Return the shell and the position of its line, unless its options say how a pipe fails."""
    if not (found := find_shell_line(argv)):
        return None
    shell_at, line_at = found
    if "pipefail" in argv[shell_at:line_at] or (shell_at and not re.fullmatch(WRAPPERS, os.path.basename(argv[0]))):
        return None
    return os.path.basename(argv[shell_at]), line_at


def _strict_line(text: str, shell: str) -> str:
    next_best = f"set -o pipefail; {text}" if shell in ("bash", "zsh", "ksh") else text
    try:
        line = Line(text, shell)
    except ShellSyntaxError:
        return next_best
    taken = "".join(re.findall(r"\d(?=[<>])|(?<=[<>]&)\d|(?<=/fd/)\d", text))
    free_fds = [number for number in "9876543" if number not in taken]
    if len(free_fds) < 3:
        return next_best
    edits = [edit for command in line.commands for edit in _nested_line(line, command)]
    for pipe in line.pipes:
        if not _stays_as_typed(line, pipe):
            edits += _edits(line, pipe, free_fds)
    pieces, at = list[str](), 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += text[at:start], new
        at = end
    strict = ("set -o pipefail; " if shell == "ksh" else "") + "".join(pieces) + text[at:]
    return strict if len(from_wire(strict)) < MAX_ARGUMENT_BYTES else next_best


def _nested_line(line: Line, command: Command) -> list[Edit]:
    """Return the edit for a `sh -c '...'` or an `eval '...'` within the line."""
    is_eval = len(command.argv) == 2 and command.argv[0] == "eval"
    if not (found := (line.shell, 1) if is_eval else _own_line(command.argv)) or line.shell == "fish":
        return []
    word = command.words[found[1]]
    # `eval "$(conda shell.bash hook)"` sets up the shell, while `eval "$command"` runs the user's work.
    is_variable = is_eval and re.fullmatch(r'"\$\{?\w+\}?"', line.text[word.start : word.end])
    if not ("|" in word.text or is_variable) or word.start == word.end:
        return []
    if EXPANDED in word.text or "`" in line.text[: word.start]:  # it cannot be quoted anew, but it can be added to
        has_pipefail = found[0] in ("bash", "zsh") and not re.search(rf"\|\s*(?:{EARLY_QUITTERS})", word.text)
        return [(word.start, word.start, "'set -o pipefail; '")] if has_pipefail else []
    return [(word.start, word.end, shlex.quote(_strict_line(word.text, found[0])))]


def _stays_as_typed(line: Line, pipe: Pipe) -> bool:
    if pipe.is_in_background:  # only `wait` asks for its status, and `kill $!` must still find its last stage
        programs = {_program(command) for command in line.commands}
        if "wait" not in programs or re.search(r"\bkill\b", line.text) or line.shell == "fish":
            return True
    later = (command for command in line.commands if command.start >= pipe.end)
    following = min(later, key=lambda command: command.start, default=None)
    reads_statuses = following and "pipestatus" in line.text[following.start : following.end].lower()
    is_question = pipe.is_condition and re.fullmatch(TESTS, _program(pipe.stages[-1]))
    return bool(pipe.has_own_rule or reads_statuses or is_question)


def _program(command: Command) -> str:
    return os.path.basename(command.words[0].text) if command.words else ""


def _edits(line: Line, pipe: Pipe, fds: list[str]) -> list[Edit]:
    count = len(pipe.stages)
    around = [_around_stage(line, pipe, number, fds) for number in range(count)]
    # In $(...), bash 5.2 drops the `;` that follows a command with a here-document.
    if line.shell == "bash" and not re.search(r"(?s)[$<>]\(.*(?<!<)<<(?!<)", line.text[: pipe.end]):
        before, after = "{ ", f"; (exit {_status([f'PIPESTATUS[{n}]' for n in range(count)])}); }}"
    elif line.shell == "zsh":
        before, after = "{ ", f"; (exit {_status([f'pipestatus[{n + 1}]' for n in range(count)])}); }}"
    elif line.shell == "fish":
        status = _status([f"${{{n + 1}}}" for n in range(count)])
        before, after = "begin; ", f"; /bin/sh -c 'exit {status}' sh $pipestatus; end"
    elif line.shell == "ksh":
        before = after = ""
        excuse = f"trap 'exit $(($? == {SIGPIPE_STATUS} || $? == {KSH_SIGPIPE_STATUS} ? 0 : $?))' EXIT"
        around = [(f"( {excuse}; ( ", " ) )")] * (count - 1) + [("", "")]
    else:
        before, after, around = _through_a_descriptor(line, around, fds)
    edits = [(pipe.start, pipe.start, before)]
    for stage, (opening, closing) in zip(pipe.stages, around, strict=True):
        edits += (stage.start, stage.start, opening), (stage.end, stage.end, closing)
    return [*edits, (pipe.end, pipe.end, after)]


def _status(stages: list[str]) -> str:
    """Return the arithmetic for the last failure among these. The last stage has no reader in this pipe to lose."""
    earlier = (f"{stage} && {stage} != {SIGPIPE_STATUS} ? {stage} : " for stage in reversed(stages[:-1]))
    return f"$(({stages[-1]} ? {stages[-1]} : {''.join(earlier)}0))"


def _through_a_descriptor(line: Line, around: list[Around], fds: list[str]) -> tuple[str, str, list[Around]]:
    """Have each stage report its status, for a shell that keeps only the last."""
    (output, reports), names = fds[:2], [f"status{number}" for number in range(len(around))]
    around = [
        (_reporting(line, name, reports) + opening, f"{closing} ) {output}>&- {reports}>&- )")
        for name, (opening, closing) in zip(names, around, strict=True)
    ]
    return "{ { ", f" >&{output}; }} {reports}>&1 | {_collecting(names, _status(names))}; }} {output}>&1", around


def _around_stage(line: Line, pipe: Pipe, number: int, fds: list[str]) -> Around:
    """Return what makes Python's BrokenPipeError and its like count as SIGPIPE, if a later stage may stop reading."""
    stage, *later = pipe.stages[number:]
    if line.shell in ("fish", "ksh") or not any(map(_may_quit_early, later)):
        return "", ""
    # Its errors are read to their end, which what it leaves in the background would put off.
    text = line.text[stage.start : later[0].start]
    if not re.search(FAIL_WITHOUT_A_READER, text) or re.search(r"\|&|2>&1|(?<![&<>])&\s*[)};\n]", text):
        return "", ""
    output, reports, copy = fds[:3]
    is_told = " || ".join(f"code == {code}" for code in (*PYTHON_STATUSES, XARGS_STATUS))
    # `curl -s` says nothing, so its status alone has to tell.
    is_curls = f" || code == {CURL_WRITE_STATUS}" if re.search(r"\bcurl\b", text) else ""
    status = f"$((!failed && ({is_told}){is_curls} ? {SIGPIPE_STATUS} : code))"
    return (
        "{ { { { " + _reporting(line, "code", reports),
        f" ) 2>&1 >&{output} {output}>&- {reports}>&- {copy}>&- ); }} | command -p tee /dev/fd/{copy} >&2; }} "
        f"{copy}>&1 | {FIND_BROKEN_PIPE}; }} {reports}>&1 | {_collecting(['code', 'failed'], status)}; }} {output}>&1",
    )


def _may_quit_early(stage: Command) -> bool:
    return bool(re.fullmatch(rf"(?s)(?:{EARLY_QUITTERS})(?: .*)?", " ".join([_program(stage), *stage.argv[1:]])))


def _reporting(line: Line, name: str, fd: str) -> str:
    """Open two subshells, of which the outer reports the inner's status: by a trap, which `set -e` does not skip."""
    trap = f"trap 'echo {name}=$? >&{fd}' EXIT"
    return f"( gpuco_status=$?; {trap}; (exit $gpuco_status) && :; ( " if "$?" in line.text else f"( {trap}; ( "


def _collecting(names: list[str], status: str) -> str:
    """Return a stage that reads the reports and exits with that status. What could not report has failed."""
    return f"( IFS= {'=1 '.join(names)}=1; while read -r line; do eval $line; done; exit {status} )"
