"""Names a process that uses a card outside the queue."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.cards import OutsideProcess


def outside_name(process: OutsideProcess) -> str:
    """Return its pid and what is known of it, as in "pid 77 (ollama) of ada"."""
    what = f"the server {process['server']}" if process["server"] else process["name"]
    return f"pid {process['pid']}{f' ({what})' if what else ''} of {process['user'] or 'an unknown user'}"
