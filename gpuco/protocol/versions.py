"""The version check. Only programs of one version talk to each other, so this says which to restart or reinstall."""

from __future__ import annotations

import gpuco
from gpuco.common.errors import VersionMismatchError

UNSTATED = "0.2.0"  # what the releases whose messages name no version call themselves


class Side:
    """One end of a connection, and what to do if it is the older."""

    def __init__(self, name: str, remedy: str) -> None:
        self.name, self.remedy = name, remedy


RESTART = "Restart it: `gpuco agent --stop`, then `gpuco agent --detach`."
_ELSEWHERE = "If it has an installation of its own, upgrade that first."
_REJOIN = "`gpuco cluster stop`, `gpuco agent --stop`, and then `gpuco cluster {}` as before"

CLIENT = Side(
    "this program",
    "If it has run since before the upgrade, start it again. Otherwise upgrade the gpuco in its environment, "
    "which for a light client is `pip install --no-deps`.",
)
AGENT = Side("the agent", f"{RESTART} {_ELSEWHERE}")
USER_SERVICE = Side("your gpuco service", f"Restart it with `gpuco service install --user`. {_ELSEWHERE}")
HEAD = Side("the cluster's head", f"Upgrade gpuco there, and run {_REJOIN.format('start')}.")
NODE = Side("this node", f"Upgrade gpuco here, and run {_REJOIN.format('join')}.")
_UPGRADE_IN_LAB = "An administrator can upgrade gpuco {}, and run `gpuco cluster restart --system`."
LAB_HEAD = Side("the lab's head", _UPGRADE_IN_LAB.format("there"))
LAB_NODE = Side("this node", _UPGRADE_IN_LAB.format("here"))


def system_service(restart_advice: str) -> Side:
    return Side("this machine's gpuco service", f"{restart_advice} {_ELSEWHERE}")


def mismatch(own: Side, other: Side, other_version: str) -> VersionMismatchError:
    ends = [(own, gpuco.__version__), (other, other_version)]
    (older, old), (newer, new) = sorted(ends, key=lambda end: [int(n) for n in end[1].split(".") if n.isdecimal()])
    problem = f"{older.name[0].upper()}{older.name[1:]} runs gpuco {old}, and {newer.name} runs {new}."
    return VersionMismatchError(f"{problem} {older.remedy} Jobs keep running.", other_version)


def version_in(message: dict[str, object]) -> str:
    return str(message.get("version", UNSTATED))[:20]
