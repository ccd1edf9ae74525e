"""Errors that are shown to the user as they are. Each message names the cause and the remedy.

Code that must tell errors apart uses their class, or their `code` across a socket, and never their text.
"""


class GpucoError(Exception):
    """A failure. The other classes are its more exact kinds."""

    code = "failed"
    exit_status = 1


class InputError(GpucoError):
    """Wrong usage or input."""

    code = "bad_input"
    exit_status = 2


class NoSuchJobError(InputError):
    """A job or a group was named that the queue does not have."""

    code = "no_such_job"


class NotAllowedError(GpucoError):
    """The caller lacks the right to do this."""

    code = "not_allowed"


class NoAgentError(GpucoError):
    """No agent answers, or it went away before it had answered."""

    code = "no_agent"


class NotListeningError(NoAgentError):
    """The request was never sent, so it is safe to send again."""


class HeadDownError(NoAgentError):
    """The lab's head is out of reach, so the request was not sent."""

    code = "head_down"


class NoAnswerError(GpucoError):
    """The agent did not answer before the timeout."""

    code = "no_answer"


class WaitTimeoutError(GpucoError):
    """The user's --timeout has run out. The status is that of timeout(1)."""

    exit_status = 124


class VersionMismatchError(GpucoError):
    """The other end runs another version of gpuco, and so has not carried out the request."""

    code = "version_mismatch"

    def __init__(self, text: str, other_version: str = "") -> None:
        super().__init__(text)
        self.other_version = other_version


class WorkerLostError(GpucoError):
    """An executor's worker ended while it ran the call."""


class NoDriverError(GpucoError):
    """NVML cannot be loaded, or finds no card."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} To try gpuco without a GPU, run `gpuco demo`.")
        self.problem = problem


class NoCardError(NoDriverError):
    """The driver answers, and has no card."""


class ShellLineError(InputError):
    """A whole line of shell was given as a program's name."""

    def __init__(self, problem: str, remedy: str = "add --shell") -> None:
        super().__init__(f"{problem} To run a shell command line, {remedy}.")
        self.problem = problem
