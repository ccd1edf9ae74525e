"""Check the config, the agent, the driver and CUDA. For each card, list what can and cannot be read,
and what gpuco does without it. Exits 1 if it finds a problem.

With --test, it then runs real jobs on one idle card for some minutes, through an agent of its own: CUDA kernels,
and a tiny training run if PyTorch is there. It leaves nothing behind, and changes no setting unless told to.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import time
from typing import TYPE_CHECKING, Any

from gpuco.cli import output
from gpuco.cli.admin import card_test
from gpuco.cli.admin.checked_home import home_to_check
from gpuco.cli.admin.server_checks import server_warnings
from gpuco.cli.gone_cards import describe_gone
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_facts
from gpuco.client.connection import call
from gpuco.client.logout import logout_warnings
from gpuco.client.system_unit import start_command
from gpuco.common.errors import GpucoError, NoAgentError, NoCardError
from gpuco.common.paths import Home
from gpuco.devices.backends import open_reader
from gpuco.devices.card_reader import CardReader
from gpuco.devices.checkup import check_pids, check_sensors
from gpuco.devices.probe import cuda_site, probe
from gpuco.model.config import Backend, Config
from gpuco.protocol import requests
from gpuco.protocol.reasons import CARD_ALERTS, because
from gpuco.protocol.replies.cards import CardView
from gpuco.protocol.replies.node import AgentView
from gpuco.schedule.monitor.hardware import faults_in
from gpuco.server.access import unknown_names
from gpuco.settings.catalog import Catalog
from gpuco.settings.notify_checks import notify_warnings

if TYPE_CHECKING:
    from gpuco.selftest.doctor_json import Checkup

EXAMPLES = """
gpuco doctor
gpuco doctor --backend mock --json
gpuco doctor --test --out gpu-report
sudo gpuco doctor --test --set-power-limit --only power-limit
"""


def configure(parser: Parser) -> None:
    parser.add_argument("--backend", choices=("nvml", "mock"), help="default: the agent's, or the config's")
    parser.add_json()
    card_test.configure(parser)


def run(options: argparse.Namespace) -> int:
    test_options = card_test.options_from(options)
    report, config = _report(home := home_to_check(), options.backend)
    if not options.json:
        _print(report, home)
    test_status = card_test.run(report, config, test_options, is_quiet=options.json) if test_options else 0
    if options.json:
        output.print_json(report)
    return test_status or (1 if report["problems"] else 0)


def _report(home: Home, backend: Backend | None) -> tuple[Checkup, Config]:
    """Return the findings, and the config with the backend and the cards that were checked."""
    catalog, config, agent = Catalog(home), Config(), None
    report: Checkup = {
        "config": home.config,
        "state": home.state_dir,
        "driver": None,
        "cuda": None,
        "gpus": [],
        "warnings": [],
        "problems": [],
        "agent": None,
        "backend": config.backend,
    }
    try:
        config = catalog.check_all()
    except GpucoError as error:
        report["problems"].append(str(error))
    try:
        home.require_this_host()
        agent = call(home, requests.PING)
        _add_alerts(report, call(home, requests.GPUS))
        report["warnings"] += (f"{text}." for text in agent["gone_cards"])
    except NoAgentError:
        pass
    except GpucoError as error:
        report["problems"].append(str(error))
    report["warnings"] += logout_warnings(home, config.enable_linger)
    if not backend and agent and agent["backend"] in ("nvml", "mock"):
        backend = agent["backend"]
    config = dataclasses.replace(config, backend=backend or config.backend)
    if agent and config.backend == agent["backend"] == "mock":
        config = dataclasses.replace(config, mock=config.mock.with_count(agent["boards"]))
    report["problems"] += _problems_of(agent) if agent else []
    if config.jobs.enforce and not agent:
        report["warnings"].append("jobs.enforce holds only for an agent that is a systemd service, and none runs.")
    if (path := config.metrics.file) and not os.path.isdir(os.path.dirname(path)):
        report["warnings"].append(f"{home.config}: metrics.file is in no folder that exists. Give a full path in one.")
    report["warnings"] += (
        f"{home.config}: {each}" for each in (*unknown_names(config), *notify_warnings(home, config))
    )
    report["warnings"] += (f"{home.config}: {each}" for each in server_warnings(home, config, agent))
    report |= {"agent": agent, "backend": config.backend}
    try:
        reader = open_reader(config, catalog, time.monotonic)
        report["driver"] = reader.adapter.driver_version
        report["warnings"] += [] if agent else describe_gone(home, config, reader.gpus)
        report["warnings"] += [] if agent else _leftover_limits(home, reader)
        for info, findings in check_sensors(reader):
            problem = None if findings else info.problem or "it does not answer"
            report["gpus"].append(
                {"index": info.index, "uuid": info.uuid, "name": info.name, "problem": problem, "sensors": findings}
            )
        for problem in config.gpus.problems(card["index"] for card in report["gpus"]):
            report["problems"].append(f"{home.config}: {problem}")
        _check_cuda(report, config, cuda_site(home, config, reader.gpus, 1.0))
        report["problems"] += _hardware_problems(reader)
        report["warnings"] += _pid_warnings(config, reader)
        if all(card["problem"] for card in report["gpus"]):
            report["problems"].append("No card can be used. See what `nvidia-smi` says.")
        else:
            report["warnings"] += (
                f"GPU {card['index']} takes no jobs: {card['problem'].rstrip('.')}. See what `nvidia-smi` says."
                for card in report["gpus"]
                if card["problem"] and card["index"] not in config.gpus.exclude
            )
    except GpucoError as error:
        report["problems"].append(str(error))
        report["warnings"] += describe_gone(home, config, ()) if isinstance(error, NoCardError) and not agent else []
    report["problems"] = list(dict.fromkeys(report["problems"]))
    return report, config


def _problems_of(agent: AgentView) -> list[str]:
    closed = "The agent has let go of the driver" if agent["has_let_go_of_driver"] else "The node is drained"
    problems = [f"{closed}, so no job starts. `gpuco resume` lets jobs start again."] if agent["drained"] else []
    problems += (f"The server {each['name']} {each['text']}" for each in agent["servers"] if each["problem"])
    return problems + list(filter(None, (agent["budget_problem"], agent["enforcement_problem"])))


def _add_alerts(report: Checkup, cards: list[CardView]) -> None:
    if cards and all(card["reason_code"] == "set_aside" for card in cards):
        report["warnings"].append("Every card is reserved now. `gpuco reserve` lists for whom.")
    for alert in (alert for card in cards for alert in card["alerts"]):
        report["problems" if alert["code"] in CARD_ALERTS else "warnings"].append(
            f"GPU {alert['gpu']}: {alert['text']}."
        )


def _leftover_limits(home: Home, reader: CardReader) -> list[str]:
    from gpuco.agent.gpus.leftover_limits import describe_leftover_limits

    return list(describe_leftover_limits(home, reader.read(0.0)))


def _hardware_problems(reader: CardReader) -> list[str]:
    """Return the faults that one reading shows, so that they are found without an agent too."""
    return [
        f"GPU {info.index}: {because(code).text}."
        for info, sample in reader.read(0.0)
        for code, is_so in faults_in(sample).items()
        if is_so
    ]


def _pid_warnings(config: Config, reader: CardReader) -> list[str]:
    makes_up_pids = config.backend == "mock" and not config.mock.foreign_pids  # such as its desktop's
    return [] if makes_up_pids else check_pids(reader)


def _check_cuda(report: Checkup, config: Config, site: dict[str, Any]) -> None:
    if not config.gpus.probe_cuda:
        report["cuda"] = "not tried, since gpus.probe_cuda is off"
        return
    result = probe(site, [card["uuid"] for card in report["gpus"] if not card["problem"]])
    report["cuda"] = "works" if result.verdict == "works" else result.problem
    if result.verdict == "host_fault":
        report["problems"].append(f"NVML answers, but CUDA does not work, so jobs wait. {result.problem}.")
    elif result.verdict == "unknown":
        report["warnings"].append(f"{result.problem}. Jobs run all the same, but CUDA has not been checked.")


def _print(report: Checkup, home: Home) -> None:
    agent, start = report["agent"], start_command(home) if home.is_system else "gpuco submit"
    print_facts(
        "gpuco",
        [
            ("config", report["config"]),
            ("state", report["state"]),
            (
                "agent",
                f"running as pid {agent['pid']}, policy {agent['policy']}"
                if agent
                else f"not running; `{start}` starts one",
            ),
            (
                "driver",
                "the mock: these cards are simulated" if report["backend"] == "mock" else report["driver"],
            ),
            ("CUDA", report["cuda"]),
            *(("server", f"{server['name']} {server['text']}") for server in (agent["servers"] if agent else ())),
        ],
    )
    for card in report["gpus"]:
        output.say("")
        facts = [
            (sensor.sensor.replace("_", " "), sensor.reading or f"cannot be read: {sensor.without_it}")
            for sensor in card["sensors"]
        ]
        print_facts(f"GPU {card['index']}: {card['name']}", facts or [("not used", card["problem"])])
    problems = [f"Problem: {problem}" for problem in report["problems"]]
    output.say("", *(f"Warning: {warning}" for warning in report["warnings"]), *(problems or ["Jobs can run."]))
