"""Starts the user's program, exactly as it was submitted."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
import signal

from gpuco.client.submission import from_wire
from gpuco.supervisor import journal, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.supervisor.terminal import Terminal

GIT_TIMEOUT_S = 2.0
_SETTABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


class CannotStartError(Exception):
    pass


class FilesChangedError(Exception):
    pass


def become_owner(spec: dict[str, Any]) -> None:
    """Before anything that a user chose is looked at. The kernel's OOM killer is to spare the agent, not its jobs."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "r+b", buffering=0) as file:
        if file.read().startswith(b"-"):
            os.pwrite(file.fileno(), b"0", 0)
    owner = spec.get("owner")
    if spec.get("needs_owner") and not owner:
        raise CannotStartError("it was submitted to a private agent, and has no owner. Submit it again")
    if owner and (os.geteuid() == 0 or os.geteuid() != owner["uid"]):
        try:
            os.setgroups(owner["groups"])
            os.setresgid(owner["gid"], owner["gid"], owner["gid"])
            os.setresuid(owner["uid"], owner["uid"], owner["uid"])
        except OSError as error:
            raise CannotStartError(f"the agent cannot become its user: {error.strerror}") from None


def enter_directory(spec: dict[str, Any]) -> None:
    try:
        os.chdir(from_wire(spec["directory"]))
    except (OSError, ValueError) as error:
        raise CannotStartError(f"its directory {spec['directory']}: {getattr(error, 'strerror', error)}") from None


def start(spec: dict[str, Any], journal_fd: int, terminal: Terminal | None) -> int:
    """The job's pid. Its process writes that to the journal itself, so no job can run unrecorded."""
    errors_out, errors_in = os.pipe()
    try:
        pid = os.fork()
    except OSError as error:
        raise CannotStartError(f"no new process: {error.strerror}") from None
    if pid == 0:
        try:
            _become_job(spec, journal_fd, terminal)
        except BaseException as error:
            os.write(errors_in, ascii(_describe(error, spec["argv"][0]))[1:-1].encode())
        finally:
            os._exit(127)
    os.close(errors_in)
    with open(errors_out, "rb") as errors:
        problem = errors.read()  # empty once the exec has closed the pipe
    if problem:
        os.waitpid(pid, 0)
        raise CannotStartError(problem.decode())
    return pid


def git_commit(environment: dict[str, str]) -> str | None:
    """HEAD of the repository around the working directory."""
    folder = os.getcwd()
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    answer_out, answer_in = os.pipe()
    try:
        pid = os.posix_spawnp(
            "git",
            ["git", "rev-parse", "--verify", "--quiet", "HEAD"],
            {"HOME": from_wire(environment.get("HOME", "/"))},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, answer_in, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
        )
    except OSError:
        pid = None
    os.close(answer_in)
    answer = os.read(answer_out, 100) if select.select([answer_out], [], [], GIT_TIMEOUT_S)[0] else b""
    os.close(answer_out)
    if pid:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return answer.decode(errors="replace").strip() or None


def _become_job(spec: dict[str, Any], journal_fd: int, terminal: Terminal | None) -> None:
    os.setpgid(0, terminal.process_group) if terminal else os.setsid()
    itself = processes.look_up(os.getpid())
    record = journal.encode({"pid": os.getpid(), "started_ticks": itself and itself.started_ticks})
    if os.write(journal_fd, record) < len(record):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    signal.set_wakeup_fd(-1)
    for number in _SETTABLE_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Python ignores SIGPIPE, and nohup SIGHUP; both would be inherited
    for ignored in terminal.ignored_signals if terminal else ():
        signal.signal(ignored, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(spec["umask"])
    argv = [from_wire(word) for word in spec["argv"]]
    environment = {from_wire(name): from_wire(value) for name, value in spec["environment"].items()}
    _inherit_scheduling(spec)
    os.execvpe(argv[0], argv, environment)


def _inherit_scheduling(spec: dict[str, Any]) -> None:
    """As far as the kernel allows: only root can go below the agent's niceness or above its hard limits."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, spec["cpus"])
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, spec["niceness"])
    for name, soft in spec["limits"].items():
        limit = getattr(resource, name)
        hard = resource.getrlimit(limit)[1]
        for limits in ((soft, hard), (soft, soft), (hard, hard)):
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(limit, limits)
                break


def _describe(error: BaseException, program: str) -> str:
    if isinstance(error, OSError) and error.errno == errno.ENOEXEC:
        return f"{program} is no binary and has no #! line. Add one, or put its interpreter in front"
    if isinstance(error, FileNotFoundError) and os.path.exists(program):
        return f"the interpreter in the #! line of {program} is missing"
    return f"{program}: {error.strerror if isinstance(error, OSError) else error}"
