"""Ends the parts of an sbatch script's job that only serve its tasks, once the script has ended."""

from __future__ import annotations

from gpuco.client.submission import from_wire
from gpuco.common.text import printable
from gpuco.supervisor.helpers import run_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Facts
    from gpuco.integrations.slurm.job import BatchJob

# In real time. After any end but a success, the cluster ends them too.
PATIENCE_AFTER_SUCCESS_S, PATIENCE_S, START_S = 25.0, 1.0, 8.0
FAILURE_NOTICE = "\n[gpuco: the job fails, since its other nodes could not be told of the script's end: {}]\n"


def end(job: BatchJob | None, variables: dict[str, str], why_ended: str | None, exit_facts: Facts) -> str | None:
    """End them, if there are any. Return a notice for the log if the job must now fail."""
    if not (job and (command := job.command_to_end_other_parts)):
        return None
    is_own_end = why_ended in (None, "exited") and not job.has_asked_for_requeue
    has_succeeded = is_own_end and exit_facts.get("exit_code") == 0
    problem = _tell(command, variables, has_succeeded)
    # Parts that have not heard of a success would wait for ever.
    return FAILURE_NOTICE.format(printable(problem)) if problem and has_succeeded else None


def _tell(command: list[str], variables: dict[str, str], has_succeeded: bool) -> str | None:
    """Run the command that does it. Return why a part could not be told, if one could not."""
    patience_s = PATIENCE_AFTER_SUCCESS_S if has_succeeded else PATIENCE_S
    environment = {from_wire(name): from_wire(value) for name, value in variables.items()}
    output = run_command([*command, str(patience_s)], b"", environment, patience_s + START_S).decode(errors="replace")
    return None if output.startswith("ended\n") else output.strip() or "they did not answer"
