"""An administrator's rules, through the real agent."""

import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import until
from tests.support.manual import blocks_of

ROOT = Path(__file__).parents[2]


def started(node, config):
    node.configure(config)
    node.start()
    return node


def metrics(node):
    families = text_string_to_metric_families(node.ask("metrics"))
    return {family.name: [(each.labels, each.value) for each in family.samples] for family in families}


def test_the_manuals_config_loads_and_what_cannot_hold_here_is_said(live):
    pages = (ROOT / f"docs/how-to/{name}.md" for name in ("rules", "shared-server"))
    config = "".join(text for page in pages for language, text in blocks_of(page) if language == "toml")
    node = started(
        live, config.replace("/var/lib/node_exporter", str(live.work)).replace("limits.ada", "limits.no-such")
    )
    log, doctor = (node.work.parent / "agent.out").read_text(), node.run("doctor", status=1).stdout
    for text in ("users.limits.no-such: there is no user", "not held to their memory or CPUs or cards"):
        assert text in log
        assert text in doctor
    used = set(re.findall(r"\bgpuco_\w+", (ROOT / "monitoring/gpuco.rules.yml").read_text()))
    assert used <= metrics(node).keys()


def test_the_default_time_limit_ends_a_command_in_the_foreground(live):
    node = started(live, "[jobs]\ndefault_time_s = 20")
    assert "time limit" in node.run("run", "--", "sleep", "1000", status=-15).stderr


def test_an_outside_process_on_a_jobs_card_is_shown_with_its_user(agent):
    job = agent.submit_mock("sgemm", "1d", "--on", 0)
    until(lambda: agent.show(job)["peak_memory_mib"])
    outsider = agent.spawn("mock-job", "sgemm", "--work", "1d", "--vram", "2G", env={"CUDA_VISIBLE_DEVICES": "0"})
    ((labels, count),) = until(lambda: metrics(agent)["gpuco_gpu_outside_processes"])
    assert (labels["gpu"], count) == ("0", 1)
    assert re.search(rf"outside: pid {outsider.pid} \(.+\) of {labels['user']}", agent.run("gpus").stdout)
