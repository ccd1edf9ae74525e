"""Ends the parts of an sbatch script's job that only serve its tasks, once the script has ended."""

from __future__ import annotations

from gpuco.client.submission import from_wire
from gpuco.supervisor.helpers import run_command

# In real time. After any end but a success, the cluster ends them too.
PATIENCE_AFTER_SUCCESS_S, PATIENCE_S, START_S = 25.0, 1.0, 8.0


def end(command: list[str], variables: dict[str, str], has_succeeded: bool) -> str | None:
    """Run the command that does it. Return why a part could not be told, if one could not."""
    patience_s = PATIENCE_AFTER_SUCCESS_S if has_succeeded else PATIENCE_S
    environment = {from_wire(name): from_wire(value) for name, value in variables.items()}
    output = run_command([*command, str(patience_s)], b"", environment, patience_s + START_S).decode(errors="replace")
    return None if output.startswith("ended\n") else output.strip() or "they did not answer"
