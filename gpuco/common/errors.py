"""Errors that are shown to the user as they are. Each message names the cause and the remedy."""


class GpucoError(Exception):
    exit_status = 1


class InputError(GpucoError):
    """Wrong usage or input."""

    exit_status = 2


class NoAgentError(GpucoError):
    """No agent answers, or it went away before it had."""


class NotListeningError(NoAgentError):
    """The request was never sent, so it is safe to send again."""


class NoAnswerError(GpucoError):
    """The time for an answer ran out."""
