"""This terminal, while a command on another machine uses it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from gpuco.direct.streams import STDERR, STDIN, STDOUT

USUAL_SIZE = (80, 24)
DESCRIBING = ("TERM", "COLORTERM")
# Leave the alternate screen, show the cursor, and stop reporting the mouse, the focus, pastes and kitty's keys.
RESET = b"\x1b[?1049l\x1b[?25h\x1b[?1000l\x1b[?1003l\x1b[?1006l\x1b[?1015l\x1b[?1004l\x1b[?2004l\x1b[<u\x1b[0m"


def streams_on_terminal(asks_for_keys: bool) -> list[int]:
    outputs = [stream for stream in (STDOUT, STDERR) if os.isatty(stream)]
    has_keys = asks_for_keys and os.isatty(STDIN) and STDOUT in outputs and os.name == "posix"
    return [STDIN] * has_keys + outputs


def size_of(streams: list[int]) -> tuple[int, int]:
    """Return its columns and lines."""
    with contextlib.suppress(OSError, IndexError):
        columns, lines = os.get_terminal_size(streams[-1])
        return (columns, lines) if columns and lines else USUAL_SIZE
    return USUAL_SIZE


def variables() -> dict[str, str]:
    return {name: os.environ[name] for name in DESCRIBING if name in os.environ}


@contextlib.contextmanager
def raw() -> Iterator[None]:
    """Pass every key on as it is. If the connection is lost meanwhile, undo what a full-screen program has set."""
    import termios
    import tty

    usual = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            os.write(STDOUT, RESET)
        raise
    finally:
        with contextlib.suppress(termios.error):  # it has been closed
            termios.tcsetattr(STDIN, termios.TCSADRAIN, usual)
