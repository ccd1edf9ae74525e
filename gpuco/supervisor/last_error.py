"""Finds the error that ended a job: not one that it caught, nor what launchers and other ranks print after it.

The supervisor reads a job's cause from it, and `show` gives its line. Patterns are compiled only once a job has failed.
"""

from __future__ import annotations

import re
import signal

from gpuco.devices.cuda.messages import KNOWN_ERRORS

MAX_LINES = 3000
MAX_LATE_WORK = 20  # lines that other ranks may print before they notice that one has gone
PYTHON_CODES = (1, 255)  # after an exception that nothing caught; MPI's launchers give the second
KILLED_CODES = tuple(128 + each for each in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM))
CRASH_CODES = tuple(128 + each for each in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS))

# The prefixes of PyTorch, torchrun's --tee and srun's --label; of vLLM's and Ray's workers; and of vLLM's logger
_PREFIX = re.compile(
    r"(?P<process>(?:\[(?:rank|default)\d+\]: ?|\d{1,4}: |\([\w .]+ pid=\d+[^)]*\) )*)(?:ERROR [\d :-]+\[[\w./:]+\] ?)?"
)
_FRAME = re.compile(r'\s*File "[^"]*", line \d')
_HEADER = "Traceback (most recent call last)"
_EXCEPTION = r"(?:\w+\.)*(?:<locals>\.)?_?[A-Z]\w*(?::.*)?"
_NAMED_ERROR = r"(?:\w+\.)*_?[A-Z]\w*(?:Error|Exception|Interrupt)(?::.*)?"
_IGNORED = r"Exception ignored|Error in atexit|--- Logging error"  # Python prints the next traceback, and goes on
_WRAPS = "The above exception was the direct cause"
_HANDLES = "During handling of the above exception"
# What a launcher raises when a process of the job has failed, and what the other ranks raise when it has gone
_LAUNCHER = (
    r"ChildFailedError|CalledProcessError|Process(?:Exited|Raised)Exception|exits with return code"
    r"|See root cause above|EngineDeadError|Engine process failed|BrokenProcessPool|\*\*\* \[.*Error \d|srun: error"
    r"|failed \(exitcode"
)
_CHILDS_CODE = (
    r"(?:\(exitcode: |exit status |exit code |return code = |\] Error )(?P<code>-?\d+)|(?P<signal>with <?[Ss]ignal)"
)
_BYSTANDER = (
    r"SignalException|(?:closed|reset) by (?:remote )?peer|remote process exited|Broken pipe|[Ff]ailed to recv"
    r"|ncclRemoteError|DistNetworkError|RendezvousConnectionError|collective operation timeout|communicator was aborted"
)
_GOES_ON = (
    r"(?i)(?<!try )(?<!consider )(?<!by )\b(?:retrying|skipp(?:ing|ed)|reduc(?:ing|ed)|halv(?:ing|ed)|lowering"
    r"|decreasing|falling back|recover(?:ing|ed)|continuing|going on|carrying on|ignoring|trying (?:again|with|a )"
    r"|will (?:retry|try)|not a failure)"
)
_HANDLED = r"(?i)\b(?:caught|handled)\b(?! \w+ in )|Warning\b"
_WORK = r"(?i)\b(?:epoch|step|iter|iteration|batch)\W{0,3}\d|(?:loss|acc|accuracy)\W{0,4}\d|gpuco-(?:progress|metrics)"
_BAR = r"[|━]\s*(?P<done>[\d.]+)/(?P<total>[\d.]+)"
# What libraries print as a process ends, and the later lines of their errors
_AFTERMATH = (
    r"\s|\[gpuco: |wandb: |\[?[EWI]\d{3,4} |\[W |=====|-----|.*(?:Warning|WARNING|NCCL INFO|Killing subprocess"
    r"|CUDA kernel errors|CUDA_LAUNCH_BLOCKING|TORCH_USE_CUDA_DSA|Search for `cuda|HYDRA_FULL_ERROR|Hint: |\[Op:"
    r"|conda\.cli|Aborted|core dumped|frame #\d|Exception raised from)"
)
_FAILS = r"(?i)fail|error|abort|unable|cannot|exit|terminat|^#\d|0x[\da-f]+"


def is_frame(line: str) -> bool:
    return 'File "' in line and bool(_FRAME.match(_split(line)[1]))


def may_be_source(line: str) -> bool:
    """Whether the line is indented as the source that a traceback quotes."""
    return _split(line)[1].startswith("    ")


def _split(line: str) -> tuple[str, str]:
    """Return the name of the process that printed the line, if it has one, and the rest."""
    prefix = _PREFIX.match(line)
    assert prefix is not None
    return prefix["process"].strip(), line[prefix.end() :].rstrip()


class Error:
    def __init__(self, process: str, line: str, traceback: list[str]) -> None:
        self.process, self.line = process, line
        self.traceback = traceback  # as printed; empty for a mere message
        self.cause = line  # with its later lines and the error that it wraps; empty if it may not have ended the job
        self.is_in_thread = False
        self.work_after = 0  # lines
        self.has_text_after = self.has_other_text_after = False  # other: it speaks of no failure

    @property
    def is_consequence(self) -> bool:
        return bool(re.search(f"{_LAUNCHER}|{_BYSTANDER}", self.line))

    @property
    def is_uncaught(self) -> bool:
        """Whether it is from PyTorch's hook for uncaught exceptions, which names the rank."""
        return bool(self.traceback) and "[rank" in self.process

    @property
    def is_pythons(self) -> bool:
        is_pytorchs = "CUDA out of memory" in self.line and "what():" not in self.line
        return bool(self.traceback or is_pytorchs or re.fullmatch(_NAMED_ERROR, self.line))


def last_error(lines: list[str], exit_code: int) -> Error | None:
    """Return the error that ended a job with this code, from the last lines of its log, if they have one."""
    search = _Search()
    for line in lines[-MAX_LINES:]:
        search.read(line)
    error = search.first_to_fail()
    if not error or error.is_uncaught:
        return error
    if search.has_launcher_failed:
        exit_code = search.childs_code or 1
    if exit_code in KILLED_CODES:
        return None
    if error.is_consequence or not error.is_pythons:  # native code reports each layer's failure in turn, or crashes
        return None if error.has_other_text_after and exit_code not in CRASH_CODES else error
    if exit_code in CRASH_CODES or (error.has_text_after and not (error.traceback and exit_code in PYTHON_CODES)):
        return None
    if exit_code not in PYTHON_CODES:  # the program caught it, and then chose that code, perhaps for another reason
        error.cause = ""
    return error


def _may_explain(text: str, error: Error) -> bool:
    """Whether a later line may belong to the error. Of a lost peer, it is more often from another rank."""
    return "NCCL" in error.line or not re.search(_BYSTANDER, text)


class _Search:
    """Follows a log, and keeps the errors that the job has not outlived."""

    def __init__(self) -> None:
        self.has_launcher_failed = False
        self.childs_code: int | None = None  # as the launcher gives it
        self._errors: list[Error] = []
        self._unended: dict[str, list[str]] = {}  # tracebacks, by process: those of several mix line by line
        self._announced: dict[str, str] = {}  # by process: the line that introduces its next traceback
        self._bars: dict[str, str] = {}  # by total: the count that each has shown since the last error

    def first_to_fail(self) -> Error | None:
        """Return the last error of the process that failed first, and so took any others with it."""
        errors = [each for each in self._errors if not each.is_in_thread] or self._errors
        causes = [each for each in errors if not each.is_consequence]
        if not causes:
            return next((each for each in errors if re.search(_BYSTANDER, each.line)), None)
        if causes[-1].traceback and not (causes[-1].process or self.has_launcher_failed):
            return causes[-1]
        named = [each for each in causes if each.process and each.traceback]
        last_by_process = {each.process: each for each in named}
        return next((each for each in named if last_by_process[each.process] is each), causes[-1])

    def read(self, line: str) -> None:
        process, text = _split(line)
        if not text:
            return
        if re.search(f"{_IGNORED}|{_WRAPS}|{_HANDLES}|^Exception in thread", text):
            self._announced[process] = text
        elif _HEADER in text:
            self._unended[process] = [line]
        elif _FRAME.match(text):
            self._unended.setdefault(process, []).append(line)
        elif process in self._unended and text[0] in " \t│╭╰" and not re.fullmatch(_NAMED_ERROR, text.lstrip(" |")):
            self._unended[process].append(line)
        elif process in self._unended and self._ends_traceback(text):
            self._add_traceback(Error(process, text.lstrip(" |"), [*self._unended.pop(process), line]))
        else:
            self._read_other(process, text)

    @staticmethod
    def _ends_traceback(text: str) -> bool:
        return text[0].isspace() or bool(
            re.fullmatch(_EXCEPTION, text) and not re.search(_WORK, text.partition(" ")[0])
        )

    def _add_traceback(self, error: Error) -> None:
        announced = self._announced.pop(error.process, "")
        if re.search(_IGNORED, announced):
            return
        earlier = next((each for each in reversed(self._errors) if each.process == error.process), None)
        if earlier and earlier.traceback and (_WRAPS in announced or _HANDLES in announced):
            if error.is_consequence and not earlier.is_consequence:  # it failed to tell the others, as it ended
                return
            self._errors.remove(earlier)
            error.is_in_thread = earlier.is_in_thread
            error.cause += f"\n{earlier.cause}" if _WRAPS in announced else ""
        error.is_in_thread |= announced.startswith("Exception in thread")
        self._add(error, is_in_summary=error.traceback[-1][:1].isspace())

    def _add(self, error: Error, is_in_summary: bool = False) -> None:
        if re.search(_LAUNCHER, error.line):
            self._note_launcher(error.line)
        elif self.has_launcher_failed and not (error.is_consequence or error.is_in_thread):
            if not is_in_summary:  # a script has gone on to its next command, or the launcher quotes the first error
                is_quoted = bool(self._errors) and "ProcessRaisedException" in self._errors[-1].line
                self._errors, self.has_launcher_failed, self.childs_code = [], is_quoted, None
            elif any(not each.is_consequence for each in self._errors):
                return
        self._errors.append(error)
        self._bars = {}

    def _note_launcher(self, text: str) -> None:
        self.has_launcher_failed = True
        if self.childs_code is None and (found := re.search(_CHILDS_CODE, text)):
            code = int(found["code"] or -signal.SIGKILL)
            self.childs_code = code if code > 0 else 128 - code

    def _read_other(self, process: str, text: str) -> None:
        if re.search(KNOWN_ERRORS, text, re.IGNORECASE) or re.fullmatch(_NAMED_ERROR, text):
            self._read_message(process, text)
        elif not self._errors:
            return
        elif re.search(_LAUNCHER, text):
            self._note_launcher(text)
        elif bar := re.search(_BAR, text):  # each bar is drawn once more as the program ends
            if self._bars.setdefault(bar["total"], bar["done"]) != bar["done"]:
                self._outlive()
        elif re.match(_AFTERMATH, text):
            return
        elif re.search(_GOES_ON, text) or (re.search(_WORK, text) and not re.search(_FAILS, text)):
            self._outlive()
        elif not self.has_launcher_failed:
            for error in self._errors:
                error.has_text_after = True
                error.has_other_text_after |= not re.search(_FAILS, text)

    def _read_message(self, process: str, text: str) -> None:
        """Take an error that ends no traceback. It may be a later line of one that did."""
        latest, is_named = self._errors[-1] if self._errors else None, re.fullmatch(_NAMED_ERROR, text)
        if re.search(_GOES_ON, text) or (re.search(_HANDLED, text) and not is_named):
            self._errors = [each for each in self._errors if each.traceback]
        elif latest and latest.traceback and not is_named and not latest.is_consequence:
            latest.cause += f"\n{text}" if latest.process == process and _may_explain(text, latest) else ""
        else:
            self._add(Error(process, text, []), is_in_summary=not is_named)

    def _outlive(self) -> None:
        """Take a sign that the job went on after the errors so far."""
        for error in self._errors:
            error.work_after += 1
        kept = (each for each in self._errors if each.is_uncaught and each.work_after <= MAX_LATE_WORK)
        self._errors = [] if self.has_launcher_failed else list(kept)
        self._unended.pop("", None)
        self.has_launcher_failed, self.childs_code = False, None
