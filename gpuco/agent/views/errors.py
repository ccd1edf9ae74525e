"""Chooses what `show` gives of a failed job's log."""

from __future__ import annotations

from gpuco.supervisor.last_error import last_error

LINES_SHOWN = 12


def error_and_lines(lines: list[str], exit_code: int | None) -> tuple[str | None, list[str]]:
    """Return the line of the error that ended the job, if the log has one, and the lines to show for the failure."""
    error = last_error(lines, exit_code) if exit_code else None
    if not error:
        return None, lines[-LINES_SHOWN:]
    is_buried = error.traceback and error.traceback[-1] not in lines[-LINES_SHOWN // 2 :]
    return error.line, (error.traceback if is_buried else lines)[-LINES_SHOWN:]
