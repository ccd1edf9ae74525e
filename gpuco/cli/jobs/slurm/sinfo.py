"""List the nodes. They make up one partition, which answers to any name."""

from __future__ import annotations

import functools
import sys
import time

from gpuco.cli.jobs.slurm.arguments import Arguments, option_table
from gpuco.cli.jobs.slurm.columns import Columns, Field
from gpuco.cli.jobs.slurm.nodes import Node, nodes
from gpuco.cli.jobs.slurm.row import CLUSTER, PARTITION, duration
from gpuco.client.connection import call
from gpuco.common.paths import Home
from gpuco.integrations.slurm import formats
from gpuco.protocol import requests

OPTIONS = option_table(
    "sinfo",
    """a:all e:exact o:format= O:Format= hide R:list-reasons l:long noconvert N:Node n:nodes= h:noheader p:partition=
    r:responding S:sort= t:states= s:summarize""",
)
FORMATS = {  # by the options that choose them; the first that fits counts
    ("list-reasons",): "%20E %9u %19H %N",
    ("Node", "long"): "%#N %.6D %.#P %.11T %.4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N %.6D %.#P %6t",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}
SUMMED = ("D", "N", "A", "F", "C")  # nodes share a line if they differ only in these
OUT_OF_USE = ("down", "drained", "draining", "maint")

Group = list[Node]


def _node_counts(group: Group) -> list[int]:
    other, idle = sum(node.state in OUT_OF_USE for node in group), sum(node.state == "idle" for node in group)
    return [len(group) - idle - other, idle, other, len(group)]


def _cpu_counts(group: Group) -> str:
    if any(node.cpus is None for node in group):
        return "N/A"
    used, total = sum(node.used_cpus for node in group), sum(node.cpus or 0 for node in group)
    other = sum((node.cpus or 0) - node.used_cpus for node in group if node.state in OUT_OF_USE)
    return f"{used}/{total - used - other}/{other}/{total}"


def _fields() -> list[Field[Group]]:
    agent = functools.cache(lambda: call(Home(), requests.PING))

    def limit(seconds: float | None) -> str:
        return duration(seconds, is_brief=True) if seconds else "infinite"

    fixed = (
        *(("a", "Available", "AVAIL", "up"), ("s", "Size", "JOB_SIZE", "1-infinite"), ("r", "Root", "ROOT", "no")),
        *(("h", "OverSubscribe", "OVERSUBS", "NO"), ("g", "Groups", "GROUPS", "all"), ("w", "Weight", "WEIGHT", "1")),
        *(("f", "Features", "AVAIL_FEATURES", None), ("b", "features_act", "ACTIVE_FEATURES", None)),
        *(("z", "SocketCoreThread", "S:C:T", "N/A"), ("d", "Disk", "TMP_DISK", "0"), ("u", "User", "USER", "Unknown")),
        *(("H", "TimeStamp", "TIMESTAMP", "Unknown"), ("V", "Cluster", "CLUSTER", CLUSTER)),
        *(("e", "FreeMem", "FREE_MEM", "N/A"), ("O", "CPUsLoad", "CPU_LOAD", "N/A")),
    )
    return [
        Field("P", "Partition", "PARTITION", lambda g: g[0].partition + "*" * (g[0].partition == PARTITION)),
        Field("R", "PartitionName", "PARTITION", lambda group: group[0].partition),
        Field("l", "Time", "TIMELIMIT", lambda _: limit(agent()["max_time_s"])),
        Field("L", "DefaultTime", "DEFAULTTIME", lambda _: limit(agent()["default_time_s"])),
        Field("D", "Nodes", "NODES", len),
        Field("N", "NodeList", "NODELIST", lambda group: ",".join(node.name for node in group)),
        Field("n", "NodeHost", "HOSTNAMES", lambda group: group[0].name),
        Field("o", "NodeAddr", "NODE_ADDR", lambda group: group[0].name),
        Field("t", "StateCompact", "STATE", lambda group: group[0].short_state),
        Field("T", "StateLong", "STATE", lambda group: group[0].state),
        Field("E", "Reason", "REASON", lambda group: group[0].reason or "none"),
        Field("A", "NodeAI", "NODES(A/I)", lambda group: "{}/{}".format(*_node_counts(group))),
        Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda group: "{}/{}/{}/{}".format(*_node_counts(group))),
        Field("c", "CPUs", "CPUS", lambda group: group[0].cpus or "N/A"),
        Field("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
        Field("m", "Memory", "MEMORY", lambda group: group[0].ram_mib or "N/A"),
        Field("G", "Gres", "GRES", lambda group: group[0].gres),
        Field("", "GresUsed", "GRES_USED", lambda group: f"gpu:{group[0].used_gpus}"),
        *(_fixed(*each) for each in fixed),
    ]


def _fixed(letter: str, name: str, header: str, value: str | None) -> Field[Group]:
    return Field(letter, name, header, lambda _: value)


def run(words: list[str]) -> int:
    """Print the listing.

    The partition is called `gpuco`, and a job shows the name that it asked for. A node is `maint` while all its cards
    are reserved for maintenance. That, the CPUs and the RAM are known only for this machine.
    """
    arguments = Arguments(OPTIONS, words, {"format": "SINFO_FORMAT", "partition": "SINFO_PARTITION"})
    arguments.refuse_words()
    usual = next(text for options, text in FORMATS.items() if all(option in arguments for option in options))
    columns = Columns(_fields(), arguments.value("format") or usual, arguments.value("Format"))
    groups: dict[object, Group] = {}
    for node in _chosen(arguments):
        alike = tuple(field.text([node]) for field in columns.fields if field.letter not in SUMMED)
        groups.setdefault(node if "Node" in arguments else alike, []).append(node)
    if "long" in arguments and "noheader" not in arguments:
        print(time.strftime("%a %b %d %T %Y"))
    lines = columns.lines(columns.ordered(list(groups.values()), arguments.items("sort")), "noheader" not in arguments)
    sys.stdout.writelines(f"{line}\n" for line in lines)
    return 0


def _chosen(arguments: Arguments) -> list[Node]:
    names = formats.host_names(",".join(arguments.items("nodes")))
    wanted = {state.lower() for state in arguments.items("states")} - {"all"}
    wanted = wanted | {"draining"} if "drain" in wanted else wanted
    wanted = wanted or set(OUT_OF_USE if "list-reasons" in arguments else ())
    return [
        node._replace(partition=partition)
        for node in nodes()
        for partition in arguments.items("partition") or [PARTITION]
        if (not names or node.name in names) and (not wanted or wanted & {node.state, node.short_state})
        if not ("responding" in arguments and node.state == "down")
    ]
