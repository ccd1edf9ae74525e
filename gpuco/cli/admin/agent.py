"""Run the agent in the foreground. SIGTERM ends it and leaves jobs running; the next agent adopts them.

You rarely need this: `gpuco submit` starts an agent in the background if none is running.
"""

from __future__ import annotations

import argparse
import os
import sys
import typing
from dataclasses import replace

from gpuco.cli import output
from gpuco.cli.log_options import add_reading_options, read_log
from gpuco.cli.parser import Parser
from gpuco.client.connection import call
from gpuco.client.system_unit import start_command
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.units import counted
from gpuco.model.config import Backend, Config
from gpuco.protocol import requests
from gpuco.settings.catalog import Catalog

EXAMPLES = """
gpuco agent --policy benchmark
gpuco agent --detach --backend mock --mock-gpus 4
gpuco agent --backend replay --log gpu.csv
gpuco agent --stop
"""
MAX_MOCK_GPUS = 64


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--backend", choices=typing.get_args(Backend), help="real cards (nvml, the default), simulated or recorded ones"
    )
    add("--mock-gpus", type=int, metavar="N", help="how many cards the mock has (default: 2)")
    add("--log", metavar="FILE", help="the nvidia-smi log that the replay backend serves, over and over")
    add_reading_options(parser)
    add("--policy", metavar="NAME", help="a name from `gpuco profiles`, or a .toml file (default: balanced)")
    add("--system", action="store_true", help="as root: serve all users, and run each job as its submitter")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--take-over", action="store_true", help="claim a GPUCO_HOME that a host of another name last used"
    )
    mode.add_argument("--detach", action="store_true", help="start it in the background, and return once it answers")
    mode.add_argument("--stop", action="store_true", help="end the running agent; its jobs go on")
    mode.add_argument("--reload", action="store_true", help="have it read its config again, as SIGHUP does")
    mode.add_argument("--recover", action="store_true", help="rename a damaged database, and save what can be read")


def run(options: argparse.Namespace) -> None:
    home = Home(system=options.system or None)
    if options.stop:
        from gpuco.client.autostart import stop_agent

        output.say(f"The agent has ended, and left {counted(stop_agent(home), 'job')} running.")
    elif options.reload:
        output.say("The agent has read its config again.", *call(home, requests.RELOAD))
    elif options.system and os.geteuid():
        raise InputError("--system runs each job as its submitter, which only root can. See `gpuco service --help`.")
    elif options.take_over:
        from gpuco.agent.main import take_over

        take_over(home)
        command = f"`{start_command(home)}`" if home.is_system else "`gpuco submit` or `gpuco agent --detach`"
        output.say(f"{home.state_dir} now belongs to this host. {command} starts an agent.")
    elif options.recover:
        from gpuco.agent.main import recover

        output.say(*recover(home))
    elif home.is_system and not options.system and not (home.chosen and os.geteuid() == 0):
        raise GpucoError(
            "This machine has a system agent, which serves all users. "
            f"If `gpuco ping` gets no answer, an administrator can run `{start_command(home)}`."
        )
    else:
        _start(home, options)


def _start(home: Home, options: argparse.Namespace) -> None:
    def read_config() -> Config:
        return _with_options(Catalog(home).config(), options)

    if options.detach:
        Catalog(home).policy(read_config().policy)
        _detach(home, options)
        return
    # asyncio and shutil load these if they can, which costs 5 MiB in an agent that uses none of them.
    for name in () if options.log else ("ssl", "lzma", "bz2"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    from gpuco.agent.main import run_agent

    read_config()
    run_agent(home, read_config, read_log(options.log, options) if options.log else None, options.system)


def _with_options(config: Config, options: argparse.Namespace) -> Config:
    config = replace(config, backend=options.backend or config.backend, policy=options.policy or config.policy)
    if (config.backend == "replay") != bool(options.log):
        raise InputError("--backend replay and --log FILE go together.")
    if config.backend == "replay":  # or the recorded work would keep every job waiting
        config = replace(config, outside=replace(config.outside, run_beside=True))
    if options.mock_gpus is None:
        return config
    if config.backend != "mock":
        raise InputError("--mock-gpus needs --backend mock.")
    if not 1 <= options.mock_gpus <= MAX_MOCK_GPUS:
        raise InputError(f"--mock-gpus must be from 1 to {MAX_MOCK_GPUS}.")
    return replace(config, mock=config.mock.with_count(options.mock_gpus))


def _detach(home: Home, options: argparse.Namespace) -> None:
    from gpuco.client.autostart import ensure_agent

    policy = options.policy and (
        os.path.abspath(options.policy) if options.policy.endswith(".toml") else options.policy
    )
    given = {"--backend": options.backend, "--mock-gpus": options.mock_gpus, "--policy": policy}
    given |= {"--log": options.log and os.path.abspath(options.log), "--fields": options.fields}
    given |= {"--interval": options.interval, "--gpus": options.gpus}
    words = [f"{flag}={value}" for flag, value in given.items() if value]
    has_started = ensure_agent(home, [*words, "--system"] if options.system else words)
    agent = call(home, requests.PING)  # it may be of another version
    if has_started:
        output.say(f"The agent is running. Its log is {home.agent_log}", *filter(None, [agent.get("restore_notice")]))
    elif words:
        raise GpucoError("An agent is already running, with its own options. `gpuco agent --stop` ends it.")
    else:
        output.say("An agent is already running.")
