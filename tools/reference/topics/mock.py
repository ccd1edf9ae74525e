"""The page of the mock: how to start it, its faults, and its model."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import tomli

from gpuco.devices.mock_faults import CardFault, DriverFault, ErrorFault
from gpuco.model.config import MockCard, MockSettings
from gpuco.model.gpu import MOVE_S_PER_MIB
from gpuco.model.plain import from_plain
from tools.reference.markdown import blocks, code_block, table
from tools.reference.meanings import meaning_of
from tools.reference.stated_rules import rules_at

TITLE = "The mock"
SUMMARY = "Simulated cards: how to start them, how to cause faults, and what their model rests on"

GPU_PROFILES = Path(__file__).parents[3] / "profiles/gpus"
START = """
export GPUCO_HOME=$(mktemp -d) GPUCO_SPEED=20
gpuco agent --detach --backend mock --mock-gpus 2
gpuco submit --wait -- gpuco mock-job bert
gpuco agent --stop
"""
# Each machine's keys under [mock], and under [[mock.cards]]
MACHINES = (
    ("MPS", "mps = true", "exclusive_process = true"),
    ("MIG", "", "mig_instances = 3"),
    ("WSL2", "", "processes = [{ used_mib = 2880, utilization_pct = 7 }]"),
    ("A desktop", "", 'processes = [{ name = "kwin_wayland", used_mib = 400, draws = true }]'),
    ("GB10, whose jobs take the machine's RAM", "", 'profile = "gb10"'),
    ("GH200", "", "keeps_mib = 6144"),
    ("A card with no power limit", "", 'lacks = ["power_limit"]'),
    ("An agent in a container", "foreign_pids = true", ""),
    ("A driver that cannot suspend", 'driver_version = "565"', ""),
)


def page() -> str:
    fitted = sorted(f"`{path.stem}`" for path in GPU_PROFILES.glob("*.toml") if "[thermal]" in path.read_text())
    return blocks(
        f"# {TITLE}",
        "The mock stands in for NVIDIA's driver. Its cards are simulated, and its jobs are real processes.",
        code_block(START),
        "`GPUCO_SPEED` makes the clock run faster. "
        "[`mock-job`](commands.md#gpuco-mock-job) puts a workload on the cards. "
        "Any other program runs too, but the cards do not notice it.",
        "## Faults",
        "Make one of these files in `$GPUCO_HOME/mock/`. The fault lasts while the file exists. "
        "`N` is a card's index, as in `lost-1`.",
        table(("File", "Fault"), _faults()),
        "## Other machines",
        "Set these [keys of the config](config.md#mock).",
        table(("Machine", "In `[mock]`", "In `[[mock.cards]]`"), (_machine(*each) for each in MACHINES)),
        "## The model",
        f"`gpuco simulate` uses it too. Only {' and '.join(fitted)} have a model of heat that was fitted to real logs.",
        f"{rules_at('sim.physics:SimCard', 'sim.physics:SimNode')}\n"
        f"- To suspend or restore a job takes {1024 * MOVE_S_PER_MIB:g} s for each GiB.",
    )


def _faults() -> Iterator[tuple[str, str]]:
    for cls, ending in ((CardFault, "-N"), (ErrorFault, "-CODE"), (DriverFault, "")):
        yield from ((f"`{getattr(cls, name)}{ending}`", meaning_of(cls, name)) for name in vars(cls) if name.isupper())


def _machine(name: str, *keys: str) -> tuple[str, ...]:
    for cls, text in zip((MockSettings, MockCard), keys, strict=True):
        from_plain(cls, tomli.loads(text))  # it refuses a key that no longer exists
    return name, *(f"`{text}`" if text else "" for text in keys)
