"""Chooses what `show` gives of a failed job's log."""

from __future__ import annotations

from gpuco.supervisor.last_error import last_error

LINES_SHOWN = 12
ALWAYS_SEARCHED = 30  # of the last lines
SIGNS_OF_AN_ERROR = ("error", "exception", "traceback", 'file "', "interrupt", "of memory", "fail", "alloc", "peer")


def error_and_lines(lines: list[str], exit_code: int | None) -> tuple[str | None, list[str]]:
    """Return the line of the error that ended the job, if the log has one, and the lines to show for the failure."""
    error = last_error(lines[_first_suspect(lines) :], exit_code) if exit_code else None
    if not error:
        return None, lines[-LINES_SHOWN:]
    is_buried = error.traceback and error.traceback[-1] not in lines[-LINES_SHOWN // 2 :]
    return error.line, (error.traceback if is_buried else lines)[-LINES_SHOWN:]


def _first_suspect(lines: list[str]) -> int:
    """Return where an error can begin. To search thousands of lines of plain training takes half a second."""
    text = "\n".join(lines[:-ALWAYS_SEARCHED]).lower()
    found = [at for sign in SIGNS_OF_AN_ERROR if (at := text.find(sign)) >= 0]
    return text.count("\n", 0, min(found)) if found else max(0, len(lines) - ALWAYS_SEARCHED)
