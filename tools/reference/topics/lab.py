"""The page of what users and administrators of a lab or a cluster look up."""

from __future__ import annotations

from gpuco.cli.admin.cluster import FIRST_PORT, PORTS
from gpuco.cluster.lab_setup.joining import PORT as LAB_PORT
from gpuco.queue.supervision.launcher import PORTS as JOB_PORTS
from tools.reference.markdown import blocks, table
from tools.reference.stated_rules import rules_at

TITLE = "Labs and clusters"
SUMMARY = "Ids, queues, ports and limits on several machines"
PORT_USES = (
    (f"TCP {LAB_PORT}", "A lab's head. While the lab is stopped, any user of the head can take this port."),
    (f"TCP {FIRST_PORT} + (your uid modulo {PORTS})", "The head of your own cluster"),
    (f"TCP {JOB_PORTS[0]} to {JOB_PORTS[-1]}", "Jobs across nodes: `MASTER_PORT`, and `srun`"),
    (f"UDP {JOB_PORTS[0]} to {JOB_PORTS[-1]}", "The heartbeats between a job's parts"),
    ("Any other TCP port", "Ray, NCCL and `run --node` pick their own"),
)


def page() -> str:
    return blocks(
        f"# {TITLE}",
        "[Config](config.md) marks the keys that a lab's head sets for every node.",
        "## Ids",
        rules_at("client.lab_ids:LabIds"),
        "## Which queue a command means",
        rules_at("client.queue_choice"),
        rules_at("cli.jobs.changes:change_jobs"),
        rules_at("cli.admin.reserve:run"),
        rules_at("client.lab_nodes:of_lab_or_node"),
        "## Where a job runs",
        rules_at("client.places:describe"),
        rules_at("cluster.coordinator.lab_notices"),
        rules_at("cli.jobs.remote_foreground"),
        "## Jobs across nodes",
        rules_at("cluster.gangs.run"),
        rules_at("cluster.coordinator.lost_parts"),
        "## What counts against limits",
        rules_at("cluster.coordinator.accounts"),
        rules_at("cluster.handlers.lab_stats"),
        rules_at("cluster.handlers.stats"),
        "## Ports and addresses",
        table(("Port", "Use"), PORT_USES),
        "`--port` gives the head another.",
        rules_at("cluster.addresses"),
        "## Looking after a lab",
        rules_at("cli.admin.cluster_system"),
        rules_at("agent.seals"),
        "## Looking after your own cluster",
        rules_at("cluster.control"),
    )
