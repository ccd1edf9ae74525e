"""The page of the metrics, from the table by which the agent prints them."""

from __future__ import annotations

from gpuco.agent.ops.metrics import CARD_STATES, FAMILIES, type_of
from gpuco.model.job import OPEN_STATES
from gpuco.protocol.reasons import COOLING_ALERTS, HARDWARE_ALERTS
from gpuco.protocol.troubles import TROUBLES
from tools.reference.markdown import blocks, sentence, table
from tools.reference.stated_rules import quoted

TITLE, SUMMARY = "Prometheus metrics", "What `gpuco metrics` prints"
VALUES = {  # of a metric's last label
    "jobs": OPEN_STATES,
    "gpu_state": CARD_STATES,
    "gpu_cooling_alert": COOLING_ALERTS,
    "gpu_hardware_alert": HARDWARE_ALERTS,
    "job_warning": TROUBLES,
}


def page() -> str:
    metrics = (
        (f"`gpuco_{name}`", type_of(name), quoted(keys), sentence(text)) for name, (keys, text) in FAMILIES.items()
    )
    values = ((f"`gpuco_{name}`", f"`{FAMILIES[name][0][-1]}`", quoted(each)) for name, each in VALUES.items())
    return blocks(
        f"# {TITLE}",
        "`gpuco metrics` prints these. With [`metrics.file`](config.md#metrics), the agent keeps them in a file for "
        "node_exporter. A reading that a card does not report is left out.",
        table(("Metric", "Type", "Labels", "Meaning"), metrics),
        "## Values of labels",
        table(("Metric", "Label", "Values"), values),
    )
